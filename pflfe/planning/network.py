"""Find the largest network and patch whose training step fits a budget of computation and memory."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from pflfe.planning.figures import Plan

_DEEPER = (1, 2, 3, 4, 6, 8)  # each level's width, as a multiple of the first level's
_DOUBLING = (1, 2, 4, 8, 10, 10)  # the same multiples in nnU-Net
_ROOMY = 200  # from this many gigamacs, the widths are nnU-Net's and the patch is as large as will fit
_LEAST_PATCH = (8, 32, 32)
_HALVED = 2  # a network may predict on a grid that is this many times as coarse as its input
_SMALLEST_LEVEL = 3  # the least side of the deepest feature map, in pixels
# These pairs of first stride and first width run from the best network to the cheapest.
_SIZES = ((1, 32), (1, 24), (2, 32), (2, 24), (2, 16))
_CONTEXT, _LEAST_CONTEXT_MM = 2, 96
_THICK = 1.4  # a slice is thick if its spacing exceeds this many pixel widths
_BYTES_PER_FEATURE, _BYTES_PER_VOXEL = 56, 96
_MACS_PER_VOXEL = 500  # cutting, augmenting and scoring one channel or class takes as long as this many MACs


@dataclass(frozen=True)
class Budget:
    gigamacs: float  # billions of multiply-accumulates in a step's forward pass
    gigabytes: float
    batch: int
    channels: int  # the image's channels plus the classes


@dataclass(frozen=True)
class Wanted:
    """This is what the task would like a patch to cover. Each array has values for slices, rows and columns."""

    box_mm: np.ndarray  # the structures with enough context around them
    whole_mm: np.ndarray  # the whole scan
    finest: np.ndarray  # the scans' own spacing
    voxel_mm: float  # the largest voxel at which the masks survive resampling
    flat: bool  # true for a 2D network


@dataclass(frozen=True)
class Network:
    patch: tuple[int, ...]  # one slice deep for a 2D network
    spacing: tuple[float, ...]
    stride: int
    width: int
    deeper: tuple[int, ...]

    @property
    def flat_levels(self) -> int:
        """Count the levels that convolve within slices only, until a pixel has grown to the slices' thickness."""
        ratio = self.spacing[0] / self.spacing[1]
        return 0 if ratio <= _THICK else max(1, math.ceil(math.log2(ratio / self.stride)))

    @property
    def widths(self) -> list[int]:
        levels = 1 + math.ceil(math.log2(max(max(self.patch[1:]) / self.stride / _SMALLEST_LEVEL, 2)))
        return [self.width * factor for factor in self.deeper[:levels]]

    def patches_in(self, box_mm: np.ndarray) -> float:
        return float(np.maximum(box_mm / self.spacing / self.patch, 1).prod())

    def levels(self) -> Iterator[tuple[int, int, int]]:
        """Yield each level's number of voxels, the size of its kernel, and its width."""
        shape, flat = np.array(self.patch), self.flat_levels
        for level, width in enumerate(self.widths):
            stride = 2 if level else self.stride
            shape = -(-shape // [1 if flat and level <= flat else stride, stride, stride])
            yield int(shape.prod()), 9 if level < flat or self.patch[0] == 1 else 27, width

    def gigamacs(self, budget: Budget) -> float:
        """Estimate a step's cost. Each level has two convolutions in the encoder and two in the decoder."""
        befores = [1, *self.widths]
        costs = (
            size * kernel * own * (before + 4 * own)
            for (size, kernel, own), before in zip(self.levels(), befores, strict=False)
        )
        return budget.batch * (sum(costs) + _MACS_PER_VOXEL * budget.channels * math.prod(self.patch)) / 1e9

    def gigabytes(self, budget: Budget) -> float:
        features = sum(size * width for size, _, width in self.levels())
        return (
            budget.batch
            * (_BYTES_PER_FEATURE * features + _BYTES_PER_VOXEL * budget.channels * math.prod(self.patch))
            / 1e9
        )

    def fits(self, budget: Budget) -> bool:
        return self.gigamacs(budget) <= budget.gigamacs and self.gigabytes(budget) <= budget.gigabytes


def fitted(wanted: Wanted, budget: Budget) -> Network:
    """Fit the budget: try a smaller network, then the largest pixels that the masks allow, then a smaller patch."""

    def network(size: tuple[int, int]) -> Network:
        spacing = np.maximum(wanted.finest, pixel)
        patch = np.maximum(np.round(box_mm / spacing / 8).astype(int) * 8, _LEAST_PATCH)
        shape = (1 if wanted.flat else int(patch[0]), *patch[1:].tolist())
        return Network(shape, tuple(spacing.tolist()), *size, _DOUBLING if roomy else _DEEPER)

    roomy = budget.gigamacs >= _ROOMY
    pixel, box_mm = 0.0, (wanted.whole_mm if roomy else wanted.box_mm).astype(float)
    # If the budget holds several of the cheapest networks, a wider network gains more than a larger patch.
    last = 0 if roomy else 2 if budget.gigamacs >= 10 else -1
    sizes = _SIZES[: last + 1 or None]
    if whole := next((own for own in map(network, sizes) if own.fits(budget)), None):
        return whole
    while not (found := network(sizes[-1])).fits(budget) and (left := np.greater(found.patch, _LEAST_PATCH)).any():
        coarsest = wanted.voxel_mm / _HALVED
        if pixel < coarsest and not (box_mm > wanted.box_mm)[left].any():
            pixel = min(1.03 * max(pixel, wanted.finest.min()), coarsest)
        else:
            spare = left & (box_mm > wanted.box_mm)
            box_mm[np.argmax(np.where(spare if spare.any() else left, box_mm, 0))] *= 0.95
    return found


def largest_voxel(plan: Plan) -> float:
    """Give the largest voxel at which the finest class survives resampling in most patients."""
    return min((own.usual(-0.5) for own in plan.of_classes("voxel").values()), default=0)


def spans_mm(plan: Plan, axes: Iterable[int], extent: np.ndarray) -> np.ndarray:
    """Give the length of the longest class along each axis."""
    by_axis = ([own.usual() for own in plan.of_classes(f"span {axis}").values()] for axis in axes)
    return np.array([max(spans, default=whole) for spans, whole in zip(by_axis, extent, strict=True)])


def context_mm(plan: Plan, axes: Iterable[int], extent: np.ndarray) -> np.ndarray:
    """Give the box that holds a structure with enough context. It is square within the slices, as it gets rotated."""
    spans = spans_mm(plan, axes, extent)
    spans[1:] = spans[1:].max()
    return np.minimum(1.1 * extent, np.maximum(_CONTEXT * spans, _LEAST_CONTEXT_MM))


def choose_network(plan: Plan, network: Network, field: float, pixel: float = 0, *, whole: bool = False) -> None:
    """Record the network's keys. `pixel` overrides the grid's pixel size, and `whole` trains on whole slices."""
    pixel, unit = pixel or max(network.spacing[1:]), "mm" if plan.task.kind == "volume" else "pixels"
    thinnest = min(plan.of_classes("thickness").items(), key=lambda each: each[1].mean, default=None)
    reason = f"Pixels of {pixel:.2g} mm." if unit == "mm" else f"The pictures are scaled to {1 / pixel:.0%}."
    reason += f" The thinnest class, {thinnest[0]}, is {thinnest[1].usual():.2g} {unit} thick." if thinnest else ""
    side = plan.choose("image_size", max(round(field / pixel), 32), reason)
    shrunk = min(1.0, side * pixel / field)  # below 1 where the user gave a smaller image_size
    patch = [network.patch[0], *(min(max(8 * round(each * shrunk / 8), 32), side) for each in network.patch[1:])]
    holds = "A close view of the whole structure" if plan.values["two_looks"] else "As much as the budget allows"
    plan.choose("patch_size", None if whole else patch, "Whole slices." if whole else f"{holds}.")
    plan.choose("first_stride", network.stride, "2 halves the image at once, where the budget needs that.")
    plan.choose("widths", network.widths, "The widest within the budget, down to a few pixels.")
