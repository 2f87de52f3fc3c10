"""A second, closer view of a small structure in a large picture."""

import torch
from torch import Tensor

from transforms.grid import Window
from transforms.samples import Sample


class CloserLook(Window):
    """Cut a square of `margin` times a region's size around it.

    Training takes the region from the mask; inference takes it from a first pass over the whole picture.
    """

    def __init__(self, margin: float = 2.0) -> None:
        super().__init__()
        self.margin = margin

    def __call__(self, sample: Sample, region: Tensor) -> Sample | None:  # type: ignore[override]
        """None where there is no region, or the picture is already this close."""
        if sample["image"].ndim != 3 or not region.any():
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
        return self.apply(sample, {"corner": [top, left], "window": size})
