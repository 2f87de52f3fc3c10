"""A scan's folder of results, written whole or not at all."""

from pathlib import Path

import nibabel as nib
import numpy as np
from PIL import Image

from data_prep.errors import InputError
from data_prep.readers.masks import mask_digest
from data_prep.readers.sources import PROBABILITIES, RESULT
from data_prep.scan import Scan
from data_prep.storage import atomic, write_json, write_text
from data_prep.task import Task
from data_prep.writers import write_image
from pflfe.clinic.report import render_report
from pflfe.clinic.result import Result

REPORT = "report.html"
DICOM_FILES = ("seg.dcm", "sr.dcm", "rtstruct.dcm")
FILES = (REPORT, RESULT, "mask.nii.gz", "mask.png", f"{PROBABILITIES}.nii.gz", f"{PROBABILITIES}.npy", *DICOM_FILES)


def write_result(result: Result, folder: Path, *, rtstruct: bool = False, name: str | None = None) -> None:
    scan, labels = result.scan, result.labels
    if scan.affine is None:  # spread over the grey levels, so that a viewer shows it
        labels = np.ceil(labels * (255 / len(result.task.classes))).astype(np.uint8)
    if rtstruct and not (scan.frames and scan.affine is not None):
        result.findings.note("no_rtstruct", "No RTSTRUCT was written: it needs a DICOM series to refer to.")
    with atomic(folder) as scratch:
        figures = {}
        if result.verdict != "rejected":
            figures["mask_digest"] = mask_digest(write_image(labels, scan.affine, scratch, "mask", scan.placement))
        if result.probabilities:
            _write_probabilities(result.probabilities, scan, scratch)
        if scan.frames:
            _write_dicom(result, scratch, rtstruct and scan.affine is not None)
        write_text(scratch / REPORT, render_report(result, name or folder.name))
        write_json(scratch / RESULT, result.as_json() | figures)


def read_mask(folder: Path, task: Task) -> np.ndarray:
    """The labels that `write_result` wrote."""
    if task.kind == "volume":
        return np.asarray(nib.Nifti1Image.from_filename(folder / "mask.nii.gz").dataobj, np.uint8)
    return (np.asarray(Image.open(folder / "mask.png")) * (len(task.classes) / 255)).round().astype(np.uint8)


def _write_probabilities(chances: Scan, scan: Scan, folder: Path) -> None:
    values = chances.voxels[..., 0] if chances.voxels.shape[-1] == 1 else chances.voxels
    if chances.affine is None:
        np.save(folder / PROBABILITIES, values)
    else:
        write_image(
            values, chances.affine, folder, PROBABILITIES, scan.placement if chances.shape == scan.shape else None
        )


def _write_dicom(result: Result, folder: Path, rtstruct: bool) -> None:
    from pflfe.clinic.dicom import dicom_results  # highdicom is slow to import, and other formats do not need it

    try:
        datasets = dicom_results(result, rtstruct=rtstruct)
    except InputError as error:
        result.findings.flag("no_dicom_results", f"No DICOM results were written: {error}")
        return
    for dataset in datasets:
        with atomic(folder / f"{dataset.Modality.lower()}.dcm") as scratch:
            dataset.save_as(scratch, enforce_file_format=True)
