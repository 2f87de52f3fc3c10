"""A second, closer view of a small structure in a large scan."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from data_prep.schema import at_least, fraction
from transforms.grid import Window, margins_of, resized
from transforms.samples import Sample

_NARROWEST = 1 / 3  # of the first look's field
_NARROWEST_CROP = 0.4  # of a picture's shorter side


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
        enlarge: In training, structures seem up to so many times as large along each axis, such as 1.5.
        candidates: So many of the places that the first look marks get a close one: with a `size`, by default 3.
            A picture otherwise gets one crop around all of them.
        peak: A picture's candidate is outlined only if the looks' mean passes this somewhere in it, such as 0.75.
        mirrored: A picture's second look is at its mirror image, so that two passes give what `mirror` takes four for.

    `field_mm` and `enlarge` need a `size`.
    """

    def __init__(
        self,
        margin: float = 2.0,
        size: int | None = None,
        field_mm: float = 160.0,
        enlarge: float = 1.0,
        candidates: int | None = None,
        peak: float = 0.0,
        *,
        mirrored: bool = False,
    ) -> None:
        super().__init__()
        fraction(peak=peak)
        at_least(1, size=size or 1, field_mm=field_mm, candidates=candidates or 1, enlarge=enlarge)
        self.margin, self.size, self.field_mm, self.enlarge = margin, size or 0, field_mm, enlarge
        self.candidates, self.peak, self.mirrored = candidates or (3 if size else 0), peak, mirrored

    def around(self, box: Sequence[slice], pixel_mm: float) -> Square:
        """`box` ends with rows and columns."""
        low, high = np.array([(side.start, side.stop) for side in box[-2:]]).T
        side = max(self.margin * (high - low).max(), _NARROWEST * self.field_mm / pixel_mm)
        return Square.centred((low + high) / 2, side)

    def crop(self, region: np.ndarray) -> Square | None:
        """Of a picture's own pixels. None where there is no region, or the picture is already this close."""
        if self.size or region.ndim != 2 or not region.any():
            return None
        low, high = np.array([(side.start, side.stop) for side in ndimage.find_objects(region.astype(np.uint8))[0]]).T
        narrowest = _NARROWEST_CROP * min(region.shape) if self.candidates else 0
        side = round(max(self.margin * (high - low).max(), narrowest))
        top, left = ((low + high) // 2 - side // 2).tolist()
        return Square(top, left, side) if side < max(region.shape) else None

    def examples(self, region: np.ndarray) -> list[Square]:
        """The crops to train on. Candidates need none: the zoom of the augmentation serves them better."""
        return [own] if not self.candidates and (own := self.crop(region)) else []

    def cut(self, sample: Sample, square: Square) -> Sample:
        """Moved, and where need be narrowed, to lie within the picture."""
        shape = np.array(sample["image"].shape[-2:])
        window = np.minimum(square.side, shape)
        corner = np.clip([square.top, square.left], 0, shape - window)
        return self.apply(sample, {"corner": corner.tolist(), "window": window.tolist()})
