"""The overlay as a series of secondary captures, which every viewer shows."""

import io
from collections.abc import Iterator

import highdicom as hd
import numpy as np
from pydicom import Dataset, dcmread
from pydicom.dataset import FileMetaDataset

from data_prep.dicom.files import OUR_PICTURE
from data_prep.scan import VIEW_AXES
from pflfe.clinic.dicom.origin import UTF_8, Origin, reference_to
from pflfe.clinic.overlay import Overlay
from pflfe.clinic.result import Result

_IN_DICOM = str.maketrans("SI", "HF")


def captures(result: Result, origin: Origin) -> Iterator[Dataset]:
    """Yield the cover and the slices. A rejected result has the cover alone, as many viewers would not show its SR."""
    overlay, first = Overlay(result), origin.images[0]
    _, down, across = list(VIEW_AXES[overlay.plane or "axial"].translate(_IN_DICOM))
    series = origin.series("overlay", 4)
    series["sop_instance_uid"] = origin.uid("overlay", 1)

    def capture(pixels: np.ndarray, *, of_a_slice: bool, named: object) -> Dataset:
        image = hd.sc.SCImage(
            pixels,
            "RGB",
            8,
            "PATIENT",
            first.StudyInstanceUID,
            pixel_spacing=overlay.spacing if of_a_slice else None,
            patient_orientation=(across, down),
            **series,
        )
        image.copy_patient_and_study_information(first)
        image.ImageType = [*image.ImageType, OUR_PICTURE]
        image.ConversionType, image.Laterality, image.SpecificCharacterSet = "WSD", "", UTF_8
        image.PatientOrientation = image.PatientOrientation if of_a_slice and overlay.plane else []
        image.BurnedInAnnotation = "YES" if named else "NO"
        return image

    # A reader's reason is free text, which may name the patient.
    cover = capture(overlay.cover(), of_a_slice=False, named=result.review and result.review.reason)
    cover.ImageComments = "\r\n".join(result.statement())
    yield cover
    if result.verdict == "rejected":
        return
    blank = np.zeros((*overlay.size[::-1], 3), np.uint8)
    common = _encoded(capture(blank, of_a_slice=True, named=result.scan.burned_in))
    for number, (frame, pixels) in enumerate(overlay.slices(), 2):
        image = _like(common)
        image.SOPInstanceUID, image.InstanceNumber = origin.uid("overlay", number), number
        image.SourceImageSequence = [reference_to(frame)]
        if frame.get("LossyImageCompression") == "01":
            image.LossyImageCompression = "01"
        image.add_new("PixelData", "OB", pixels.tobytes())
        yield image


def _encoded(image: Dataset) -> Dataset:
    """Encode what the slices share once, since making and encoding a header takes longer than drawing a slice."""
    image.save_as(content := io.BytesIO(), enforce_file_format=True)
    content.seek(0)
    common = dcmread(content, stop_before_pixels=True)
    del common.SOPInstanceUID, common.InstanceNumber, common.file_meta.MediaStorageSOPInstanceUID
    return common


def _like(common: Dataset) -> Dataset:
    image = Dataset(dict(common.items()))
    image.file_meta = FileMetaDataset(dict(common.file_meta.items()))
    implicit, little_endian = common.original_encoding
    image.set_original_encoding(implicit, little_endian, common.original_character_set)
    return image
