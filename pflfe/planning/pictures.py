"""The plan for a task on pictures. Its network is pretrained, and so is not sized to the data."""

from pflfe.planning.anatomy import choose_flips, choose_parts
from pflfe.planning.figures import Plan

_SMALL = 0.5  # of the picture's side
_MEMORY_GB = 2.0


def plan_pictures(plan: Plan) -> None:
    choose_flips(plan, {"horizontal": 2, "vertical": 1})
    single = choose_parts(plan)
    spans = [own.usual(-1) for axis in (1, 2) for own in plan.of_classes(f"span {axis}", outermost=True).values()]
    side = max(plan.figures[f"extent {axis}"].usual() for axis in (1, 2))
    share = max(spans, default=side) / side
    reason = f"The smaller structures take {share:.0%} of a picture's side." if single else "There may be several."
    plan.choose("two_looks", single and share < _SMALL, reason)
    plan.memory_gb = _MEMORY_GB
