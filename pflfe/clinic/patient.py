"""Whose scan it is, as its headers say. This stays in the site's own pages and store."""

import hashlib
import re

from pydicom import Dataset

from data_prep.dicom.files import open_dataset
from data_prep.readers.sources import Source
from data_prep.scan import Scan


def patient_of(header: Dataset) -> dict[str, str]:
    def text(keyword: str) -> str:
        return str(header.get(keyword) or "")

    return {
        "name": ", ".join(filter(None, text("PatientName").split("^"))),
        "id": text("PatientID"),
        "study_date": re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", text("StudyDate")),
        "accession": text("AccessionNumber"),
    }


def patient_in(source: Source) -> dict[str, str]:
    """Of a study that need not be readable as a scan."""
    return next((patient_of(open_dataset(file.path)) for file in source.dicom if not file.fault), {})


def fingerprint(scan: Scan) -> str:
    """Changes with the voxels, their places, and whose they are: with all that a signature was given for."""
    headers = [(patient_of(frame.dataset), frame.dataset.get("SOPInstanceUID")) for frame in scan.frames]
    places = None if scan.affine is None else scan.affine.round(4).tolist()
    return hashlib.sha256(repr((scan.digest(), places, headers)).encode()).hexdigest()[:16]
