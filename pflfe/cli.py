"""The `pflfe` command: a thin front on the bundles. Each command imports what it needs, so that help is instant."""

import functools
import inspect
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import fire

from pflfe import __version__
from pflfe.exits import short_errors


def prep(
    task: str,
    source: str,
    out: str,
    *,
    site: str = "",
    folds: str = "",
    seed: str = "0",
    skip_bad: str = "false",
    private_dir: str = "",
    series: str = "",
    acquisition: str = "",
    channel: str = "",
    labels: str = "",
    structures: str = "",
    resample_masks: str = "",
) -> None:
    """Turn an archive into anonymous per-site training, validation and test splits.

    Args:
        task: prostate, polyp, fundus, or the folder of your own bundle.
        source: one folder per site, one site's folder, or a CSV of images and masks. It is never changed.
        out: where the prepared sites go. Run again to add cases.
        site: treat the source as one site with this name.
        folds: how many folds to deal, 5 at first.
        seed: changes which patients land in which fold.
        skip_bad: exit with 0 although some cases have faults.
        private_dir: where the table back to the source goes, by default OUT-private.
        series: the number or UID of the DICOM series to take.
        acquisition: which of several acquisitions in one series to take, from 1.
        channel: which channel of a volume to take, from 0.
        labels: the class of each value in the masks, as a YAML map.
        structures: the class of each structure in a SEG or RTSTRUCT, as a YAML map.
        resample_masks: resample masks that lie on another grid than their image.
    """
    from data_prep.errors import InputError
    from data_prep.schema import convert
    from data_prep.sites.prepare import prepare
    from pflfe.catalog import read_task
    from pflfe.console import print_problems, print_table

    skip = convert(skip_bad, bool, "skip_bad")
    given = _given(series=series, acquisition=acquisition, channel=channel, resample_masks=resample_masks)
    outcome = prepare(
        read_task(task),
        Path(source),
        Path(out),
        options=given | _parsed(_given(labels=labels, structures=structures)),
        site=site or None,
        folds=convert(folds, int, "folds") if folds else None,
        seed=convert(seed, int, "seed"),
        private_dir=Path(private_dir) if private_dir else None,
    )
    print_problems("warning", outcome.warnings)
    print_problems("fault", outcome.faults)
    if not outcome.sites:
        raise InputError("No site could be prepared. Mend the faults above and run the command again.")
    print_table(outcome.table())
    print(f"\nLook at {Path(out, '<site>', 'report.html')}. The table back to the source is in {outcome.private_dir}.")
    if outcome.faults and not skip:
        raise InputError(f"{len(outcome.faults)} fault(s); the good cases were written. Mend them, or pass --skip_bad.")


def train(task: str, data: str, run: str, *, preset: str = "", **keys: str) -> None:
    """Train across the prepared sites and export a bundle for each. The same command again resumes.

    Args:
        task: prostate, polyp, fundus, or the folder of your own bundle.
        data: the folder that prep wrote.
        run: where history, scores and the sites' bundles go.
        preset: cpu, paper, or a YAML file to lay over train.yaml.
        keys: any key of the config, such as --algorithm fedavg or --rounds 20.
    """
    from pflfe.catalog import training_configs

    files = training_configs(task, preset or None)

    from pflfe.config import Config
    from pflfe.federation import training

    training.train(Config.load(files, _parsed(keys)), Path(data), Path(run))


def adapt(run: str, data: str, out: str, **keys: str) -> None:
    """Give a hospital that was not in the federation its own model: the shared encoder stays frozen.

    Args:
        run: a finished run, or only its `shared` folder.
        data: the new site, as prep wrote it.
        out: where its scores and its bundle go.
        keys: any key of the config, such as --rounds 50.
    """
    from pflfe.federation import training
    from pflfe.federation.shared_bundle import load_adapt_config

    training.train(load_adapt_config(Path(run), _parsed(keys)), Path(data), Path(out))


def compare(
    task: str,
    data: str,
    out: str,
    *,
    algorithms: str = "",
    architectures: str = "",
    seeds: str = "",
    folds: str = "",
    unseen: str = "",
    reference: str = "",
    workers: str = "",
    preset: str = "",
    **keys: str,
) -> None:
    """Train algorithms by networks by seeds by folds, and write tables and a page. The same command again resumes.

    Args:
        task: prostate, polyp, fundus, or the folder of your own bundle.
        data: the folder that prep wrote.
        out: where the runs, the tables and the page go.
        algorithms: such as fedavg,fedavg_ft,pflfe. By default all; with --unseen, the six of the paper's tables.
        architectures: any of unet,fcn,res_unet,unetpp.
        seeds: such as 0,1,2.
        folds: such as 0,1,2.
        unseen: leave each site out in turn, and adapt to it afterwards.
        reference: the method that differences are taken to, by default pflfe.
        workers: how many runs at a time, by default one per core.
        preset: cpu, paper, or a YAML file to lay over train.yaml.
        keys: any key of the config, for all runs alike.
    """
    from data_prep.schema import build
    from pflfe.catalog import training_configs

    files = training_configs(task, preset or None)

    from pflfe.comparison import compare as comparison

    texts = _given(algorithms=algorithms, architectures=architectures, seeds=seeds, folds=folds)
    lists = {name: re.findall(r"[\w.+-]+", text) for name, text in texts.items()}
    request = build(comparison.Request, lists | _given(unseen=unseen, reference=reference, workers=workers))
    comparison.compare(files, _parsed(keys), Path(data), Path(out), request)


