"""DICOM results, as new series of the source study."""

import threading
import warnings
from collections.abc import Iterator

from pydicom import Dataset

from data_prep.errors import InputError
from pflfe.clinic.dicom.capture import captures
from pflfe.clinic.dicom.origin import UTF_8, Origin
from pflfe.clinic.dicom.rtstruct import structure_set
from pflfe.clinic.dicom.seg import segmentation
from pflfe.clinic.dicom.sr import measurement_report
from pflfe.clinic.result import Result

_ONE_AT_A_TIME = threading.Lock()  # warnings are silenced for the whole process


def dicom_results(result: Result, *, rtstruct: bool) -> Iterator[Dataset]:
    """Yield the SEG, the SR, any RTSTRUCT and the overlay's pictures, each made on demand to spare memory."""
    datasets = _made(result, rtstruct)
    while True:
        # The libraries' warnings and errors quote a patient's details, so neither is passed on.
        try:
            with _ONE_AT_A_TIME, warnings.catch_warnings(action="ignore"):
                dataset = next(datasets, None)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError("the images' headers are incomplete or disagree. Export the original series.") from error
        if dataset is None:
            return
        dataset.SpecificCharacterSet = UTF_8
        yield dataset


def _made(result: Result, rtstruct: bool) -> Iterator[Dataset]:
    """A rejected result has no outline, and so neither a SEG nor an RTSTRUCT."""
    origin = Origin(result)
    seg = None if result.verdict == "rejected" else segmentation(result, origin)
    datasets: list[Dataset] = [*filter(None, [seg]), measurement_report(result, origin, seg)]
    datasets += [structure_set(result, origin)] if rtstruct and seg else []
    for dataset in datasets:
        origin.restore_classes(dataset)
        yield dataset
    yield from captures(result, origin)
