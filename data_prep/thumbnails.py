"""Small pictures of outlines over a scan."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage
from skimage.segmentation import find_boundaries

from data_prep.class_maps import areas_of
from data_prep.scan import Scan

Colour = tuple[int, int, int]
COLOURS: tuple[Colour, ...] = (
    *((255, 214, 0), (0, 229, 255), (118, 255, 3), (255, 64, 255)),
    *((255, 82, 82), (90, 130, 255), (255, 145, 0), (0, 170, 120)),
)
Outlines = Sequence[tuple[np.ndarray, Colour]]
_IN_A_STRIP = 4


def thumbnail(scan: Scan, outlines: Outlines, side: int, focus: np.ndarray | None = None) -> Image.Image:
    """Draw the axial slice on which `focus`, by default the first outline, is largest."""
    focus = outlines[0][0] if focus is None and outlines else focus
    return Image.fromarray(_drawn(scan, outlines, side, (_largest(scan, focus),)))


def _largest(scan: Scan, focus: np.ndarray | None) -> int:
    areas = np.zeros(1) if focus is None else areas_of(scan.as_viewed(focus))
    return int(areas.argmax()) if areas.any() else len(scan.as_viewed(scan.voxels)) // 2


def strip(scan: Scan, outlines: Outlines, side: int) -> Image.Image:
    """Draw a picture whole, or a volume's largest slice, a side view, and close-ups from first slice to last.

    The views stand in two columns, which fit a phone.
    """
    if scan.affine is None:
        return thumbnail(scan, outlines, side)
    shape = scan.as_viewed(scan.voxels).shape
    boxes = ndimage.find_objects(scan.as_viewed(outlines[0][0]).astype(np.uint8)) if outlines else []
    held, *in_plane = boxes[0] if boxes else [slice(0, length) for length in shape]
    reach = 0.8 * max(each.stop - each.start for each in in_plane)
    middles = [(each.start + each.stop) / 2 for each in in_plane]
    around = [slice(max(0, round(middle - reach)), round(middle + reach)) for middle in middles]
    across = (slice(None, None, -1), around[0], min(round(middles[1]), shape[2] - 1))  # the head at the top
    height = scan.viewed_spacing()[0] / scan.viewed_spacing()[1]
    largest = _largest(scan, outlines[0][0] if outlines else None)
    views = [(f"slice {largest + 1} of {shape[0]}", _drawn(scan, outlines, side, (largest,)))]
    views.append(("from the side", _drawn(scan, outlines, side, across, height)))
    for index in np.unique(np.linspace(held.start, held.stop - 1, _IN_A_STRIP).round().astype(int)):
        views.append((f"slice {index + 1}", _drawn(scan, outlines, side, (index, *around))))
    sheet = Image.new("RGB", (2 * side + 2, (1 + _IN_A_STRIP // 2) * (side + 2) - 2))
    pen = ImageDraw.Draw(sheet)
    for place, (name, view) in enumerate(views):
        left, top = place % 2 * (side + 2), place // 2 * (side + 2)
        sheet.paste(Image.fromarray(view), (left, top))
        pen.text((left + 3, top + 2), name, font_size=12, stroke_width=2, stroke_fill="black")
    return sheet


def _drawn(scan: Scan, outlines: Outlines, side: int, part: tuple[int | slice, ...], height: float = 1) -> np.ndarray:
    """Draw the outlines over one `part` of the scan. `height` is a pixel's height divided by its width."""
    plane = scan.as_viewed(scan.voxels)[part]
    if scan.affine is not None:
        low, high = np.percentile(plane, (1, 99))
        plane = (np.clip((plane - low) / max(high - low, 1e-6), 0, 1) * 255).astype(np.uint8)
    rows, columns = plane.shape[0] * height, plane.shape[1]
    size = (max(1, round(side * columns / max(rows, columns))), max(1, round(side * rows / max(rows, columns))))
    picture = np.array(Image.fromarray(plane).resize(size, Image.Resampling.BILINEAR, reducing_gap=1.5).convert("RGB"))
    for region, colour in outlines:
        small = Image.fromarray(scan.as_viewed(region)[part]).resize(size, Image.Resampling.NEAREST)
        picture[find_boundaries(np.asarray(small).astype(np.uint8) > 0, mode="inner")] = colour
    return picture
