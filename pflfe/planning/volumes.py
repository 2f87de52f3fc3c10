"""The plan for a task on volumes."""

import math

import numpy as np

from data_prep.limits import scans_at_once
from data_prep.scan import PLANES
from pflfe.planning.anatomy import choose_flips, choose_parts, choose_plausible, one_sided
from pflfe.planning.figures import Plan
from pflfe.planning.network import Budget, Network, fitted

# For each plane, the fingerprint's axes that run through, down and across its slices.
AXES = {"axial": (0, 1, 2), "coronal": (1, 0, 2), "sagittal": (2, 0, 1)}
_THICK = 1.5  # times a pixel, from which slices show the plane of acquisition
_FEWEST_SLICES = 3  # through a structure, for a 3D network to gain from them
_SMALL = 0.4  # of the field
_MARGIN, _DEPTH = 1.6, 1.2  # of a close view, over the structure's width and length
_CONTEXT, _LEAST_CONTEXT_MM = 2.5, 96
_PIXELS_ACROSS = 12  # the smallest structure
_WIDEST_GRID, _NARROWEST_WINDOW_HU = 512, 100
_LIBRARIES_GB, _BYTES_PER_VOXEL = 1.0, 36  # of each channel and class, while a scan is preprocessed


def plan_volumes(plan: Plan, gigamacs: float, gigabytes: float) -> None:
    axes = AXES[_choose_plane(plan)]
    spacing, extent = (
        np.array([plan.figures[f"{name} {axis}"].usual() for axis in axes]) for name in ("spacing", "extent")
    )
    widest = np.array([plan.figures[f"extent {axis}"].usual(1.5) for axis in axes])
    largest, smallest = _spans(plan, axes, extent)
    choose_flips(plan, {"horizontal": 2} if axes[2] == 2 else {})
    single = choose_parts(plan)
    choose_plausible(plan)

    flat = extent[0] < 8 * spacing[0] or largest[0] < _FEWEST_SLICES * spacing[0]
    through = f"The structures span {largest[0] / spacing[0]:.0f} of {extent[0] / spacing[0]:.0f} slices."
    flat = plan.choose("spatial_dims", 2 if flat else 3, through) == 2
    width = float(largest[1:].max())
    share = f"The structures are {width:.0f} mm wide, in a field of {extent[1:].max():.0f} mm"
    # A close view may not show on which side of the body it lies.
    sided = len({*one_sided(plan, 2)} & plan.of_classes("size", outermost=True).keys()) > 1
    small = single and not flat and not sided and width < _SMALL * extent[1:].max()
    twice = plan.choose(
        "two_looks",
        bool(small),
        share + (", and each is one piece." if small else ", and keep to their sides." if sided else "."),
    )
    batch = plan.choose("batch_size", 8 if flat else 3 if twice else 2, "Slices." if flat else "Patches.")

    channels, voxels = len(plan.task.classes) + len(plan.task.spellings()), float((widest / spacing).prod())
    scan_gb = _BYTES_PER_VOXEL * channels * voxels * scans_at_once(voxels) / 1e9
    budget = Budget(gigamacs, max(gigabytes - _LIBRARIES_GB, 0.5) / 2, batch, channels)
    field = math.ceil(widest[1:].max())
    if twice:
        box, coarsest = np.array([_DEPTH * largest[0], _MARGIN * width, _MARGIN * width]), math.inf
    else:
        box = np.full(3, field) if flat else np.minimum(extent * 1.1, np.maximum(_CONTEXT * largest, _LEAST_CONTEXT_MM))
        if sided and not flat:
            box[axes.index(2)] = 1.1 * extent[axes.index(2)]
        coarsest = math.inf if flat else max(smallest / _PIXELS_ACROSS, field / _WIDEST_GRID)
    finest = np.maximum(spacing, (0, *[0 if twice else field / _WIDEST_GRID] * 2))
    network = fitted(box, finest, coarsest, budget, flat=flat)
    _choose_grid(plan, network, field, spacing, width)
    _choose_greys(plan, width if twice else 0)
    plan.memory_gb = _LIBRARIES_GB + network.gigabytes(budget) + scan_gb
    ranges = (plan.figures[f"{name} {axis}"] for name in ("spacing", "extent") for axis in range(3))
    usual = [float(f"{figure.usual(way, 0.2):.2g}") for figure in ranges for way in (-3, 3)]
    plan.choose("usual_scans", usual, "Spacings and extents, in mm, outside which a later hospital is warned.")


