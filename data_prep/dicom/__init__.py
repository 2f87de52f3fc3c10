"""DICOM: files to series, the choice among series, slices to a volume, and SEG and RTSTRUCT masks."""

import logging
import warnings

# pydicom's complaints about ill-formed tags quote their values, which may name a patient.
warnings.filterwarnings("ignore", module=r"pydicom\.")
logging.getLogger("pydicom").setLevel(logging.CRITICAL)
