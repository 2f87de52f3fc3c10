"""From the scan's grid to the network's, and back. Each step leaves its own inverse in the sample."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from monai.transforms import Transform
from torch import Tensor
from torch.nn import functional

from data_prep.errors import InputError
from data_prep.scan import VIEW_AXES, Scan, reorientation
from data_prep.schema import at_least

Sample = dict[str, Any]
Step = Callable[[Tensor], Tensor]


def as_sample(scan: Scan, regions: np.ndarray | None = None) -> Sample:
    """Channels first; a picture's values run from 0 to 1."""
    image = torch.from_numpy(scan.voxels.astype(np.float32))
    image = image.permute(2, 0, 1) / 255 if scan.affine is None else image[None]
    sample = {"image": image, "affine": scan.affine, "undo": ()}
    return sample if regions is None else {**sample, "label": torch.from_numpy(regions).float()}


def to_scan_grid(probabilities: Tensor, sample: Sample) -> Tensor:
    for shape, undo in reversed(sample["undo"]):
        if probabilities.shape[1:] != shape:
            raise InputError("'preprocessing' changes the grid in a step that cannot be undone. Use pflfe's own.")
        probabilities = undo(probabilities)
    return probabilities


def _moved(sample: Sample, forward: Step, undo: Step) -> Sample:
    moved: Sample = {key: forward(sample[key]) for key in ("image", "label") if key in sample}
    return {**sample, **moved, "undo": (*sample["undo"], (moved["image"].shape[1:], undo))}


def windowed(sample: Sample, corner: tuple[int, int], size: tuple[int, int]) -> Sample:
    """Cut a window from every slice. What lies outside the slice is zero."""
    rows, columns = sample["image"].shape[-2:]
    margins = [-corner[1], corner[1] + size[1] - columns, -corner[0], corner[0] + size[0] - rows]
    forward = partial(functional.pad, pad=margins)
    return _moved(sample, forward, partial(functional.pad, pad=[-margin for margin in margins]))


def _centred(sample: Sample, size: list[int]) -> Sample:
    rows, columns = sample["image"].shape[-2:]
    return windowed(sample, ((rows - size[0]) // 2, (columns - size[1]) // 2), (size[0], size[1]))


class ToSlices(Transform):
    """Swap and flip axes so that slices lie nearest to `plane`, as a radiologist views them. A picture is one slice."""

    def __init__(self, plane: Literal["axial", "coronal", "sagittal"] = "axial") -> None:
        self.axes = VIEW_AXES[plane]

    def __call__(self, data: Sample) -> Sample:
        if data["affine"] is None:
            return {**_moved(data, lambda x: x[:, None], lambda x: x[:, 0]), "spacing": (1.0, 1.0)}
        turn = reorientation(data["affine"], self.axes)
        flips = [axis + 1 for axis in range(3) if turn[axis, 1] < 0]
        back = turn[:, 0].astype(int)
        order = np.argsort(back)
        sample = _moved(
            data,
            lambda x: x.flip(flips).permute(0, *(order + 1)).contiguous(),
            lambda x: x.permute(0, *(back + 1)).flip(flips),
        )
        # Rounded, so that a header in single precision leads to the same crop as one in double.
        spacing = np.linalg.norm(data["affine"][:3, :3], axis=0).astype(np.float32).round(4)[order]
        return {**sample, "spacing": tuple(spacing[1:].tolist())}


class CentreCrop(Transform):
    """Keep at most `field_mm` of each slice, around its centre."""

    def __init__(self, field_mm: float) -> None:
        at_least(1, field_mm=field_mm)
        self.field_mm = field_mm

    def __call__(self, data: Sample) -> Sample:
        lengths = zip(data["image"].shape[-2:], data["spacing"], strict=True)
        return _centred(data, [min(length, max(1, round(self.field_mm / step))) for length, step in lengths])


class PadToSquare(Transform):
    """Pad each slice with zeros to a square of at least `field_mm`."""

    def __init__(self, field_mm: float = 0.0) -> None:
        self.field_mm = field_mm

    def __call__(self, data: Sample) -> Sample:
        side = max(self.field_mm, *np.multiply(data["image"].shape[-2:], data["spacing"]))
        return _centred(data, [round(side / step) for step in data["spacing"]])


class Resize(Transform):
    """Resize each slice to a square. Labels become the share of each new pixel that they cover."""

    def __init__(self, size: int) -> None:
        at_least(32, image_size=size)
        self.size = size

    def __call__(self, data: Sample) -> Sample:
        before = data["image"].shape[-2:]
        sample = _moved(data, partial(_resized, size=(self.size, self.size)), partial(_resized, size=before))
        return {**sample, "spacing": tuple(np.multiply(before, data["spacing"]) / self.size)}


def _resized(slices: Tensor, size: tuple[int, ...]) -> Tensor:
    shrinks = any(new < old for new, old in zip(size, slices.shape[-2:], strict=True))
    return functional.interpolate(slices, size=size, mode="bilinear", antialias=shrinks)
