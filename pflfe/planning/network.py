"""The largest network and patch whose step fits a budget of arithmetic and memory."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

_DEEPER = (1, 2, 3, 4, 6, 8)  # each level's width, over the first's
_SMALLEST_LEVEL = 3  # pixels a side
# The first stride and width, from the best to the cheapest.
_SIZES = ((1, 32), (1, 24), (2, 32), (2, 24), (2, 16))
_THICK = 1.4  # times a pixel
_BYTES_PER_FEATURE, _BYTES_PER_VOXEL = 56, 48


@dataclass(frozen=True)
class Budget:
    gigamacs: float  # multiplications in a step's forward pass
    gigabytes: float
    batch: int
    channels: int  # of the image and the labels together


@dataclass(frozen=True)
class Network:
    patch: tuple[int, ...]  # one slice deep for a 2D network
    spacing: tuple[float, ...]
    stride: int
    width: int

    @property
    def flat_levels(self) -> int:
        """Slices are first mixed where a pixel has grown to their thickness."""
        ratio = self.spacing[0] / self.spacing[1]
        return 0 if ratio <= _THICK else max(1, math.ceil(math.log2(ratio / self.stride)))

    @property
    def widths(self) -> list[int]:
        levels = 1 + math.ceil(math.log2(max(max(self.patch[1:]) / self.stride / _SMALLEST_LEVEL, 2)))
        return [self.width * factor for factor in _DEEPER[:levels]]

    def levels(self) -> Iterator[tuple[int, int, int]]:
        """Each one's voxels, the size of its kernel, and its width."""
        shape, flat = np.array(self.patch), self.flat_levels
        for level, width in enumerate(self.widths):
            stride = 2 if level else self.stride
            shape = -(-shape // [1 if flat and level <= flat else stride, stride, stride])
            yield int(shape.prod()), 9 if level < flat or self.patch[0] == 1 else 27, width

    def gigamacs(self, budget: Budget) -> float:
        """A level has two convolutions on the way down, and two on the way up."""
        befores = [1, *self.widths]
        costs = (
            size * kernel * own * (before + 4 * own)
            for (size, kernel, own), before in zip(self.levels(), befores, strict=False)
        )
        return budget.batch * sum(costs) / 1e9

    def gigabytes(self, budget: Budget) -> float:
        features = sum(size * width for size, _, width in self.levels())
        return (
            budget.batch
            * (_BYTES_PER_FEATURE * features + _BYTES_PER_VOXEL * budget.channels * math.prod(self.patch))
            / 1e9
        )

    def fits(self, budget: Budget) -> bool:
        return self.gigamacs(budget) <= budget.gigamacs and self.gigabytes(budget) <= budget.gigabytes


def fitted(box_mm: np.ndarray, finest: np.ndarray, coarsest_mm: float, budget: Budget, *, flat: bool) -> Network:
    """For a patch of `box_mm`. It takes a smaller network, then pixels up to `coarsest_mm`, then less of the box."""

    def network(size: tuple[int, int]) -> Network:
        spacing = np.maximum(finest, pixel)
        patch = np.maximum(np.round(box_mm / spacing / 8).astype(int) * 8, (8, 32, 32))
        return Network((1 if flat else int(patch[0]), *patch[1:].tolist()), tuple(spacing.tolist()), *size)

    pixel, box_mm = float(finest[1:].max()), box_mm.astype(float)
    if whole := next((own for own in map(network, _SIZES) if own.fits(budget)), None):
        return whole
    # With room for several of the cheapest networks, a wider one gains more than finer pixels do.
    size = _SIZES[-1 if budget.gigamacs < 10 else 2]
    while not (found := network(size)).fits(budget) and np.greater(found.patch, (8, 32, 32)).any():
        if pixel < coarsest_mm:
            pixel = min(1.03 * pixel, coarsest_mm)
        else:
            longest = np.argmax(np.where(np.greater(found.patch, (8, 32, 32)), box_mm, 0))
            box_mm[longest] *= 0.95
    return found