def _choose_plane(plan: Plan) -> str:
    spacing = [plan.figures[f"spacing {axis}"].usual() for axis in range(3)]
    if plan.task.series.plane:
        return plan.choose("plane", plan.task.series.plane, "The task names it.")
    if max(spacing) < _THICK * sorted(spacing)[1]:
        return plan.choose("plane", "axial", "The voxels are nearly cubes.")
    return plan.choose("plane", PLANES[2 - int(np.argmax(spacing))], f"Its slices lie {max(spacing):.2g} mm apart.")


def _spans(plan: Plan, axes: tuple[int, ...], extent: np.ndarray) -> tuple[np.ndarray, float]:
    """Of the largest class along each axis, and the width of the smallest."""
    by_axis = [
        [own.usual() for own in plan.of_classes(f"span {axis}").values()] or [whole]
        for axis, whole in zip(axes, extent, strict=True)
    ]
    return np.max(by_axis, 1), float(np.max(by_axis[1:], 0).min())


def _choose_grid(plan: Plan, network: Network, field: int, acquired: np.ndarray, width: float) -> None:
    twice, flat = plan.values["two_looks"], plan.values["spatial_dims"] == 2
    field = plan.choose("field_mm", field, "It holds nearly every scan's slices. Wider ones are shrunk to fit.")
    # A close view is cut from the grid, and then moved and turned.
    pixel = max(network.spacing[1] / 1.5, acquired[1:].max()) if twice else network.spacing[1]
    side = network.patch[1] if flat else min(max(round(field / pixel), 32), _WIDEST_GRID)
    reason = f"Pixels of {field / side:.2g} mm, from scans of {acquired[1]:.2g} mm."
    side = plan.choose("image_size", side, reason)
    apart = float(f"{network.spacing[0]:.2g}") if not flat else None
    plan.choose(
        "slice_mm", apart, "Slices stay as they are." if flat else f"The scans' lie {acquired[0]:.2g} mm apart."
    )
    shrunk = min(1.0, side * pixel / field)  # by a given image_size
    patch = [network.patch[0], *(min(max(8 * round(each * shrunk / 8), 32), side) for each in network.patch[1:])]
    holds = "A close view of the whole structure" if twice else "As much of the scan as the budget allows"
    plan.choose("patch_size", None if flat else patch, "Whole slices." if flat else f"{holds}.")
    plan.choose("search_mm", round(min(field, 3.3 * width)), "What the first of two looks takes in at once.")
    plan.choose("first_stride", network.stride, "2 halves the image at once, where the budget needs that.")
    plan.choose("widths", network.widths, "The widest within the budget, down to a few pixels.")
    plan.choose("flat_levels", 0 if flat else network.flat_levels, "Until a pixel is as wide as a slice is thick.")


def _choose_greys(plan: Plan, small_mm: float) -> None:
    modality, figures = plan.task.series.modality, plan.figures
    is_ct = (modality == "CT" or (not modality and figures["air"].mean > 0.5)) and not plan.task.channels[1:]
    window, reason = None, "The greys have no unit, so each scan is standardised."
    if is_ct:
        low, high = -1000.0, 1000.0
        if "grey low" in figures:
            low, high = (
                figures[name].mean + way * figures[name].deviation for name, way in (("grey low", -1), ("grey high", 1))
            )
        reach = max(high - low, _NARROWEST_WINDOW_HU) * 0.6
        window = [int(round((low + high) / 2 + way * reach, -1)) for way in (-1, 1)]
        reason = "CT: it holds the structures' Hounsfield units, and those around them."
    window = plan.choose("window_hu", window, reason)
    coil = not window and modality in (None, "MR")
    plan.choose("coil_shading", coil, "MR: training shades the images as coils do." if coil else "There is no coil.")
    sigma = round(0.4 * small_mm) if coil and small_mm else None
    reason = "Shading is divided out over this length." if sigma else "Only for a small organ in a wide MR scan."
    plan.choose("shading_mm", sigma, reason)
