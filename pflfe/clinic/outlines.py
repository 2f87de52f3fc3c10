"""From a slice's mask to closed polygons."""

import numpy as np
from skimage import measure

from data_prep.class_maps import box_of


def outlines(region: np.ndarray) -> list[np.ndarray]:
    """Trace each part or hole as (row, column) corners. They run between pixel centres, so they refill exactly."""
    return list(map(_corners, _rings(region)))


def keyholed(region: np.ndarray) -> list[np.ndarray]:
    """Trace a polygon for each part. A channel of no width leads to each hole, as DICOM PS3.3 C.8.8.6.3 asks."""
    rings = [list(map(tuple, ring)) for ring in _rings(region)]
    ring_of = {point: ring for ring in rings for point in ring}
    parts = []
    for ring in sorted(rings, key=min):  # from the top, so that what a channel meets is already whole
        row, column = top = min(ring)
        if row < 0 or not region[int(row), int(column)]:
            parts.append(ring)
            continue
        while (row := row - 1, column) not in ring_of:
            pass
        outer, start = ring_of[row, column], ring.index(top)
        at = outer.index((row, column)) + 1
        outer[at:at] = [*ring[start:], *ring[:start], top, (row, column)]
        ring_of |= dict.fromkeys(ring, outer)
    return [_corners(np.array(part)) for part in parts]


def _rings(region: np.ndarray) -> list[np.ndarray]:
    if not (near := region[box := box_of(region)]).size:
        return []
    corner = [side.start - 1 for side in box]
    return [closed[:-1] + corner for closed in measure.find_contours(np.pad(near, 1), 0.5)]


def _corners(points: np.ndarray) -> np.ndarray:
    return points[(np.roll(points, -1, 0) - points != points - np.roll(points, 1, 0)).any(1)]
