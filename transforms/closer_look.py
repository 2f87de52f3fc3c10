"""The window through which a small structure in a large scan is seen closely."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor
from torch.nn import functional

from transforms.grid import margins_of, resized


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
        """Cut this window from (channels, slices, rows, columns), and resize it to `size` pixels a side."""
        return resized(functional.pad(values, self._margins(values.shape)).float(), [size] * 2)

    def put_back(self, view: Tensor, shape: Sequence[int]) -> Tensor:
        return functional.pad(resized(view, [self.side] * 2), [-margin for margin in self._margins(shape)])

    def _margins(self, shape: Sequence[int]) -> list[int]:
        return margins_of({"corner": (self.top, self.left), "window": (self.side, self.side), "size": shape[-2:]})
