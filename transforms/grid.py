"""From the scan's grid to the network's, and back: MONAI's invertible dictionary transforms, on the last two axes."""

import math
from typing import Any, Literal

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import InvertibleTransform, MapTransform
from monai.utils import TraceKeys
from torch import Tensor
from torch.nn import functional

from data_prep.errors import InputError
from data_prep.scan import VIEW_AXES, reorientation
from data_prep.schema import at_least
from transforms.samples import KEYS, Keys, Sample, in_place_of, without_metadata

_MOST_PADDED = 2**27  # voxels
_NEARLY = 1.14
Plan = dict[str, Any]  # what a step does to one image; it stays in the image's history, for the way back


class GridTransform(MapTransform, InvertibleTransform):
    """A transform that moves pixels and keeps the affine true, so that MONAI's own transforms can follow."""

    def __init__(self, keys: Keys = KEYS) -> None:
        MapTransform.__init__(self, keys, allow_missing_keys=True)

    def __call__(self, data: Sample) -> Sample:
        return self.apply(data)

    def apply(self, data: Sample, plan: Plan | None = None) -> Sample:
        moved = dict(data)
        for key in self.key_iterator(data):  # type: ignore[arg-type]
            image = data[str(key)]
            own = (plan or self.plan(image)) | {"size": tuple(image.shape[-2:]), "affine": image.affine}
            values, to_before = self.forward(without_metadata(image), own)
            moved[str(key)] = result = in_place_of(image, values)
            result.affine = image.affine @ torch.from_numpy(to_before)
            self.push_transform(result, orig_size=image.shape[1:], extra_info=own)
        return moved

    def inverse(self, data: Sample) -> Sample:
        restored = dict(data)
        for key in self.key_iterator(data):  # type: ignore[arg-type]
            image = data[str(key)]
            plan = self.pop_transform(image)[TraceKeys.EXTRA_INFO]
            restored[str(key)] = result = in_place_of(image, self.backward(without_metadata(image), plan))
            result.affine = plan["affine"]
        return restored

    def plan(self, image: MetaTensor) -> Plan:
        return {}

    def forward(self, values: Tensor, plan: Plan) -> tuple[Tensor, np.ndarray]:
        """Return the new values, and the matrix that maps their indices to the old ones."""
        raise NotImplementedError

    def backward(self, values: Tensor, plan: Plan) -> Tensor:
        raise NotImplementedError


class ToSlices(GridTransform):
    """Reorder and flip a volume's axes so that its slices lie in a plane, as a radiologist views them.

    Nothing is resampled, so an oblique scan gets the nearest of its own planes. A picture becomes one slice.

    Args:
        plane: One of axial, coronal and sagittal.
        keys: The transform changes these keys of the data, such as [image, label].
    """

    def __init__(self, plane: Literal["axial", "coronal", "sagittal"] = "axial", keys: Keys = KEYS) -> None:
        super().__init__(keys)
        self.axes = VIEW_AXES[plane]

    def plan(self, image: MetaTensor) -> Plan:
        if image.ndim == 3:
            return {"picture": True}
        turn = reorientation(image.affine.numpy(), self.axes)
        flips = [axis + 1 for axis in range(3) if turn[axis, 1] < 0]
        return {"picture": False, "flips": flips, "order": np.argsort(turn[:, 0]).tolist()}

    def forward(self, values: Tensor, plan: Plan) -> tuple[Tensor, np.ndarray]:
        matrix = np.eye(4)
        if plan["picture"]:
            return values[:, None], matrix[:, [2, 0, 1, 3]]
        for axis in plan["flips"]:
            matrix[axis - 1, [axis - 1, 3]] = -1, values.shape[axis] - 1
        turned = values.flip(plan["flips"]).permute(0, *(int(axis) + 1 for axis in plan["order"]))
        return turned.contiguous(), matrix[:, [*plan["order"], 3]]

    def backward(self, values: Tensor, plan: Plan) -> Tensor:
        if plan["picture"]:
            return values[:, 0]
        turned = values.permute(0, *(np.argsort(plan["order"]) + 1))
        return turned.flip([int(axis) for axis in plan["flips"]]) if len(plan["flips"]) else turned  # flip would copy


class Window(GridTransform):
    """Cut the plan's `window`, a number of rows and columns, from its `corner`. What lies outside a slice is zero."""

    def forward(self, values: Tensor, plan: Plan) -> tuple[Tensor, np.ndarray]:
        if values.shape[:-2].numel() * math.prod(plan["window"]) > max(_MOST_PADDED, 2 * values.numel()):
            size = " x ".join(map(str, plan["window"]))
            raise InputError(
                f"The scan's pixels are so fine that its slices would be padded to {size}. Check its spacing."
            )
        return functional.pad(values, margins_of(plan)), _in_plane(values, 1, plan["corner"])

    def backward(self, values: Tensor, plan: Plan) -> Tensor:
        return functional.pad(values, [-margin for margin in margins_of(plan)])


class CentreCrop(Window):
    """Crop each slice to its middle.

    Args:
        field_mm: At most this many mm are kept along the rows and along the columns, such as 160.
        keys: The transform changes these keys of the data, such as [image, label].
    """

    def __init__(self, field_mm: float, keys: Keys = KEYS) -> None:
        super().__init__(keys)
        at_least(1, field_mm=field_mm)
        self.field_mm = field_mm

    def plan(self, image: MetaTensor) -> Plan:
        lengths = zip(image.shape[-2:], spacing_of(image), strict=True)
        return _centred(image, [min(length, max(1, round(self.field_mm / step))) for length, step in lengths])


