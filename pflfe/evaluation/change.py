"""A new model beside the one that it started from, on the same test cases."""

from typing import Any

from pflfe.console import print_table
from pflfe.evaluation.bootstrap import estimate
from pflfe.evaluation.measures import cases_of, measures_for

Scores = dict[str, Any]
_LEAST_SHOWN = 0.0005  # of Dice, at three decimals


def change(before: Scores, after: Scores) -> Scores:
    """The paired difference in Dice, of one site's scores."""
    differences: dict[str, list[float]] = {}
    for old, new in zip(before["cases"], after["cases"], strict=True):
        differences.setdefault(new["group"], []).append(new["dice"] - old["dice"])
    difference = estimate({"": differences})
    return {"difference": difference, "worse": difference["mean"] <= -_LEAST_SHOWN}


def print_change(metrics: Scores) -> None:
    if not (sites := {name: site for name, site in metrics["sites"].items() if "before" in site}):
        return
    measures = measures_for(cases_of(metrics))
    rows = [["before -> now", *(each.title for each in measures), "Dice, now less before"]]
    for name, site in sites.items():
        means = [
            [each.number(side["measures"][each.key]["mean"]) for side in (site["before"], site)] for each in measures
        ]
        difference = site["before"]["difference"]
        bounds = " ({:+.3f} to {:+.3f})".format(*difference["interval"]) if difference["interval"] else ""
        rows.append([name, *map(" -> ".join, means), f"{difference['mean']:+.3f}{bounds}"])
    print_table(rows)
    for name, site in sites.items():
        if site["before"]["worse"]:
            bounds = site["before"]["difference"]["interval"]
            advice = "Keep the old one." if bounds and bounds[1] < 0 else "On so few cases that may be chance."
            new, old = site["dice"], site["before"]["dice"]
            print(f"At {name} the new model is WORSE: Dice {new:.3f} against {old:.3f}. {advice}")
