"""The figures of a site's training patients from which a plan is made. They obey the survey's rule on small numbers.

The axes are those of the axial view: feet to head, front to back, and right to left. A picture's are the last two.
Lengths and sizes are logarithms, as patients differ by factors.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from statistics import fmean, pstdev

import numpy as np
from scipy import ndimage

from data_prep.sites.datalist import PreparedCase, PreparedSite
from data_prep.task import Task

Fingerprint = dict[str, list[float]]  # by a figure's name: the number of patients, their mean and their deviation
Values = dict[str, dict[str, float]]  # by a figure's name, and then by patient
Measure = Callable[[PreparedCase], Iterable[tuple[str, float]]]
_ONE_PIECE = 0.95  # of a class, in its largest part
_AIR_HU, _RIM_MM = -500, 10
_MOST_POINTS = 200_000


def fingerprint(site: PreparedSite, task: Task, fewest: int) -> Fingerprint:
    """A figure that fewer than `fewest` patients stand behind is left out."""
    return summed_up(by_patient(site, planning_cases(site), partial(plan_figures, task=task)), fewest)


def planning_cases(site: PreparedSite) -> list[PreparedCase]:
    """Every fold is planned from fold 0, as the figures of two folds would show the patients between them."""
    return [*site.outlined("training"), *site.section("unlabelled")]


def by_patient(site: PreparedSite, cases: Sequence[PreparedCase], measure: Measure) -> Values:
    """A patient's value is the mean over their cases."""
    values: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for case, figures in zip(cases, site.stream(lambda case: dict(measure(case)), cases, "Measuring"), strict=True):
        for name, value in figures.items():
            values[name][case.group].append(value)
    return {name: {patient: fmean(each) for patient, each in own.items()} for name, own in values.items()}


def summed_up(values: Values, fewest: int) -> Fingerprint:
    return {
        name: [len(own), *(_rounded(name, each) for each in (fmean(own.values()), pstdev(own.values())))]
        for name, own in sorted(values.items())
        if len(own) >= fewest
    }


def _rounded(name: str, value: float) -> float:
    """To two digits. Those of a logarithm come after the point."""
    return float(f"{value:.2g}") if name.startswith("grey") else round(value, 2)


def plan_figures(case: PreparedCase, task: Task) -> Iterator[tuple[str, float]]:
    scan, labels = case.read()
    voxels, spacing = scan.as_viewed(scan.voxels), np.array(scan.viewed_spacing())
    for axis in range(3):
        yield f"spacing {axis}", math.log(spacing[axis])
        yield f"extent {axis}", math.log(spacing[axis] * voxels.shape[axis])
    yield "air", float(np.mean(voxels[:, ::4, ::4] < _AIR_HU) > 0.02)
    if labels is None or not labels.any():
        return
    (box,) = ndimage.find_objects(scan.as_viewed(labels > 0).astype(np.uint8))
    around = tuple(
        slice(max(own.start - rim, 0), own.stop + rim)
        for own, rim in zip(box, np.ceil(_RIM_MM / spacing).astype(int), strict=True)
    )
    near, corner = scan.as_viewed(labels)[around], np.array([side.start for side in around])
    yield from _greys(voxels[around], near > 0, spacing)
    for name, region in zip(task.class_names, task.regions(near), strict=True):
        if case.drew(name) and region.any():
            size = np.count_nonzero(region) * (scan.voxel_ml if scan.affine is not None else 100 / labels.size)
            middle = (np.array(voxels.shape[:3]) - 1) / 2 - corner
            yield from ((f"{figure} of {name}", value) for figure, value in _shape(region, spacing, middle))
            yield f"size of {name}", math.log(size)


def _greys(
    voxels: np.ndarray, region: np.ndarray, spacing: Sequence[float] | np.ndarray
) -> Iterator[tuple[str, float]]:
    """Within the structures, and the middle half of those around them, from which they must be told."""
    inside = voxels[region]
    rim = voxels[ndimage.maximum_filter(region, 2 * np.ceil(_RIM_MM / np.array(spacing)).astype(int) + 1) & ~region]
    (low, high), (darker, brighter) = (
        np.percentile(inside, (0.5, 99.5)),
        np.percentile(rim if rim.size else inside, (25, 75)),
    )
    yield "grey low", float(min(low, max(darker, 2 * _AIR_HU)))
    yield "grey high", float(max(high, brighter))


def _shape(region: np.ndarray, spacing: np.ndarray, middle: np.ndarray) -> Iterator[tuple[str, float]]:
    """`side` and `slant` are what a mirror along that axis negates."""
    parts = ndimage.label(region)[0]
    sizes = np.bincount(parts[region])
    yield "one piece", float(sizes.max() >= _ONE_PIECE * sizes.sum())
    largest = ndimage.find_objects(parts, int(sizes.argmax()))[-1]
    points = np.argwhere(region)[:: 1 + int(sizes.sum()) // _MOST_POINTS]
    spread = np.cov(points.T, bias=True) + np.eye(3) / 12  # a voxel has a width of its own
    deviations = np.sqrt(np.diag(spread))
    for axis in range(3):
        yield f"span {axis}", math.log((largest[axis].stop - largest[axis].start) * spacing[axis])
        yield f"side {axis}", float(np.tanh((points[:, axis].mean() - middle[axis]) / (4 * deviations[axis])))
        for other in range(axis):
            yield f"slant {other}{axis}", float(spread[axis, other] / deviations[axis] / deviations[other])
