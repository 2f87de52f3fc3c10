"""Where a scan ends. Blank slices and margins, as padding leaves them, are no part of it."""

import numpy as np
from scipy import ndimage

from data_prep.class_maps import areas_of, box_of
from data_prep.scan import VIEW_AXES, Scan, reorientation
from data_prep.task import Task

END, SIDE = "end", "side"
RIM, MARGIN, DEEP_IN_MARGIN = "rim", "blank margin", "blank margin, widely"  # the sides of a scan
_WITHIN_SLICES = np.pad(np.ones((1, 3, 3), bool), [(1, 1), (0, 0), (0, 0)])
_NEAR_MM = 3.0  # a network stops a little short of a blank margin
_NEAR_PIXELS = 2
_WIDELY = 0.2  # of its surroundings. An organ under the skin of a masked body has less, and one cut in half more
_ALL_AROUND = 0.9  # a flat area that borders this share of a structure is its background, and no margin
# Of the largest slice's area, in an end slice. In 50 whole prostates it is at most 0.45, and rarely above 0.3.
CUT, _PERHAPS_CUT = 0.45, 0.3
_WIDEST = 0.6
# The same in the slice before it. A network that sees nothing beyond the end slice may outline little there.
_PERHAPS_CUT_NEXT = 0.5


class Edges:
    """The edges of one scan. Regions lie on the scan's own grid."""

    def __init__(self, scan: Scan, task: Task) -> None:
        self._scan, self._plane = scan, task.series.plane or scan.plane or "axial"
        self._slices = self._viewed(scan.voxels if scan.affine is not None else scan.voxels.max(2))
        lowest, highest = self._slices.min((1, 2)), self._slices.max((1, 2))
        self._blank = (lowest == highest) & (lowest < highest).any()
        self._fills = {0, lowest.min()} if (lowest < highest).any() else set()

    def end_share(self, region: np.ndarray) -> float:
        """Give the region's larger area in an end slice, as a share of its area in its largest slice."""
        return max((shares[0] for shares in self._from_each_end(region).values()), default=0.0)

    def reached_by(self, region: np.ndarray) -> dict[str, str]:
        """Name each end at which the scan may cut the region off, and any side that it touches, with END or SIDE.

        They have names of their own, as it can be usual for a structure to reach one of them and not the others.
        """
        reached: dict[str, str] = {}
        for name, (last, before) in self._from_each_end(region).items():
            if last > _PERHAPS_CUT or (last and before > _PERHAPS_CUT_NEXT):
                reached |= {name: END} | ({f"{name}, at its widest": END} if last > _WIDEST else {})
        return reached | dict.fromkeys(self._sides_touched(region), SIDE)

    def length_of(self, region: np.ndarray) -> float:
        """Measure the region's length across the slices, in mm."""
        return np.count_nonzero(self._viewed(region).any((1, 2))) * self._scan.viewed_spacing(self._plane)[0]

    def _from_each_end(self, region: np.ndarray) -> dict[str, list[float]]:
        """Give the region's area in each end slice and in the one before it, as shares of its largest area."""
        areas = areas_of(self._viewed(region))
        if self._scan.affine is None or not areas.any():
            return {}
        runs = ndimage.label(~self._blank)[0]
        own = runs == runs[np.where(self._blank, -1, areas).argmax()]
        return {
            name if own[index] else f"blank {name}": [*(areas[own][::step] / areas.max()).tolist(), 0][:2]
            for name, index, step in (("first end", 0, 1), ("last end", -1, -1))
        }

    def _sides_touched(self, region: np.ndarray) -> list[str]:
        """Say whether the region touches the rim of the slices, or a blank area that reaches in from the rim."""
        viewed = self._viewed(region)
        held = viewed.any((1, 2)) & ~self._blank
        viewed, slices = viewed[held], self._slices[held]
        if _rim(viewed).any():
            return [RIM]
        spacing = np.array(self._scan.viewed_spacing(self._plane)[1:])
        reach = np.full(2, _NEAR_PIXELS) if self._scan.affine is None else np.ceil(_NEAR_MM / spacing).astype(int)
        sides = zip(box_of(viewed), (0, *reach), strict=True)
        box = tuple(slice(max(side.start - by, 0), side.stop + by) for side, by in sides)
        for fill in (fill for fill in self._fills if (_rim(slices) == fill).any()):
            near = ndimage.maximum_filter(viewed[box], (1, *(2 * reach + 1))) & ~viewed[box]
            if 0 < np.count_nonzero(slices[box][near] == fill) < _ALL_AROUND * np.count_nonzero(near):
                areas = ndimage.label(slices == fill, _WITHIN_SLICES)[0]
                if share := np.isin(areas[box][near], np.setdiff1d(_rim(areas), 0)).mean():
                    return [MARGIN, *[DEEP_IN_MARGIN] * bool(share > _WIDELY)]
        return []

    def _viewed(self, array: np.ndarray) -> np.ndarray:
        return self._scan.as_viewed(array, self._plane)


def scanned_part(scan: Scan) -> tuple[slice, ...]:
    """Give the index that crops away the blank slices at the scan's two ends."""
    part = [slice(0, length) for length in scan.shape]
    if scan.affine is not None:
        axis = int(reorientation(scan.affine, VIEW_AXES[scan.plane or "axial"])[:, 0].argmin())
        others = tuple({0, 1, 2} - {axis})
        if len(held := np.flatnonzero(scan.voxels.min(others) < scan.voxels.max(others))):
            part[axis] = slice(int(held[0]), int(held[-1]) + 1)
    return tuple(part)


def _rim(slices: np.ndarray) -> np.ndarray:
    return np.concatenate([slices[:, [0, -1]].ravel(), slices[:, :, [0, -1]].ravel()])
