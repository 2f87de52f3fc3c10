"""A federation across hospitals."""

from pathlib import Path
from typing import TYPE_CHECKING

from pflfe.commands.values import parsed
from pflfe.exits import require_extra

if TYPE_CHECKING:
    from pflfe.config import Config
    from pflfe.flare.federate import Patience
    from pflfe.flare.kits import Kit


def server(kit: str, *, listen: str = "") -> None:
    """Coordinator: keep the federation's server running.

    Args:
        kit: the coordinator's kit.
        listen: an IPv4 address of this machine. By default every interface, or only loopback for localhost.
    """
    opened = _kit(kit, of_a_site=False)
    from pflfe.flare.server import run_server

    run_server(opened, listen)


def survey(kit: str, out: str, *, wait_seconds: str = "600", silence_seconds: str = "60") -> None:
    """Coordinator: write a page on the data of all hospitals that have run `pflfe join`, before any training.

    Args:
        kit: the coordinator's kit, on the machine where `pflfe server` runs.
        out: the folder for survey.html and survey.json.
        wait_seconds: how long to wait for the first site, and after its answer for the others'.
        silence_seconds: after how long without a sign of life a site counts as missing.
    """
    opened = _kit(kit, of_a_site=False)
    from pflfe.flare import federate as job

    job.survey(opened, Path(out), _patience(wait_seconds, silence_seconds, wait_seconds))


def federate(
    kit: str,
    task: str,
    out: str,
    *,
    preset: str = "",
    wait_seconds: str = "600",
    silence_seconds: str = "60",
    late_seconds: str = "600",
    **keys: str,
) -> None:
    """Coordinator: run a job across the hospitals and watch it. The same command again resumes.

    Args:
        kit: the coordinator's kit, on the machine where `pflfe server` runs.
        task: prostate, polyp, fundus, or the folder of your own bundle.
        out: where the shared weights and the summary scores go.
        preset: cpu, paper, or a YAML file to lay over train.yaml.
        wait_seconds: how long to wait for a missing site or server.
        silence_seconds: after how long without a sign of life, or in one transfer, a party counts as missing.
        late_seconds: with --min_sites, how long to wait for the others once that many have answered.
        keys: any key of the config, such as --algorithm fedavg or --min_sites 3. From three sites on, updates are
            masked unless --secure_aggregation is false.
    """
    opened, config = _kit(kit, of_a_site=False), _config(task, preset, keys)
    from pflfe.flare import federate as job

    job.federate(opened, config, Path(out), _patience(wait_seconds, silence_seconds, late_seconds))


def check(kit: str, task: str, data: str, *, preset: str = "", **keys: str) -> None:
    """Hospital: check the data, the versions, the certificate and the way to the server.

    Args:
        kit: this hospital's kit.
        task: prostate, polyp, fundus, or the folder of your own bundle.
        data: this hospital's site, as prep wrote it.
        preset: cpu, paper, or a YAML file to lay over train.yaml.
        keys: any key of the config.
    """
    opened, config = _kit(kit, of_a_site=True), _config(task, preset, keys)
    from pflfe.flare import join as hospital

    hospital.check(opened, hospital.plan_site(opened, config, list(keys), Path(data), Path()))


def join(
    kit: str,
    task: str,
    data: str,
    run: str,
    *,
    preset: str = "",
    allow_personal_weights: str = "false",
    allow_survey: str = "true",
    survey_patients: str = "5",
    score_patients: str = "3",
    **keys: str,
) -> None:
    """Hospital: take part in the coordinator's job, and end with this site's bundle. The same command again resumes.

    Args:
        kit: this hospital's kit.
        task: prostate, polyp, fundus, or the folder of your own bundle.
        data: this hospital's site, as prep wrote it.
        run: where its checkpoints, audit log, scores and bundle go.
        preset: needed only where the coordinator's preset changes more than plain numbers, as paper does.
        allow_personal_weights: agree to algorithms that show this site's own weights to the others.
        allow_survey: answer `pflfe survey` with counts and rounded ranges.
        survey_patients: the fewest patients behind any figure of a survey.
        score_patients: the fewest patients behind a loss or Dice that the coordinator is told.
        keys: any key of the config, which a job then cannot change. Updates leave masked, unless this hospital agrees
            to plain ones with --secure_aggregation false.
    """
    from data_prep.schema import at_least, convert

    texts = {"survey_patients": survey_patients, "score_patients": score_patients}
    consent = {name: convert(text, int, name) for name, text in texts.items()}
    at_least(3, **consent)
    consent["personal_weights"] = convert(allow_personal_weights, bool, "allow_personal_weights")
    if not convert(allow_survey, bool, "allow_survey"):
        consent["survey_patients"] = None
    opened, config = _kit(kit, of_a_site=True), _config(task, preset, keys)
    from pflfe.flare import join as hospital

    hospital.join(opened, hospital.plan_site(opened, config, list(keys), Path(data), Path(run), **consent))


def _patience(wait: str, silence: str, late: str) -> "Patience":
    from data_prep.schema import at_least, build
    from pflfe.flare.federate import Patience

    patience = build(Patience, {"wait_seconds": wait, "silence_seconds": silence, "late_seconds": late})
    at_least(5, silence_seconds=patience.silence_seconds)
    at_least(1, late_seconds=patience.late_seconds)
    return patience


def _kit(folder: str, *, of_a_site: bool) -> "Kit":
    require_extra("nvflare", "nvflare")
    from pflfe.flare.kits import open_kit

    return open_kit(Path(folder), of_a_site=of_a_site)


def _config(task: str, preset: str, keys: dict[str, str]) -> "Config":
    from pflfe.catalog import training_configs

    files = training_configs(task, preset or None)
    from pflfe.config import Config

    return Config.load(files, parsed(keys))
