"""A new model beside the one that it started from, on the same test cases."""

from statistics import fmean
from typing import Any

from scipy.stats import wilcoxon

from pflfe.console import print_table
from pflfe.evaluation.bootstrap import estimate
from pflfe.evaluation.measures import cases_of, measures_for

Scores = dict[str, Any]
_LEAST_SHOWN = 0.0005  # of Dice, at three decimals
_CHANCE, _FEWEST = 0.025, 6  # each of five patients scores lower by chance in 1 trial of 32


def change(before: Scores, after: Scores) -> Scores:
    """The paired difference in Dice, of one site's scores. `worse` is beyond chance, by the signed-rank test."""
    differences: dict[str, list[float]] = {}
    for old, new in zip(before["cases"], after["cases"], strict=True):
        differences.setdefault(new["group"], []).append(new["dice"] - old["dice"])
    difference, by_patient = estimate({"": differences}), list(map(fmean, differences.values()))
    if len(by_patient) < _FEWEST:
        return {"difference": difference | {"interval": None}, "worse": False}
    worse = difference["mean"] <= -_LEAST_SHOWN and wilcoxon(by_patient, alternative="less").pvalue < _CHANCE
    return {"difference": difference, "worse": bool(worse)}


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
        scores = f"Dice {site['dice']:.3f} against {site['before']['dice']:.3f}"
        if site["before"]["worse"]:
            print(f"At {name} the new model is WORSE: {scores}. Keep the old one.")
        elif site["before"]["difference"]["mean"] <= -_LEAST_SHOWN:
            patients = len({case["group"] for case in site["cases"]})
            print(f"At {name} the new model scores lower, {scores}. On {patients} patient(s) that may be chance.")