def segment(scan: str, *, model: str, output_dir: str, **keys: str) -> None:
    """Outline new scans with a site's bundle.

    Args:
        scan: a file, a DICOM series or study, a zip, or a folder of them.
        model: the site's bundle, RUN/sites/SITE.
        output_dir: gets a folder per scan, with its report, mask and measurements.
        keys: --psa, --rtstruct, --series, --acquisition, --channel or --device.
    """
    from pflfe.clinic.batch import segment_all
    from pflfe.clinic.site_bundle import load_config

    segment_all(load_config(Path(model), _parsed(keys)), Path(scan), Path(output_dir))


def serve(*, model: str, **keys: str) -> None:
    """Keep a site's model loaded behind a web page and a DICOM node.

    Args:
        model: the site's bundle, RUN/sites/SITE.
        keys: --port, --dicom_port, --ae_title, --pacs AE@HOST:PORT, --store, --keep_days, --max_upload_mb,
            --quiet_seconds, --retry_seconds, --rtstruct, --device. Beyond this machine also --host, --token_file,
            --senders, and for TLS --certificate, --key and --dicom_ca.
    """
    from data_prep.schema import build
    from pflfe.exits import require_extra
    from pflfe.service.settings import ServeSettings

    of_the_model: dict[str, str] = {name: keys.pop(name) for name in ("rtstruct", "device") if name in keys}
    senders = [sender for sender in keys.pop("senders", "").split(",") if sender.strip()]
    settings = build(ServeSettings, {**keys, "senders": senders})
    require_extra("serve", "cheroot", "flask", "pynetdicom")

    from pflfe.clinic.site_bundle import load_config
    from pflfe.clinic.site_model import SiteModel
    from pflfe.service import serve as service

    service.serve(SiteModel(load_config(Path(model), _parsed(of_the_model))), settings)


def phantoms(out: str) -> None:
    """Write synthetic prostate scans of three sites, and one new scan, to try things on."""
    from data_prep.phantoms import write_phantoms

    write_phantoms(Path(out))
    print(f"Synthetic sites are in {Path(out, 'sites')}, and a new scan in {Path(out, 'new-scan')}.")


COMMANDS: list[Callable[..., None]] = [prep, train, adapt, compare, segment, serve, phantoms]


def main(argv: list[str] | None = None) -> None:
    words = sys.argv[1:] if argv is None else argv
    if words == ["--version"]:
        print(f"pflfe {__version__}")
        return
    with short_errors():
        if {"-h", "--help"} & set(words):
            words = [word for word in words[:1] if not word.startswith("-")] + ["--", "--help"]
        elif words:
            _check_names(words)
            words = _joined_lists(words) if words[0] == "compare" else words
        # Fire runs a command before it has looked at every word, so let it only collect the call.
        calls: list[Callable[[], None]] = []
        parse, fire.parser.DefaultParseValue = fire.parser.DefaultParseValue, str  # a folder named 2024 stays text
        try:
            fire.Fire({command.__name__: _collected(command, calls) for command in COMMANDS}, words, "pflfe")
        finally:
            fire.parser.DefaultParseValue = parse
        for call in calls:
            call()


def _collected(command: Callable[..., None], calls: list[Callable[[], None]]) -> Callable[..., None]:
    @functools.wraps(command)
    def collect(*arguments: str, **flags: str) -> None:
        calls.append(functools.partial(command, *arguments, **flags))

    return collect


def _check_names(words: list[str]) -> None:
    from data_prep.errors import unknown_name

    commands = {command.__name__: command for command in COMMANDS}
    if words[0] not in commands:
        raise unknown_name("command", words[0], commands)
    parameters = inspect.signature(commands[words[0]]).parameters
    for flag in (word[2:].partition("=")[0] for word in words if word.startswith("--")):
        if "keys" not in parameters and flag.replace("-", "_") not in parameters:
            raise unknown_name("option", flag, parameters)


def _joined_lists(words: list[str]) -> list[str]:
    """Lets a list be typed with spaces: --algorithms fedavg pflfe."""
    joined: list[str] = []
    for word in words:
        in_list = len(joined) > 5 and joined[-2] in ("--algorithms", "--architectures", "--seeds", "--folds")
        if in_list and not word.startswith("--"):
            joined[-1] += f",{word}"
        else:
            joined.append(word)
    return joined


def _given(**options: str) -> dict[str, Any]:
    return {name: text for name, text in options.items() if text}


def _parsed(keys: dict[str, str]) -> dict[str, Any]:
    """Values as YAML, so that a list or a map can be given."""
    import yaml

    from data_prep.errors import InputError

    values = {}
    for name, text in keys.items():
        try:
            values[name] = yaml.safe_load(text)
        except yaml.YAMLError as error:
            if not text.startswith("@"):
                raise InputError(
                    f"--{name} {text}: cannot be read. Write lists as [1, 2], maps as {{a: 1}}."
                ) from error
            values[name] = text
    return values
