"""A second, closer view of a small structure in a large scan."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from data_prep.schema import at_least
from transforms.grid import Window, margins_of, resized
from transforms.samples import Sample

_NARROWEST = 1 / 3  # of the first look's field


@dataclass(frozen=True)
class Square:
    """A window through every slice, in pixels of the preprocessed grid. What lies beyond the grid is zero."""

    top: int
    left: int
    side: int

    @classmethod
    def centred(cls, centre: Sequence[float] | np.ndarray, side: float) -> "Square":
        top, left = (round(middle - side / 2) for middle in centre)
        return cls(top, left, max(round(side), 1))

    @property
    def centre(self) -> np.ndarray:
        return np.array([self.top, self.left]) + self.side / 2

    def view(self, values: Tensor, size: int) -> Tensor:
        """From (channels, slices, rows, columns) to `size` pixels a side."""
        return resized(functional.pad(values, self._margins(values.shape)).float(), [size] * 2)

    def put_back(self, view: Tensor, shape: Sequence[int]) -> Tensor:
        return functional.pad(resized(view, [self.side] * 2), [-margin for margin in self._margins(shape)])

    def _margins(self, shape: Sequence[int]) -> list[int]:
        return margins_of({"corner": (self.top, self.left), "window": (self.side, self.side), "size": shape[-2:]})


class CloserLook(Window):
    """One network looks twice: at the whole scan, and then at a square around what it found there.

    Args:
        margin: The square's side over the structure's, such as 1.6.
        size: The side of a view in pixels, such as 96. Both views are then cut from the preprocessed grid, as volumes
            need. Without it the square is cut from a picture's own pixels, and preprocessed as the whole picture is.
        field_mm: What a view of the first look spans, such as 160. A wider scan is searched at the same scale.
        candidates: So many of the places that the first look marks get a close one.
        enlarge: In training, structures seem up to so many times as large along each axis, such as 1.5.

    The last three need a `size`.
    """

    def __init__(
        self,
        margin: float = 2.0,
        size: int | None = None,
        field_mm: float = 160.0,
        candidates: int = 3,
        enlarge: float = 1.0,
    ) -> None:
        super().__init__()
        at_least(1, size=size or 1, field_mm=field_mm, candidates=candidates, enlarge=enlarge)
        self.margin, self.size, self.field_mm = margin, size or 0, field_mm
        self.candidates, self.enlarge = candidates, enlarge

    def around(self, box: Sequence[slice], pixel_mm: float) -> Square:
        """`box` ends with rows and columns."""
        low, high = np.array([(side.start, side.stop) for side in box[-2:]]).T
        side = max(self.margin * (high - low).max(), _NARROWEST * self.field_mm / pixel_mm)
        return Square.centred((low + high) / 2, side)

    def __call__(self, sample: Sample, region: Tensor) -> Sample | None:  # type: ignore[override]
        """A picture's own pixels around `region`. None where there is none, or the picture is already this close."""
        if self.size or sample["image"].ndim != 3 or not region.any():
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
