"""From a slice's mask to closed polygons."""

import numpy as np
from skimage import measure


def outlines(region: np.ndarray) -> list[np.ndarray]:
    """(row, column) corners, one polygon per part or hole. Each runs between pixel centres, so it refills exactly."""
    if not region.any():
        return []
    polygons = []
    for closed in measure.find_contours(np.pad(region, 1), 0.5):
        points = closed[:-1] - 1
        turns = (np.roll(points, -1, 0) - points != points - np.roll(points, 1, 0)).any(1)
        polygons.append(points[turns])
    return polygons
