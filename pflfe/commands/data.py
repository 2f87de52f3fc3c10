"""Making sites."""

import shlex
from pathlib import Path
from typing import Literal

from pflfe.commands.values import given, listed, names_in, parsed


def tasks() -> None:
    """List the tasks that come with pflfe, their presets and their folders.

    Example: pflfe tasks
    """
    from data_prep.storage import read_json
    from pflfe.catalog import BASE, BUNDLES, presets_of

    for config in sorted(BUNDLES.glob("*/configs/train.yaml")):
        if (bundle := config.parents[1]) != BASE:
            metadata = config.with_name("metadata.json")
            to_extend = f"The base of your own task on {bundle.name}s, which `pflfe new` extends."
            print(f"{bundle.name}: {read_json(metadata)['description'] if metadata.is_file() else to_extend}")
            print(f"  presets: {', '.join(sorted(presets_of(config)))}\n  folder:  {bundle}")


def new(bundle: Path, *, source: Path, classes: str = "", modality: str = "", channels: str = "") -> None:
    """Write the bundle for a task of your own.

    It holds only the task's description. Training chooses all other settings from the data.

    Example: pflfe new abdomen --source archive --classes liver,spleen --modality CT

    Args:
        bundle: write the bundle to this new folder, whose name is also the task's.
        source: the archive of scans and masks. If it has a dataset.json, the classes and channels are read from that.
        classes: the names of the classes in the order of the masks' values, such as liver,spleen.
        modality: give the volumes' modality, such as MR or CT, if neither DICOM nor a dataset.json states it.
        channels: name the sequences, such as t2,adc, if each case has several.
    """
    from pflfe.new_bundle import write_bundle

    task = write_bundle(bundle, source, names_in(classes), modality, names_in(channels))
    print(f"{bundle / 'configs/train.yaml'}: {task.kind}s of {', '.join(task.class_names)}. Next:")
    place = shlex.quote(str(bundle if bundle.parent != Path() else f"./{bundle}"))
    print(f"  pflfe prep {place} {shlex.quote(str(source))} data/{task.name}")
    print(f"  pflfe train {place} data/{task.name} runs/{task.name} --preset cpu")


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
    resample_masks: bool | None = None,
    automatic_masks: bool | None = None,
    drawn: str = "",
    always: str = "",
    folders: Literal["sites", "patients"] | None = None,
    allow_burned_in: bool | None = None,
    intercept: str = "",
    confirmed: str = "",
    keep: str = "",
) -> None:
    """Turn an archive into pseudonymised sites, each split into training, validation and test sets.

    Example: pflfe prep prostate archive data --site north

    Args:
        source: the archive: a folder with one folder per site, one site's folder, or a CSV of images and masks. It is
            never changed.
        out: write the prepared sites to this folder. Run the command again to add cases.
        site: treat the source as one site with this name.
        folds: split the patients into this many folds. A new site gets 5 by default.
        seed: the random seed that decides which patients land in which fold.
        skip_bad: exit with status 0 even if some cases had faults and were left out.
        private_dir: keep the table that maps pseudonyms back to the source in this folder. The default is OUT-private.
        labels: say which class each value in the masks means, such as "{1: liver, 2: spleen}".
        structures: say which class each structure of a SEG, RTSTRUCT or .seg.nrrd is, such as "{Gland: prostate}".
        masks: if an image has several masks, take the one whose path holds these words, such as rater1.
        resample_masks: resample masks that lie on another grid than their image.
        automatic_masks: accept masks that a program predicted as training labels.
        drawn: list the classes that this site's masks outline, such as liver,spleen, if they leave other classes out.
        always: list the classes that every patient has, such as liver,spleen. If a mask lacks one, that class counts as
            not drawn, and not as absent.
        folders: say whether the folders directly in the source are `sites` or `patients`.
        allow_burned_in: take images whose header says that patient details are burned into the pixels.
        intercept: add this rescale intercept, such as -1024, to each CT that was stored without it.
        confirmed: accept cases with these flags, such as other_frame, once you have checked that they are harmless. The
            message about each case names its flag.
        keep: keep these prepared sites, such as north,south, although they are no longer in the source.
    """
    from pflfe import preparation

    choices = given(series=series, acquisition=acquisition, channel=channel, allow_burned_in=allow_burned_in)
    choices |= given(masks=masks, resample_masks=resample_masks, automatic_masks=automatic_masks)
    choices |= parsed(given(labels=labels, structures=structures))
    choices |= {name: names_in(text) for name, text in given(drawn=drawn, always=always).items()}
    choices |= given(intercept=intercept) | listed(confirmed=confirmed) | {"keep": names_in(keep)}
    choices |= {"site": site or None, "folds": folds, "seed": seed, "folders": folders, "private_dir": private_dir}
    preparation.prep(task, source, out, skip_bad=skip_bad, **choices)