class PadToSquare(Window):
    """Pad each slice with zeros to a square.

    Args:
        field_mm: The square is at least this many mm wide, such as 160.
        keys: The transform changes these keys of the data, such as [image, label].
    """

    def __init__(self, field_mm: float = 0.0, keys: Keys = KEYS) -> None:
        super().__init__(keys)
        self.field_mm = field_mm

    def plan(self, image: MetaTensor) -> Plan:
        side = max(self.field_mm, *np.multiply(image.shape[-2:], spacing_of(image)))
        return _centred(image, [round(side / step) for step in spacing_of(image)])


class Resize(GridTransform):
    """Resize each slice to a square.

    A label becomes the share of each new pixel that it covers.

    Args:
        size: The square's side in pixels, such as 256. It is at least 32.
        keys: The transform changes these keys of the data, such as [image, label].
    """

    def __init__(self, size: int, keys: Keys = KEYS) -> None:
        super().__init__(keys)
        at_least(32, image_size=size)
        self.size = size

    def plan(self, image: MetaTensor) -> Plan:
        return {"after": [self.size] * 2}

    def forward(self, values: Tensor, plan: Plan) -> tuple[Tensor, np.ndarray]:
        scale = np.divide(plan["size"], plan["after"])
        return resized(values, plan["after"]), _in_plane(values, scale, (scale - 1) / 2)

    def backward(self, values: Tensor, plan: Plan) -> Tensor:
        return resized(values, [int(length) for length in plan["size"]])


class Rescale(Resize):
    """Resample the slices to a fixed pixel size, without changing their aspect ratio.

    An image is left as it is if its pixels are within a seventh of that size.

    Args:
        size: This many pixels span `field_mm`, such as 256.
        field_mm: The length in mm that `size` pixels span, such as 240. With null it is each image's longer side.
        keys: The transform changes these keys of the data, such as [image, label].
    """

    def __init__(self, size: int, field_mm: float | None = None, keys: Keys = KEYS) -> None:
        super().__init__(size, keys)
        self.field_mm = field_mm

    def plan(self, image: MetaTensor) -> Plan:
        shape, spacing = np.array(image.shape[-2:]), np.array(spacing_of(image))
        ratios = spacing * self.size / (self.field_mm or (shape * spacing).max())
        after = np.where(abs(np.log(ratios)) < math.log(_NEARLY), shape, np.maximum((shape * ratios).round(), 1))
        if image.shape[1:-2].numel() * after.prod() > max(_MOST_PADDED, 8 * image.shape[1:].numel()):
            raise InputError(
                f"The scan is so wide that its slices would grow to {after[0]:.0f} x {after[1]:.0f}. Check its spacing."
            )
        return {"after": after.astype(int).tolist()}


class SpaceSlices(GridTransform):
    """Resample a volume to a fixed distance between its slices. List it after `ToSlices`.

    A volume is left as it is if its slices are within a fifth of that distance.

    Args:
        slice_mm: The distance between slices in mm, such as 3.
        keys: The transform changes these keys of the data, such as [image, label].
    """

    def __init__(self, slice_mm: float, keys: Keys = KEYS) -> None:
        super().__init__(keys)
        at_least(0.01, slice_mm=slice_mm)
        self.slice_mm = slice_mm

    def plan(self, image: MetaTensor) -> Plan:
        ratio, count = float(np.linalg.norm(image.affine.numpy()[:3, 0])) / self.slice_mm, image.shape[1]
        return {"before": count, "after": count if 1 / 1.2 <= ratio <= 1.2 else max(round(count * ratio), 1)}

    def forward(self, values: Tensor, plan: Plan) -> tuple[Tensor, np.ndarray]:
        matrix, scale = np.eye(4), plan["before"] / plan["after"]
        matrix[0, [0, 3]] = scale, (scale - 1) / 2
        return with_slices(values, plan["after"]), matrix

    def backward(self, values: Tensor, plan: Plan) -> Tensor:
        return with_slices(values, int(plan["before"]))


def with_slices(values: Tensor, count: int) -> Tensor:
    if count == values.shape[1]:
        return values
    return resized(values.flatten(2), [count, values.shape[2:].numel()]).unflatten(2, values.shape[2:])


def spacing_of(image: MetaTensor) -> list[float]:
    """Give the spacing of rows and columns, rounded so that headers of either precision give the same crop."""
    steps = np.linalg.norm(image.affine.numpy()[:3, :3], axis=0).astype(np.float32).round(4)
    return steps[image.ndim - 3 : image.ndim - 1].tolist()


def _in_plane(values: Tensor, scale: Any, shift: Any) -> np.ndarray:
    matrix, axes = np.eye(4), [values.ndim - 3, values.ndim - 2]
    matrix[axes, axes], matrix[axes, 3] = scale, shift
    return matrix


def _centred(image: MetaTensor, window: list[int]) -> Plan:
    corner = [(length - wanted) // 2 for length, wanted in zip(image.shape[-2:], window, strict=True)]
    return {"corner": corner, "window": window}


def margins_of(plan: Plan) -> list[int]:
    (top, left), (height, width), (rows, columns) = plan["corner"], plan["window"], plan["size"]
    return [int(margin) for margin in (-left, left + width - columns, -top, top + height - rows)]


def resized(values: Tensor, size: list[int]) -> Tensor:
    shrinks = any(new < old for new, old in zip(size, values.shape[-2:], strict=True))
    slices = values if values.ndim == 4 else values[:, None]
    return functional.interpolate(slices, size, mode="bilinear", antialias=shrinks).reshape(*values.shape[:-2], *size)
