"""Making sites."""

import shlex
from pathlib import Path
from typing import Literal

from pflfe.commands.values import given, listed, names_in, parsed


def new(bundle: Path, *, source: Path, classes: str = "", modality: str = "", channels: str = "") -> None:
    """Write the bundle of a task of your own. Training plans all else from the data.

    Args:
        bundle: a new folder, which also names the task.
        source: the archive of scans and masks. A dataset.json in it supplies what it can.
        classes: their names in the order of the masks' values, such as liver,spleen.
        modality: of volumes, such as MR or CT, where neither DICOM nor a dataset.json says it.
        channels: the names of several sequences, such as t2,adc.
    """
    from pflfe.new_bundle import write_bundle

    names = [[name for name in text.strip("[]").split(",") if name.strip()] for text in (classes, channels)]
    task = write_bundle(bundle, source, names[0], modality, names[1])
    print(f"{bundle / 'configs/train.yaml'}: {task.kind}s of {', '.join(task.class_names)}. Next:")
    place = shlex.quote(str(bundle if bundle.parent != Path() else f"./{bundle}"))
    print(f"  pflfe prep {place} {shlex.quote(str(source))} data\n  pflfe train {place} data run --preset cpu")


def prep(
    task: str,
    source: Path,
    out: Path,
    *,
    site: str = "",
    folds: int | None = None,
    seed: int = 0,
    skip_bad: bool = False,
    private_dir: Path | None = None,
    series: str = "",
    acquisition: str = "",
    channel: str = "",
    labels: str = "",
    structures: str = "",
    masks: str = "",
    resample_masks: str = "",
    automatic_masks: str = "",
    drawn: str = "",
    always: str = "",
    folders: Literal["sites", "patients"] | None = None,
    allow_burned_in: str = "",
    intercept: str = "",
    confirmed: str = "",
    keep: str = "",
) -> None:
    """Turn an archive into pseudonymous per-site training, validation and test splits.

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
        structures: the class of each structure in a SEG, RTSTRUCT or .seg.nrrd, as a YAML map.
        masks: where an image has rival masks, words in the path of those to take, such as rater1.
        resample_masks: resample masks that lie on another grid than their image.
        automatic_masks: take masks that a program predicted as labels.
        drawn: the classes that the masks drew, as a YAML list.
        always: the classes that every patient has, so that a mask without one did not draw it, as a YAML list.
        folders: sites or patients: what the folders directly in the source are.
        allow_burned_in: take images whose header says that patient details are burned into the pixels.
        intercept: what to add to a CT that was stored without it, such as -1024.
        confirmed: the doubts that you have looked at and found harmless, as their faults name them.
        keep: the prepared sites that go on training although they have left the source.
    """
    from pflfe import preparation

    choices = given(series=series, acquisition=acquisition, channel=channel, allow_burned_in=allow_burned_in)
    choices |= given(masks=masks, resample_masks=resample_masks, automatic_masks=automatic_masks)
    choices |= parsed(given(labels=labels, structures=structures, drawn=drawn, always=always))
    choices |= given(intercept=intercept) | listed(confirmed=confirmed) | {"keep": names_in(keep) if keep else []}
    choices |= {"site": site or None, "folds": folds, "seed": seed, "folders": folders, "private_dir": private_dir}
    preparation.prep(task, source, out, skip_bad=skip_bad, **choices)


def phantoms(out: Path) -> None:
    """Write synthetic prostate scans of three sites, and one new scan, to try things on."""
    from data_prep.phantoms import write_phantoms

    write_phantoms(out)
    print(f"Synthetic sites are in {Path(out, 'sites')}, and a new scan in {Path(out, 'new-scan')}.")
