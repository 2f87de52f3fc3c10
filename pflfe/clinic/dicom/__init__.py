"""DICOM results, as new series of the source study."""

import threading
import warnings

from pydicom import Dataset

from data_prep.errors import InputError
from pflfe.clinic.dicom.origin import Origin
from pflfe.clinic.dicom.rtstruct import structure_set
from pflfe.clinic.dicom.seg import segmentation
from pflfe.clinic.dicom.sr import measurement_report
from pflfe.clinic.result import Result

_ONE_AT_A_TIME = threading.Lock()  # warnings are silenced for the whole process


def dicom_results(result: Result, *, rtstruct: bool) -> list[Dataset]:
    """The SEG, the structured report and, if asked for, the RTSTRUCT. Of a rejected result, the report alone."""
    # The libraries' warnings and errors quote a patient's details, so neither is passed on.
    try:
        with _ONE_AT_A_TIME, warnings.catch_warnings(action="ignore"):
            origin = Origin(result)
            seg = None if result.verdict == "rejected" else segmentation(result, origin)
            datasets: list[Dataset] = [*filter(None, [seg]), measurement_report(result, origin, seg)]
            datasets += [structure_set(result, origin)] if rtstruct and seg else []
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError("the images' headers are incomplete or disagree. Export the original series.") from error
    for dataset in datasets:
        origin.restore_classes(dataset)
        dataset.SpecificCharacterSet = "ISO_IR 192"
    return datasets
