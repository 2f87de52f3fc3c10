"""What the DICOM results have in common: the images that they refer to, their UIDs and their codes."""

import copy
import hashlib
import re
from typing import Any

import highdicom as hd
import numpy as np
from pydicom import DataElement, Dataset
from pydicom.datadict import dictionary_VR
from pydicom.sr.coding import Code
from pydicom.uid import SecondaryCaptureImageStorage, generate_uid
from pydicom.valuerep import VALIDATORS

from data_prep.class_maps import box_of
from data_prep.dicom.series import Frame
from data_prep.errors import InputError
from data_prep.spelling import spelled
from data_prep.task import TargetClass
from pflfe import __version__
from pflfe.clinic.measures.findings import Measurement
from pflfe.clinic.measures.regions import PRIVATE_SCHEME
from pflfe.clinic.result import Result

UTF_8 = "ISO_IR 192"
_NAMED_IN_UIDS: dict[type, str] = {Measurement: "Measurement key label value unit decimals headline"}
_UIDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "SOPClassUID")
# These must be present, and may be empty. Anonymisers often remove them.
_MAY_BE_EMPTY = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex"),
    *("AccessionNumber", "StudyID", "StudyDate", "StudyTime", "ReferringPhysicianName"),
)
_OFTEN_SPOILED = ("PatientAge", "PatientBirthDate", "PatientSize", "PatientWeight", "StudyDate", "StudyTime")
_GEOMETRY = {
    "ImagePositionPatient": "PlanePositionSequence",
    "ImageOrientationPatient": "PlaneOrientationSequence",
    "PixelSpacing": "PixelMeasuresSequence",
    "SliceThickness": "PixelMeasuresSequence",
}
_FIRST_SERIES = 9000
_LONG_STRING, _SHORT_STRING, _SHORT_TEXT = 64, 16, 1024  # in bytes, as validators and many archives count them
_MEANINGS = {"41216001": "Prostate", "68496003": "Polyp of colon", "81016008": "Optic disc"}
_MEANINGS |= {"279706003": "Peripheral zone of the prostate", "399384005": "Transition zone of the prostate"}


class Origin:
    def __init__(self, result: Result) -> None:
        scan = result.scan
        files = {frame.path: frame.dataset for frame in scan.frames}
        self.images = [_header(dataset) for dataset in files.values()]
        _tidy(self.images[0])  # the others give only UIDs and geometry
        if missing := [keyword for keyword in _UIDS if not all(image.get(keyword) for image in self.images)]:
            raise InputError(f"the images have no {missing[0]} to refer to. Export the original series.")
        if len({image.SOPInstanceUID for image in self.images}) < len(self.images):
            raise InputError("several images share one SOPInstanceUID. Export the original series.")
        self.classes = {image.SOPInstanceUID: image.SOPClassUID for image in self.images}
        space = generate_uid(entropy_srcs=[self.images[0].SeriesInstanceUID])
        for image, frame in zip(self.images, {frame.path: frame for frame in scan.frames}.values(), strict=True):
            if scan.spacing:  # a SEG needs both, and anonymisers often remove them
                image.FrameOfReferenceUID = image.get("FrameOfReferenceUID") or space
                image.SliceThickness = image.get("SliceThickness") or f"{scan.spacing[2]:.6g}"
            if str(image.get("NumberOfFrames")) == "1":
                _as_single_frame(image, frame)
            elif scan.spacing and "PerFrameFunctionalGroupsSequence" in image:
                _share_geometry(image, frame, scan.spacing[2])
        self.replaces = result.replaces
        self.version = 1 if self.replaces is None else (self.replaces.SeriesNumber - _FIRST_SERIES) // 10 + 2
        self.model, self.names = result.served_as or result.task.name, short_names(result.task.class_names)
        self.verdict = "drawn" if result.unaided and result.verdict == "corrected" else result.verdict
        self.flagged = bool(result.findings.flags)
        self.weights = result.card["weights"]
        said: list[object] = [result.statement(), result.findings.measurements, list(self.classes), result.digest]
        said += [self.version, [str(self.images[0].get(keyword)) for keyword in _MAY_BE_EMPTY]]
        said += filter(None, [*result.intervals().values(), result.served_as])
        said += [len(result.lesions)] * bool(result.lesions)  # earlier releases' reports of the same mask listed none
        # The hash reads rows first and a scan lies columns first. Turning only the outline's box is far quicker.
        labels, box = np.zeros(result.labels.shape, result.labels.dtype), box_of(result.labels)
        labels[box] = result.labels[box]
        (seed := hashlib.sha256(spelled(said, _NAMED_IN_UIDS).encode())).update(labels.data)
        self._seed = seed.hexdigest()

    def uid(self, *words: object) -> hd.UID:
        """Derive a UID from the result's content, so that a PACS that is sent the result twice keeps it once."""
        return hd.UID(generate_uid(entropy_srcs=[self._seed, spelled(words, {})]))

    def code_of(self, target: TargetClass, label: int) -> Code:
        name = self.names[target.name]
        if target.snomed:
            return Code(target.snomed, "SCT", _MEANINGS.get(target.snomed, name))
        fits = name == target.name and len(name.encode()) <= _SHORT_STRING and not re.fullmatch(r"class\d+", name)
        return Code(name if fits else f"class{label}", PRIVATE_SCHEME, name)

    def restore_classes(self, result: Dataset) -> None:
        """Put the true SOP class back into every reference to an image that `_as_single_frame` disguised."""

        def restore(item: Dataset, element: DataElement) -> None:
            if element.keyword == "ReferencedSOPInstanceUID" and element.value in self.classes:
                item.ReferencedSOPClassUID = self.classes[element.value]

        if any(image.SOPClassUID != self.classes[image.SOPInstanceUID] for image in self.images):
            result.walk(restore)

    def series(self, kind: str, number: int) -> dict[str, Any]:
        """Give the arguments that every highdicom object takes."""
        version = f" v{self.version}, replaces v{self.version - 1}" if self.replaces else ""
        if self.verdict:
            version = f" v{self.version} FINAL {self.verdict.replace('rejected', 'REJECTED')}"
        ending = f"{version}, research use" + (", FLAGGED" if self.flagged else "")
        description = short_text(f"pFLFE {self.model[:20]} {kind}", _LONG_STRING - len(ending)) + ending
        return {
            "series_instance_uid": self.uid(kind, "series"),
            "sop_instance_uid": self.uid(kind, "instance"),
            "series_number": _FIRST_SERIES + 10 * (self.version - 1) + number,
            "instance_number": 1,
            "series_description": description,
            "manufacturer": "pFLFE toolkit",
            "manufacturer_model_name": "pflfe",
            "software_versions": __version__,
            "device_serial_number": self.weights,
        }


