"""Small pictures of outlines over a scan."""

from collections.abc import Sequence

import numpy as np
from PIL import Image
from skimage.segmentation import find_boundaries

from data_prep.scan import Scan

Colour = tuple[int, int, int]
COLOURS: tuple[Colour, ...] = ((255, 214, 0), (0, 229, 255), (118, 255, 3), (255, 64, 255))


def thumbnail(
    scan: Scan, outlines: Sequence[tuple[np.ndarray, Colour]], side: int, focus: np.ndarray | None = None
) -> Image.Image:
    """The axial slice on which `focus`, by default the first region, is largest."""
    slices = scan.as_viewed(scan.voxels)
    focus = outlines[0][0] if focus is None and outlines else focus
    areas = np.zeros(1) if focus is None else np.count_nonzero(scan.as_viewed(focus), axis=(1, 2))
    index = int(areas.argmax()) if areas.any() else len(slices) // 2
    plane = slices[index]
    if scan.affine is not None:
        low, high = np.percentile(plane, (1, 99))
        plane = (np.clip((plane - low) / max(high - low, 1e-6), 0, 1) * 255).astype(np.uint8)
    rows, columns = plane.shape[:2]
    width, height = (max(1, round(side * length / max(rows, columns))) for length in (columns, rows))
    picture = np.array(Image.fromarray(plane).resize((width, height), Image.Resampling.BOX).convert("RGB"))
    for region, colour in outlines:
        small = Image.fromarray(scan.as_viewed(region)[index]).resize((width, height), Image.Resampling.NEAREST)
        picture[find_boundaries(np.asarray(small).astype(np.uint8) > 0, mode="inner")] = colour
    return Image.fromarray(picture)
