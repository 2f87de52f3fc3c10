"""A second, closer view of a small structure in a large picture."""

import torch
from torch import Tensor

from transforms.grid import Sample, windowed


class CloserLook:
    """Cut a square of `margin` times a region's size around it.

    Training takes the region from the mask; inference takes it from a first pass over the whole picture.
    """

    def __init__(self, margin: float = 2.0) -> None:
        self.margin = margin

    def __call__(self, sample: Sample, region: Tensor) -> Sample | None:
        """None where there is no region, or the picture is already this close."""
        if sample["affine"] is not None or not region.any():
            return None
        places = torch.nonzero(region)
        low, high = places.amin(0), places.amax(0) + 1
        side = round(self.margin * float((high - low).max()))
        if side >= max(region.shape):
            return None
        size = [min(side, length) for length in region.shape]
        top, left = (
            min(max(int(middle) - wanted // 2, 0), length - wanted)
            for middle, wanted, length in zip((low + high) // 2, size, region.shape, strict=True)
        )
        return windowed(sample, (top, left), (size[0], size[1]))
