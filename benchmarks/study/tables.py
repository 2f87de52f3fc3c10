"""A table from the scores that are there. It says which are not."""

from collections.abc import Iterable, Sequence
from itertools import chain
from statistics import fmean
from typing import Any

from benchmarks.study.experiments import TOO_SMALL
from benchmarks.study.scores import stored
from pflfe.comparison.plan import Row
from pflfe.evaluation.bootstrap import Scores, interval, resampled_acli
from pflfe.evaluation.metrics import across_sites

Records = list[dict[str, Any]]


def markdown(rows: Sequence[Row], reference: str) -> str:
    found = {row.method: _by_fold(row) for row in rows}
    lines: list[list[str]] = []
    for method, folds in found.items():
        if not folds:
            continue
        records = list(chain(*folds.values()))
        scores = _pooled(records)
        if not lines:
            sites = list(scores)  # of the first row: a later one may have scored more
            lines += [
                ["", *sites, "Dice_ACli", f"Minus {reference}", "Folds", "Steps"],
                ["---"] + ["--:"] * (len(sites) + 4),
            ]
        difference = ""
        if method != reference and (common := sorted(folds.keys() & found[reference].keys())):
            own, base = (_counted(chain(*map(side.__getitem__, common))) for side in (folds, found[reference]))
            bounds = interval(resampled_acli(own) - resampled_acli(base))
            difference = "{:+.3f} ({:+.3f} to {:+.3f})".format(_acli(own) - _acli(base), *bounds)
        lines.append([
            method,
            *(f"{_acli({site: scores[site]}):.3f}" for site in sites),
            "{:.3f} ({:.3f} to {:.3f})".format(*estimate(records)),
            difference,
            str(len(folds)),
            f"{fmean(record['steps'] for record in records):.0f}",
        ])  # fmt: skip
    table = "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
    missing = [method for method, folds in found.items() if not folds]
    if not table:
        return "**Not run yet.**\n"
    return table + (f"\n**Not run yet:** {', '.join(missing)}.\n" if missing else "")


def estimate(records: Records) -> tuple[float, float, float]:
    """Dice_ACli, and the ends of its interval."""
    counted = _counted(records)
    return _acli(counted), *interval(resampled_acli(counted))


def _by_fold(row: Row) -> dict[int, Records]:
    """The folds of which every run is there."""
    folds: dict[int, list[Any]] = {}
    for job in row.jobs:
        folds.setdefault(job.keys["fold"], []).append(stored(job))
    return {fold: records for fold, records in folds.items() if all(records)}


def _pooled(records: Iterable[dict[str, Any]]) -> Scores:
    """No patient is tested in two folds, so one who comes twice gets the mean over seeds."""
    repeats: dict[str, dict[str, list[list[float]]]] = {}
    for record in records:
        for site, groups in record["dice"].items():
            for group, values in groups.items():
                repeats.setdefault(site, {}).setdefault(group, []).append(values)
    return {
        site: {group: list(map(fmean, zip(*runs, strict=True))) for group, runs in groups.items()}
        for site, groups in repeats.items()
    }


def _counted(records: Iterable[dict[str, Any]]) -> Scores:
    return {site: groups for site, groups in _pooled(records).items() if site not in TOO_SMALL}


def _acli(scores: Scores) -> float:
    return across_sites({site: list(chain(*groups.values())) for site, groups in scores.items()})["dice_acli"]
