"""Tell DICOM files from the rest, by content."""

from dataclasses import dataclass, field
from pathlib import Path

import pydicom
from pydicom.uid import UID, ImplicitVRLittleEndian

from data_prep.errors import InputError, reading

_IDENTITY_TAGS = ["SOPClassUID", "Modality", "PatientID", "StudyInstanceUID", "FrameOfReferenceUID", "Rows"]


@dataclass(frozen=True)
class DicomFile:
    path: Path
    patient: str = field(default="", repr=False)
    study: str = ""
    frame_of_reference: str = ""
    is_mask: bool = False
    damaged: bool = False


def open_dataset(path: Path) -> pydicom.FileDataset:
    """Large values, pixels among them, are read only when used."""
    with reading(path, "DICOM"):
        dataset = pydicom.dcmread(path, force=True, defer_size="64 KB")
        if "TransferSyntaxUID" not in dataset.file_meta:
            dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
    return dataset


def identify(path: Path) -> DicomFile | None:
    """None for what is neither a DICOM image nor a DICOM mask: a DICOMDIR, a report, a PDF."""
    if not path.is_file():
        return None
    try:
        with reading(path, "DICOM"):
            return _identify(path)
    except InputError:
        return DicomFile(path, damaged=True)


def _identify(path: Path) -> DicomFile | None:
    with path.open("rb") as stream:
        start = stream.read(132)
    # Old files have no preamble and begin with a tag of group 2 or 8.
    if start[128:] != b"DICM" and not (start[:2] in (b"\x02\x00", b"\x08\x00") and start[3:4] == b"\x00"):
        return DicomFile(path, damaged=True) if path.suffix.lower() == ".dcm" else None
    header = pydicom.dcmread(path, force=True, stop_before_pixels=True, specific_tags=list(_IDENTITY_TAGS))
    is_mask = header.get("Modality") in ("SEG", "RTSTRUCT")
    if not is_mask and "Rows" not in header:
        kind = UID(header.file_meta.get("MediaStorageSOPClassUID") or header.get("SOPClassUID") or "")
        cut_short = "Image Storage" in kind.name or (not kind and start[128:] == b"DICM")
        return DicomFile(path, damaged=True) if cut_short else None
    if header.get("Modality") == "RTDOSE":
        return None
    frame = header.get("FrameOfReferenceUID") or ""
    return DicomFile(
        path, str(header.get("PatientID") or ""), str(header.get("StudyInstanceUID") or ""), str(frame), is_mask
    )
