"""Measure the figures of one case from which a plan is made.

The axes are those of the axial view: feet to head, front to back, and right to left. A picture has the last two.
Lengths and sizes are stored as logarithms, because patients differ by factors.
"""

import math
from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from data_prep.scan import PLANES, Scan
from data_prep.sites.datalist import PreparedCase
from data_prep.task import Task
from pflfe.planning.detail import coarsest_voxel, thickness
from transforms.body import AIR_HU, body_box

Figures = Iterator[tuple[str, float]]
Box = tuple[slice, ...]
_ONE_PIECE = 0.95  # a class counts as one piece if its largest component holds this share of it
_RIM_MM = 10
_MOST_POINTS = 200_000


def plan_figures(case: PreparedCase, task: Task) -> Figures:
    scan, labels = case.read()
    channels = [scan.as_viewed(each) for each in (scan.voxels, *scan.other_channels)]
    spacing, shape = np.array(scan.viewed_spacing()), np.array(channels[0].shape[:3])
    body = _around(np.zeros(3, int), shape) if scan.affine is None else body_box(channels)
    for axis in range(3):
        yield f"spacing {axis}", math.log(spacing[axis])
        yield f"extent {axis}", math.log(spacing[axis] * shape[axis])
        yield f"body {axis}", math.log(spacing[axis] * (body[axis].stop - body[axis].start))
    yield "longer side", math.log((spacing * shape)[1:].max())
    yield from ((f"acquired {plane}", float(scan.plane == plane)) for plane in PLANES)
    with_air = [np.mean(each[:, ::4, ::4] < AIR_HU / 2) > 0.02 for each in channels]
    yield from ((f"air {number}", float(air)) for number, air in enumerate(with_air, 1))
    if labels is not None:
        kinds = zip(channels, modalities(task), with_air, strict=True)
        ct = [each for each, modality, air in kinds if modality == "CT" or (air and not modality)]
        yield from _of_the_mask(case, task, scan, np.ascontiguousarray(scan.as_viewed(labels)), body, ct)


def modalities(task: Task) -> list[str | None]:
    """Give each channel's modality, where the task names it."""
    return [task.series.modality, *(each.series.modality if each.series else None for each in task.channels[1:])]


def _of_the_mask(
    case: PreparedCase, task: Task, scan: Scan, labels: np.ndarray, body: Box, ct: list[np.ndarray]
) -> Figures:
    """Measure each class within its own bounding box, so that many classes take no more memory than one."""
    spacing, boxes = np.array(scan.viewed_spacing()), ndimage.find_objects(labels, len(task.classes))
    rim, centres = np.ceil(_RIM_MM / spacing).astype(int), []
    for target, members in zip(task.classes, task.regions(np.arange(len(task.classes) + 1)), strict=True):
        if not case.drew(target.name):
            continue
        ends = np.array([[(side.start, side.stop) for side in box] for box in _of_members(boxes, members)])
        yield f"presence of {target.name}", float(len(ends) > 0)
        if not len(ends):
            continue
        corner = np.maximum(ends[..., 0].min(0) - rim, 0)
        near = _around(corner, ends[..., 1].max(0) + rim)
        region = members[labels[near]]
        points = np.argwhere(region)[:: 1 + np.count_nonzero(region) // _MOST_POINTS] + corner
        centres += [] if target.inside else [points.mean(0) * spacing]
        size = np.count_nonzero(region) * (100 / labels.size if scan.affine is None else scan.voxel_ml)
        lengths = {"size": size, "thickness": thickness(region, spacing), "voxel": coarsest_voxel(region, spacing)}
        if scan.affine is None:
            lengths["share"] = lengths["thickness"] / max(labels.shape)
        figures = [*_parts(region, spacing), *_pose(points, labels.shape), *_greys([c[near] for c in ct], region, rim)]
        outside = np.any((points < [side.start for side in body]) | (points >= [side.stop for side in body]), 1)
        figures += [("outside the body", float(outside.mean()))]
        figures += [(kind, math.log(value)) for kind, value in lengths.items()]
        yield from ((f"{kind} of {target.name}", value) for kind, value in figures)
    if len(centres) > 1 and len(centres) == sum(not each.inside for each in task.classes):
        way = centres[0] - np.mean(centres[1:], 0)
        yield from ((f"bearing {axis}", float(way[axis] / (np.linalg.norm(way) or 1))) for axis in range(3))


def _of_members(boxes: list[Box | None], members: np.ndarray) -> list[Box]:
    return [box for box, member in zip(boxes, members[1:], strict=True) if member and box]


def _around(low: np.ndarray, high: np.ndarray) -> Box:
    return tuple(map(slice, low, high))


def _greys(ct: list[np.ndarray], region: np.ndarray, rim: np.ndarray) -> Figures:
    """Yield the range of HU that covers a class and the interquartile range of the tissue around it."""
    if ct:
        beside = ndimage.maximum_filter(region, 2 * rim + 1) & ~region
        ends = [np.percentile(_without_blanks(each[region]), (5, 95)) for each in ct]
        # Air stands out from tissue in any window.
        tissues = (each[beside & (each > min(AIR_HU / 2, np.min(ends)))] for each in ct)
        ends += [np.percentile(each, (25, 75)) for each in tissues if each.size]
        yield "grey low", float(max(np.min(ends), AIR_HU))
        yield "grey high", float(np.max(ends))


def _without_blanks(greys: np.ndarray) -> np.ndarray:
    """Drop padding from the values of a structure that is not mostly air, as a mask may run on into the padding."""
    return greys[greys > AIR_HU] if np.median(greys) > AIR_HU / 2 else greys


def _parts(region: np.ndarray, spacing: np.ndarray) -> Figures:
    parts = ndimage.label(region)[0]
    sizes = np.bincount(parts[region])
    yield "one piece", float(sizes.max() >= _ONE_PIECE * sizes.sum())
    for axis, side in enumerate(ndimage.find_objects(parts, int(sizes.argmax()))[-1]):
        yield f"span {axis}", math.log((side.stop - side.start) * spacing[axis])


def _pose(points: np.ndarray, shape: tuple[int, ...]) -> Figures:
    """Yield how far off centre and how slanted a structure is. A flip negates the `side` and `slant` of its axis."""
    spread = np.cov(points.T, bias=True) + np.eye(3) / 12  # a voxel has a width of its own
    deviations = np.sqrt(np.diag(spread))
    for axis in range(3):
        yield f"side {axis}", float(np.tanh((points[:, axis].mean() - (shape[axis] - 1) / 2) / (4 * deviations[axis])))
        for other in range(axis):
            yield f"slant {other}{axis}", float(spread[axis, other] / deviations[axis] / deviations[other])
