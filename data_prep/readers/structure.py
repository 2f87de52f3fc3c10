"""A named segment of a mask file, alike for DICOM SEG, RTSTRUCT and Slicer's .seg.nrrd."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from data_prep.scan import Scan

# By a person; by a program and then a person; by a program, and a person changed nothing; by a program alone.
Origin = Literal["drawn", "corrected", "accepted", "predicted"]


@dataclass
class Structure:
    path: Path
    name: str
    draw: Callable[[Scan, bool], np.ndarray]  # (scan, resample) to a boolean mask on the scan's grid
    origin: Origin = "drawn"