def pull(
    task: str,
    pacs: str,
    out: Path,
    *,
    dates: str = "",
    patients: Path | None = None,
    ae_title: str = "PFLFE",
    move_port: int | None = None,
    token_file: str = "",
    password_file: str = "",
    certificate: str = "",
    key: str = "",
    dicom_ca: str = "",
    protected_network: bool = False,
    wait_seconds: float = 60,
    silence_seconds: float = 120,
    trust: bool = False,
) -> None:
    """Fetch a cohort from a PACS.

    It fetches only the series that the task can use, with their SEGs and RTSTRUCTs.

    Usage: pflfe pull TASK PACS OUT (--dates FIRST-LAST | --patients TABLE) [FLAGS]
    Example: pflfe pull prostate ARCHIVE@10.0.0.5:104 cohort --dates 20240101-20241231 --protected_network true

    Args:
        task: the name or folder of a task, or the folder or zip of a trained model.
        pacs: the PACS's address as AE_TITLE@HOST:PORT, or the URL of its DICOMweb service.
        out: write the studies to this folder, which `pflfe prep` and `pflfe segment` can read. Run the command again to
            resume.
        dates: fetch the studies from the first to the last of these dates, such as 20240101-20241231.
        patients: fetch the studies in this CSV, which has the column patient_id, accession or both, and optionally
            date. A study must match all columns of a row. Format the columns as text in a spreadsheet, which would
            otherwise drop leading zeros.
        ae_title: the AE title by which the PACS knows this machine.
        move_port: fetch with C-MOVE instead of C-GET, and receive on this port. The PACS must know it for this
            machine's AE title.
        token_file: a file with a bearer token for DICOMweb.
        password_file: a file with USER:PASSWORD for DICOMweb.
        certificate: a PEM certificate by which the PACS knows this machine.
        key: the certificate's private key.
        dicom_ca: the certificate authority of the PACS. With it, DICOM uses mutual TLS, and HTTPS trusts no other
            authority.
        protected_network: confirm that the network itself protects the patients' details, so that TLS is not required.
        wait_seconds: keep trying for this long if the PACS cannot be reached.
        silence_seconds: count the connection as broken if the PACS takes longer than this to answer. A broken transfer
            is tried three times.
    """
    from data_prep.errors import InputError
    from pflfe.catalog import is_model, read_task
    from pflfe.pulling import cohort, wanted
    from pflfe.pulling.settings import PullSettings

    if not (dates or patients):
        raise InputError(
            "Give --dates 20240101-20241231, or a table of patient IDs or accession numbers as --patients."
        )
    options = given(
        token_file=token_file, password_file=password_file, certificate=certificate, key=key, dicom_ca=dicom_ca
    )
    options |= {"wait_seconds": wait_seconds, "silence_seconds": silence_seconds}
    settings = PullSettings(pacs, ae_title, move_port, protected_network=protected_network, **options)
    days, rows = wanted.read_dates(dates) if dates else None, wanted.read_rows(patients) if patients else []
    if Path(task).is_file() or is_model(Path(task)):
        from pflfe.clinic.site_model import open_model
        from pflfe.clinic.strangers import naming_zips

        with naming_zips():
            needs = open_model(Path(task), {"device": "cpu", "trust": trust}).task
        then = ["segment", str(out), "--model", task, "--output_dir", "results"]
    else:
        needs, then = read_task(task), ["prep", task, str(out), "data"]
    cohort.pull(needs, settings, out, days, rows)
    print(f"Next: pflfe {shlex.join(then)}")


def phantoms(out: Path) -> None:
    """Write synthetic prostate scans of three sites, and one new scan, for trying pflfe out.

    Example: pflfe phantoms demo

    Args:
        out: the folder for the scans.
    """
    from data_prep.phantoms import write_phantoms

    write_phantoms(out)
    print(f"Synthetic sites are in {Path(out, 'sites')}, and a new scan in {Path(out, 'new-scan')}.")
