"""The readers speak of paths and options. Whoever uses the page has neither."""

import os
from pathlib import Path

from data_prep.remarks import Remark

_ONE_VALUE = "Export the outline with one value for each class, counted from 1."
REMEDIES = {
    "no_scan": "Drop a scan. A correction is uploaded on its scan's review page.",
    "wrong_modality": "Drop a study that has one.",
    "choose_series": "Drop a study that has one, or choose a series.",
    "choose_acquisition": "Choose one by its number, from 1.",
    "choose_channel": "Choose one by its number, from 0.",
    "mask_off_grid": "Export it on the image's grid.",
    "mask_off_slices": "Choose the correction that was drawn on this series.",
    "no_structure": "Give the structure that name, and export it again.",
    "mask_covers_image": "Check that it is the outline, and is not inverted.",
    **dict.fromkeys(("unknown_values", "several_structures", "values_joined", "class_not_drawn"), _ONE_VALUE),
    "classes_swapped": "Check that the two are not swapped.",
    **dict.fromkeys(("segments_left_out", "predicted_mask_left_out", "two_mask_sources"), ""),
}


def for_the_page(remark: Remark, folder: Path, whole: str) -> Remark:
    """`whole` stands for `folder`, and the files in it go by their own names."""
    cause = remark.cause.replace(f"{folder}{os.sep}", "").replace(str(folder), whole)
    return remark.but(cause=cause, remedy=REMEDIES.get(remark.code, remark.remedy))
