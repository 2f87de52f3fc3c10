"""Training and comparing on one machine."""

from pathlib import Path
from typing import Any, Literal

from pflfe.commands.values import given, listed, names_in, parsed


def train(task: str, data: Path, run: Path, *, preset: str = "", **keys: str) -> None:
    """Train across the prepared sites and export a bundle for each. The same command again resumes.

    Args:
        task: prostate, polyp, fundus, or the folder of your own bundle.
        data: the folder that prep wrote.
        run: where history, scores and the sites' bundles go.
        preset: cpu, paper, or a YAML file to lay over train.yaml.
        keys: any key of the config, such as --algorithm fedavg, --rounds 20 or --start_from RUN.
    """
    from pflfe.catalog import training_configs

    training_configs(task, preset or None)  # a slip is named before MONAI is imported

    from pflfe import api

    api.train(task, data, run, preset=preset or None, **parsed(keys))


def plan(task: str, data: Path, *, preset: str = "", **keys: str) -> None:
    """Say what training would choose for this data, and why.

    Args:
        task: the folder of your own bundle.
        data: the folder that prep wrote.
        preset: cpu, or a YAML file to lay over train.yaml.
        keys: any key of the config, which the plan then keeps.
    """
    from pflfe import api

    api.plan(task, data, preset=preset or None, **parsed(keys))


def evaluate(data: Path, out: Path, *, model: Path, split: Literal["test", "all"] = "test", **keys: str) -> None:
    """Score a saved model on labelled data.

    Args:
        data: the folder that prep wrote. Every site in it is scored.
        out: where metrics.json and report.html go.
        model: a site's bundle, or a run, of which every site's model is scored.
        split: test, or all for every case that has a mask.
        keys: --fold, --surface_tolerance, --device, --trust, or a key of the bundle such as --mirror none.
    """
    from pflfe import api

    api.evaluate(model, data, out, split=split, **parsed(keys))


def adapt(run: Path, data: Path, out: Path, **keys: str) -> None:
    """Give a hospital that was not in the federation its own model. By default the shared encoder stays frozen.

    Args:
        run: a finished run, its `shared` folder, or a published zip of its common model.
        data: the new site, as prep wrote it. It needs no masks where the run has a common model.
        out: where its scores and its bundle go.
        keys: --algorithm fine_tune to go on from the whole common model, or unadapted to keep that as it is;
            --trust; or any key of the config, such as --rounds 50.
    """
    from data_prep.sites.datalist import load_sites
    from pflfe.runs.resuming import train_in
    from pflfe.runs.shared_bundle import has_whole_model, load_adapt_config

    if "algorithm" not in keys and has_whole_model(run):
        if any(case.label for site in load_sites(data) for case in site.cases):
            print("The encoder stays frozen. With --algorithm fine_tune it would go on from the whole common model.")
        else:
            keys = {"algorithm": "fine_tune", "rounds": "1", **keys}
    train_in(load_adapt_config(run, parsed(keys)), data, out)


def ensemble(out: Path, *bundles: str, trust: bool = False) -> None:
    """Join bundles, such as one site's from several folds, into one that averages their probabilities.

    Args:
        out: a new folder for the joined bundle.
        bundles: two or more of one task and preset.
        trust: they may name code that is neither ours nor MONAI's.
    """
    from pflfe.runs.ensemble import write_ensemble

    write_ensemble(out, list(map(Path, bundles)), trust=trust)
    print(f"{out} is a bundle of {len(bundles)} models. Score it on cases that none of them has learned from.")


def compare(
    task: str,
    data: Path,
    out: Path,
    *,
    algorithms: str = "",
    architectures: str = "",
    seeds: str = "",
    folds: str = "",
    unseen: str = "",
    reference: str = "",
    workers: str = "",
    others: str = "",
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
        others: folders that `pflfe score` wrote, as [a, b]. Each becomes a row.
        preset: cpu, paper, or a YAML file to lay over train.yaml.
        keys: any key of the config, for all runs alike.
    """
    from pflfe.catalog import training_configs

    training_configs(task, preset or None)  # a slip is named before MONAI is imported

    from pflfe import api

    asked: dict[str, Any] = listed(algorithms=algorithms, architectures=architectures, seeds=seeds, folds=folds)
    asked |= given(unseen=unseen, reference=reference, workers=workers, preset=preset)
    api.compare(task, data, out, others=names_in(others) if others else (), **asked, **parsed(keys))


def score(
    task: str,
    reference: Path,
    other: Path,
    out: Path,
    *,
    name: str = "",
    labels: str = "",
    other_labels: str = "",
    resample_masks: bool = False,
    only_paired: bool = False,
    folders: str = "",
    surface_tolerance: float = 2,
) -> None:
    """Score another tool's masks, or a second reader's, and write the tables and the page of `compare`.

    Args:
        task: prostate, polyp, fundus, or the folder of your own bundle.
        reference: an archive as `prep` takes it, a folder of masks alone, or prepared data.
        other: masks of the same names, or the results of `pflfe segment`.
        out: where cases.csv, metrics.json, the tables and the page go.
        name: of its row, by default that of the folder.
        labels: the class of each value in the reference masks, as a YAML map.
        other_labels: the same for the other masks.
        resample_masks: resample masks that lie on another grid than their reference.
        only_paired: leave out the references that have no partner.
        folders: sites or patients: what the folders directly in the reference are, where the files cannot tell.
        surface_tolerance: of the surface Dice, in mm or pixels.
    """
    from pflfe import api

    options = {"resample_masks": resample_masks, "only_paired": only_paired, "surface_tolerance": surface_tolerance}
    maps = parsed(given(labels=labels, other_labels=other_labels))
    api.score(task, reference, other, out, name=name, **options, **maps, **given(folders=folders))


def publish(model: Path, out: Path, *, licence: str = "", authors: str = "", trust: bool = False) -> None:
    """Write a model as one zip in the layout of MONAI's model zoo, with a model card and nothing private.

    Args:
        model: a site's bundle, or a run, of which the common model is taken.
        out: a new file that ends in .zip.
        licence: its name, such as CC-BY-4.0, or a file with its text. Without one, all rights are reserved.
        authors: whom the card names.
        trust: the bundle may name code that is neither ours nor MONAI's.
    """
    from pflfe import api

    api.publish(model, out, licence=licence, authors=authors, trust=trust)
