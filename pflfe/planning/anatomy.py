"""Choose flips, rotations and post-processing from the structures' positions, parts and sizes in the masks."""

import math

from pflfe.planning.figures import Plan

_ONE_SIDED = {"side": 0.15, "slant": 0.1}  # a mean beyond this and its own deviation shows real asymmetry
_NEARLY_ALWAYS = 0.95
_ALIKE_IN_SIZE = 0.8  # the standard deviation of log size: organs stay under it, and lesions do not
_LESIONS_DIFFER = 0.5  # lesions exceed this deviation of log size, and a pair of organs in one class does not
_COMPACT = 0.12  # thickness divided by span: vessels, walls and bones stay under it
_LEAST_TURN = 15
_PLAUSIBLE, _LEAST_DEVIATION = 4.5, 0.3


def one_sided(plan: Plan, axis: int) -> list[str]:
    """List the classes that are asymmetric along an axis, or unmeasured, so that a flip could change their label."""
    names = [f"side {axis}", *(f"slant {min(axis, other)}{max(axis, other)}" for other in range(3) if other != axis)]
    unmeasured = set(plan.task.class_names) - plan.of_classes(names[0]).keys()
    found = {
        name
        for kind in names
        for name, figure in plan.of_classes(kind).items()
        if abs(figure.mean) > max(_ONE_SIDED[kind.split()[0]], figure.deviation)
    }
    return [name for name in plan.task.class_names if name in found | unmeasured]


def choose_flips(plan: Plan, axes: dict[str, int]) -> None:
    """Choose the flips that change no label. `axes` maps each direction that could be flipped to its axis."""
    barred = {direction: one_sided(plan, axis) for direction, axis in axes.items()}
    safe = [direction for direction, names in barred.items() if not names]
    said = [
        f"A {direction} mirror " + (f"could change the label of {', '.join(names)}." if names else "changes no label.")
        for direction, names in barred.items()
    ]
    flips = "both" if len(safe) == 2 else "horizontal" if "horizontal" in safe else "none"
    flips = plan.choose("flips", flips, " ".join(said) or "Left and right lie across the slices.")
    plan.choose("mirror", "none" if flips == "none" else "horizontal", "Inference mirrors once, if training does.")


def choose_turns(plan: Plan, in_plane: tuple[int, ...]) -> None:
    if plan.values["flips"] == "both":
        plan.choose("turn_degrees", 180, "No direction is special.")
        return
    # A bearing is the unit vector from the other classes to the first. The shorter its mean, the more it varies.
    bearings = [plan.figures[f"bearing {axis}"] for axis in in_plane if f"bearing {axis}" in plan.figures]
    steady, whole = sum(each.mean**2 for each in bearings), sum(each.mean**2 + each.deviation**2 for each in bearings)
    spread = math.degrees(math.sqrt(-math.log(max(steady / whole, 1e-9)))) if whole > 0.5 else 0
    reason = f"The classes' arrangement turns by {spread:.0f} degrees between patients."
    turn = min(_LEAST_TURN + 5 * round(2 * spread / 5), 180)
    plan.choose("turn_degrees", turn, reason if turn > _LEAST_TURN else "Patients lie much alike.")


def choose_lesions(plan: Plan) -> list[int]:
    """Treat as lesions the compact classes that may be absent, or that vary in size more than organs do."""
    spans, names = [plan.of_classes(f"span {axis}") for axis in range(3)], []
    sizes, thicknesses, whole = plan.of_classes("size"), plan.of_classes("thickness"), organs(plan)
    for name, presence in plan.of_classes("presence").items():
        compact = name not in thicknesses or all(
            thicknesses[name].usual() >= _COMPACT * each[name].usual() for each in spans
        )
        varies = name in sizes and name not in whole and sizes[name].deviation > _LESIONS_DIFFER
        names += [name] if compact and (varies or presence.mean < _NEARLY_ALWAYS) else []
    reason = (
        f"{', '.join(names)}: may be absent, or in several parts of any size." if names else "No class is like one."
    )
    return plan.choose("lesions", [plan.task.label_of(name) for name in names], reason)


def organs(plan: Plan) -> list[str]:
    """List the classes that are present and in one piece in nearly every patient, and of much the same size."""
    sizes = plan.of_classes("size")
    absent = {name for name, own in plan.of_classes("presence").items() if own.mean < _NEARLY_ALWAYS}
    pieces = [(name, own) for name, own in plan.of_classes("one piece").items() if name not in absent]
    return [name for name, own in pieces if own.mean >= _NEARLY_ALWAYS and sizes[name].deviation <= _ALIKE_IN_SIZE]


def choose_parts(plan: Plan) -> bool:
    """Choose the classes that keep only their largest component, and tell whether all outermost classes do."""
    task, counted = plan.task, plan.given.get("lesions") or ()
    whole = [name for name in organs(plan) if task.label_of(name) not in counted]
    # Inner classes are left out: they may wrap round each other, and a dropped component would leave a hole.
    whole = [each.name for each in task.classes if each.name in whole and not each.inside]
    reason = f"{', '.join(whole)}: one piece in nearly every mask, and of a steady size."
    labels = [task.label_of(name) for name in whole]
    kept = plan.choose("keep_largest", labels, reason if whole else "Masks have several parts, or differ much in size.")
    return all(task.label_of(each.name) in (kept or ()) for each in task.classes if not each.inside)


def choose_plausible(plan: Plan) -> None:
    sizes, bounds = plan.of_classes("size"), []
    for name in plan.task.class_names:
        reach = [sizes[name].usual(way * _PLAUSIBLE, _LEAST_DEVIATION) if name in sizes else 0 for way in (-1, 1)]
        bounds += [float(f"{each:.2g}") for each in reach]
    plan.choose("plausible_ml", bounds, "The least and most of each class, far beyond the masks' volumes.")
