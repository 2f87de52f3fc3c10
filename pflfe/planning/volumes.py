"""Plan a task on volumes: its plane, grid, augmentation, network and length of training."""

import math

import numpy as np

from data_prep.scan import PLANES
from pflfe.memory import scan_gigabytes
from pflfe.planning.anatomy import choose_flips, choose_lesions, choose_parts, choose_plausible, choose_turns, one_sided
from pflfe.planning.budget import LIBRARIES_GB, Machines, choose_steps
from pflfe.planning.figures import Plan
from pflfe.planning.greys import choose_greys
from pflfe.planning.network import Budget, Network, Wanted, choose_network, context_mm, fitted, largest_voxel, spans_mm

# For each plane, the fingerprint's axes that run through, down and across its slices.
AXES = {"axial": (0, 1, 2), "coronal": (1, 0, 2), "sagittal": (2, 0, 1)}
_SOME = 0.15  # a plane counts if at least this share of the scans was acquired in it
_SPACINGS_DIFFER = 0.5  # above this standard deviation of log spacing, the finer scans set the grid
_FEWEST_SLICES = 3  # a structure must span so many slices for a 3D network to gain from them
_SMALL = 0.4  # a structure is small if it spans less than this share of the field of view
_MOST_SEARCHED = 4  # the most classes for two looks, as the search keeps every class's map for each candidate
_MARGIN, _DEPTH = 1.6, 1.2  # a close view's width and depth, as multiples of the structure's
_WORTH_CUTTING, _LOST = 0.1, 0.01  # cropping must remove this share of a scan, and lose at most this of a class
_WIDEST_GRID = 2048


def plan_volumes(plan: Plan, machines: Machines) -> None:
    axes = AXES[_choose_plane(plan)]

    def usual(name: str, deviations: float = 0) -> np.ndarray:
        return np.array([plan.figures[f"{name} {axis}"].usual(deviations) for axis in axes])

    kept = "body" if _choose_crop(plan, float((usual("body") / usual("extent")).prod())) else "extent"
    differ = np.array([plan.figures[f"spacing {axis}"].deviation > _SPACINGS_DIFFER for axis in axes])
    spacing, extent = np.where(differ, usual("spacing", -1), usual("spacing")), usual(kept)
    field = plan.choose("field_mm", math.ceil(usual(kept, 1.5)[1:].max()), "It holds nearly every scan's slices.")
    spacing[1:] = max(spacing[1:].min(), field / _WIDEST_GRID)
    choose_flips(plan, {"horizontal": 2} if axes[2] == 2 else {})
    choose_turns(plan, axes[1:])
    single = choose_parts(plan)
    lesions = choose_lesions(plan)
    plan.choose("pasted", lesions, "Lesions may lie anywhere." if lesions else "Organs have their places.")
    choose_plausible(plan)
    channels, classes = choose_greys(plan), len(plan.task.classes)

    spans = spans_mm(plan, axes, extent)
    flat = extent[0] < 8 * spacing[0] or spans[0] < _FEWEST_SLICES * spacing[0]
    through = f"The structures span {spans[0] / spacing[0]:.0f} of {extent[0] / spacing[0]:.0f} slices."
    flat = plan.choose("spatial_dims", 2 if flat else 3, through) == 2
    may = single and not flat and classes <= _MOST_SEARCHED
    twice = _choose_looks(plan, float(spans[1:].max()), float(extent[1:].max()), may=may)
    batch = plan.choose("batch_size", 8 if flat else 3 if twice else 2, "Slices." if flat else "Patches.")
    budget = Budget(plan.values["step_gigamacs"], machines.step_gb, batch, channels + classes)
    if twice:
        box = np.array([_DEPTH * spans[0], *[_MARGIN * spans[1:].max()] * 2])
        wanted = Wanted(box, box, spacing, math.inf, flat)
    elif whole := plan.given.get("patch_size", True) is None:
        wanted = Wanted(np.full(3, field), np.full(3, field), spacing, math.inf, flat)
    else:
        wanted = Wanted(context_mm(plan, axes, extent), 1.1 * extent, spacing, largest_voxel(plan), flat)
    network = fitted(wanted, budget)
    # A close view is resampled from the grid with shifts and rotations, so the grid is finer than the view.
    pixel = max(network.spacing[1] / 1.5, spacing[1]) if twice else 0
    choose_network(plan, network, field, pixel, whole=flat and (twice or whole))
    _choose_slices(plan, network, float(spacing[0]), differ[0])
    choose_steps(plan, machines, network.patches_in(extent))

    apart = np.array([plan.values["slice_mm"] or spacing[0], *[field / plan.values["image_size"]] * 2])
    voxels = (usual("extent", 1.5) / usual("spacing")).prod(), (usual(kept, 1.5) / apart).prod()
    scans = scan_gigabytes(*voxels, len(plan.task.spellings()), channels, classes)
    plan.memory_gb = LIBRARIES_GB + network.gigabytes(budget) + float(scans)
    ranges = (plan.figures[f"{name} {axis}"] for name in ("spacing", "extent") for axis in range(3))
    bounds = [float(f"{figure.usual(way, 0.2):.2g}") for figure in ranges for way in (-3, 3)]
    plan.choose("usual_scans", bounds, "Ranges of three spacings and three extents, in mm, for later hospitals.")


def _choose_plane(plan: Plan) -> str:
    if plan.task.series.plane:
        return plan.choose("plane", plan.task.series.plane, "The task names it.")
    shares = {plane: share for plane in reversed(PLANES) if (share := plan.mean(f"acquired {plane}")) >= _SOME}
    if not shares:
        return plan.choose("plane", "axial", "The slices are hardly thicker than the pixels are wide.")
    reason = " and ".join(f"{share:.0%} of the scans are {plane}" for plane, share in shares.items())
    reason += ". All are brought to one grid." if sum(shares.values()) < 1 - _SOME or len(shares) > 1 else "."
    return plan.choose("plane", max(shares, key=shares.__getitem__), reason)


def _choose_crop(plan: Plan, body: float) -> bool:
    if lost := [name for name, own in plan.of_classes("outside the body").items() if own.mean > _LOST]:
        return plan.choose("crop_to_body", False, f"It would cut off some of {', '.join(lost)}.")
    return plan.choose("crop_to_body", body < 1 - _WORTH_CUTTING, f"The body takes {body:.0%} of a scan.")


def _choose_looks(plan: Plan, width: float, field: float, *, may: bool) -> bool:
    # A close view may not show on which side of the body it lies.
    sided = len({*one_sided(plan, 2)} & plan.of_classes("size", outermost=True).keys()) > 1
    small = may and not sided and width < _SMALL * field
    reason = f"The structures are {width:.0f} mm wide, in a field of {field:.0f} mm"
    reason += ", and each is one piece." if small else ", and keep to their sides." if sided else "."
    plan.choose("search_mm", round(min(plan.values["field_mm"], 3.3 * width)), "With two looks, the first one's view.")
    return plan.choose("two_looks", bool(small), reason)


def _choose_slices(plan: Plan, network: Network, acquired: float, differ: bool) -> None:
    flat = plan.values["spatial_dims"] == 2
    own = f"The {'finer ' if differ else ''}scans' lie {acquired:.2g} mm apart."
    reason = "Slices stay as they are." if flat else own
    plan.choose("slice_mm", None if flat else float(f"{network.spacing[0]:.2g}"), reason)
    plan.choose("flat_levels", 0 if flat else network.flat_levels, "Until a pixel is as wide as a slice is thick.")
