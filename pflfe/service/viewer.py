"""What the review page draws from: one message with a description, the grey values and the labels."""

import json
import struct
from typing import Any

import numpy as np

from data_prep.errors import InputError
from data_prep.scan import Scan
from data_prep.task import BACKGROUND, Task
from data_prep.thumbnails import COLOURS
from pflfe.clinic.report import grey_scale

_MOST_VOXELS = 2**27


def view_of(scan: Scan, labels: np.ndarray, task: Task, result: dict[str, Any]) -> bytes:
    """The description's length, the description, and a byte for each value of the axial slices, then for each label."""
    if labels.size > _MOST_VOXELS:
        raise InputError("This scan is too large for a browser. Correct it elsewhere, and upload the correction.")
    low, high, window = grey_scale(scan)
    pixels = (
        (np.clip((scan.as_viewed(scan.voxels) - np.float32(low)) / (high - low), 0, 1) * 255).round().astype(np.uint8)
    )
    description = {
        "shape": pixels.shape[:3],
        "spacing": scan.viewed_spacing(),
        "plane": None if scan.affine is None else scan.plane or task.series.plane or "axial",
        "window": window,
        "voxel_size": scan.size_of(np.ones(1)) if scan.affine is not None else 100 / labels.size,
        "classes": _classes(task, result),
    }
    text = json.dumps(description).encode()
    return struct.pack("<I", len(text)) + text + pixels.tobytes() + scan.as_viewed(labels).tobytes()


def _classes(task: Task, result: dict[str, Any]) -> list[dict[str, Any]]:
    """A whole that is made of parts is drawn through them, and erasing a part erases the whole there."""
    missing = result["model"].get("missing_classes", [])
    holds = task.regions(np.arange(len(task.classes) + 1))
    wholes = [name for name in task.class_names if set(task.parts_of(name)) - set(missing)]
    return [
        {
            "name": target.name.replace("_", " "),
            "label": label,
            "colour": f"rgb{COLOURS[(label - 1) % len(COLOURS)]}",
            "holds": holds[label - 1].tolist(),
            "withheld": None in result["classes"].get(target.name, {}).values(),
            "paintable": target.name not in wholes,
            "erased_to": task.label_of(BACKGROUND if target.inside in (None, *wholes) else str(target.inside)),
        }
        for label, target in enumerate(task.classes, 1)
        if target.name not in missing
    ]