def reference_to(frame: Frame) -> Dataset:
    item = Dataset()
    item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = frame.dataset.SOPClassUID, frame.dataset.SOPInstanceUID
    if int(frame.dataset.get("NumberOfFrames") or 1) > 1:
        item.ReferencedFrameNumber = frame.index + 1
    return item


def short_text(text: str, length: int = _LONG_STRING) -> str:
    """Make a valid DICOM string: one value, without control characters, of at most `length` bytes."""
    return _one_value(text).encode()[:length].decode(errors="ignore")


def full_name(target: TargetClass) -> str:
    """Give a class's name for a DICOM description, which may be far longer than a label."""
    return short_text(target.name, _SHORT_TEXT)


def short_names(names: list[str]) -> dict[str, str]:
    """A long name loses its middle, as its side is often last. Names that are then alike get their labels' numbers."""

    def shortened(name: str, number: str = "") -> str:
        whole, room = _one_value(name).encode(), _LONG_STRING - len(number)
        if len(whole) > room:
            half = (room - 3) // 2
            whole = whole[:half] + b"..." + whole[-half:]
        return whole.decode(errors="ignore") + number

    short = list(map(shortened, names))
    if len({name.casefold() for name in short}) < len(short):
        short = [shortened(name, f" {label}") for label, name in enumerate(names, 1)]
    return dict(zip(names, short, strict=True))


def _one_value(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text.replace("\\", "/")).strip()


def _header(dataset: Dataset) -> Dataset:
    """Copy a header without pixels or private tags. Values are parsed when they are used, as most never are."""
    kept = (tag for tag in dataset.keys() if not tag.is_private and tag.group < 0x6000)  # noqa: SIM118 or pixels load
    header = Dataset({tag: copy.copy(dataset.get_item(tag)) for tag in kept})
    header.file_meta = dataset.file_meta
    return header


def _tidy(header: Dataset) -> None:
    """What the results copy of the patient and the study must be valid, and decoded, to be written as UTF-8."""
    header.decode()  # inside sequences too
    header.SpecificCharacterSet = UTF_8  # highdicom refuses an empty one
    for keyword in _OFTEN_SPOILED:
        form = dictionary_VR(keyword)
        if header.get(keyword) and not VALIDATORS[form](form, str(header.get(keyword)))[0]:
            delattr(header, keyword)
    for keyword in _MAY_BE_EMPTY:
        setattr(header, keyword, str(header.get(keyword) or ""))
    if header.PatientSex not in ("M", "F", "O"):
        header.PatientSex = ""


def _as_single_frame(header: Dataset, frame: Frame) -> None:
    """highdicom takes at most one image of a multi-frame class, and only with geometry. So each poses as plain."""
    header.SOPClassUID = SecondaryCaptureImageStorage
    for keyword, group in _GEOMETRY.items() if frame.affine is not None else ():
        setattr(header, keyword, frame.get(keyword, group) or header.get(keyword))
    for keyword in ("NumberOfFrames", "SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        header.pop(keyword, None)


def _share_geometry(header: Dataset, frame: Frame, slice_mm: float) -> None:
    """Some makers repeat spacing and orientation in every frame, and highdicom looks for them in one place."""
    measures, orientation, shared = Dataset(), Dataset(), Dataset()
    measures.PixelSpacing = frame.get("PixelSpacing", "PixelMeasuresSequence")
    measures.SliceThickness = frame.get("SliceThickness", "PixelMeasuresSequence") or f"{slice_mm:.6g}"
    orientation.ImageOrientationPatient = frame.get("ImageOrientationPatient", "PlaneOrientationSequence")
    shared.PixelMeasuresSequence, shared.PlaneOrientationSequence = [measures], [orientation]
    header.SharedFunctionalGroupsSequence = [shared]
