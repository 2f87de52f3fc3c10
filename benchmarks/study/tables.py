"""A table from the scores that are there. It says which are not."""

from collections.abc import Iterable, Sequence
from itertools import chain
from statistics import fmean
from typing import Any

import numpy as np

from benchmarks.study.experiments import TOO_SMALL
from benchmarks.study.scores import stored
from pflfe.comparison.markup import markdown_table
from pflfe.comparison.plan import Row
from pflfe.evaluation import intervals

Records = list[dict[str, Any]]
Scores = dict[str, dict[str, np.ndarray]]  # by site and patient, the Dice of each case for each seed


def markdown(rows: Sequence[Row], reference: str) -> str:
    found = {row.method: by_fold(row) for row in rows}
    lines: list[list[str]] = []
    for method, folds in found.items():
        if not folds:
            continue
        records = list(chain(*folds.values()))
        scores = by_site(records)
        if not lines:
            sites = list(scores) if reference else []  # of the first row: a later one may have scored more
            lines.append(["", *sites, "Mean", f"Minus {reference}", "Folds", "Steps"])
        difference = ""
        if reference not in ("", method) and (common := sorted(folds.keys() & found[reference].keys())):
            own, base = (_counted(chain(*map(side.__getitem__, common))) for side in (folds, found[reference]))
            paired = {site: {key: own[site][key] - base[site][key] for key in own[site]} for site in own}
            difference = _text(_estimate(paired, "difference"), "+.3f")
        lines.append([
            method,
            *(f"{scores[site]:.3f}" for site in sites),
            _text(estimate(records), ".3f"),
            difference,
            str(len(folds)),
            f"{fmean(record['steps'] for record in records):.0f}",
        ])  # fmt: skip
    if not lines:
        return "**Not run yet.**\n"
    missing = [method for method, folds in found.items() if not folds]
    filled = [column for column in zip(*lines, strict=True) if any(column[1:])]
    table = markdown_table(list(zip(*filled, strict=True)))
    return f"{table}\n" + (f"\n**Not run yet:** {', '.join(missing)}.\n" if missing else "")


def estimate(records: Records) -> intervals.Estimate:
    """Estimate Dice_ACli, with its interval."""
    return _estimate(_counted(records))


def by_site(records: Records) -> dict[str, float]:
    return {site: _estimate({site: groups}).mean or 0 for site, groups in _pooled(records).items()}


def _estimate(scores: Scores, scale: intervals.Scale = "share") -> intervals.Estimate:
    summaries = (intervals.summary_of(each.tolist() for each in groups.values()) for groups in scores.values())
    return intervals.estimate(summaries, scale)


def _text(found: intervals.Estimate, form: str) -> str:
    bounds = f" ({found.interval[0]:{form}} to {found.interval[1]:{form}})" if found.interval else ""
    return f"{found.mean:{form}}{bounds}"


def by_fold(row: Row) -> dict[int, Records]:
    """Group a row's records by fold, leaving out any fold that lacks a run."""
    folds: dict[int, list[Any]] = {}
    for job in row.jobs:
        folds.setdefault(job.keys["fold"], []).append(stored(job))
    return {fold: records for fold, records in folds.items() if all(records)}


def _pooled(records: Iterable[dict[str, Any]]) -> Scores:
    """Pool the records. No patient is tested in two folds, so one who comes twice has two seeds."""
    repeats: dict[str, dict[str, list[list[float]]]] = {}
    for record in records:
        for site, groups in record["dice"].items():
            for group, values in groups.items():
                repeats.setdefault(site, {}).setdefault(group, []).append(values)
    return {site: {group: np.transpose(runs) for group, runs in groups.items()} for site, groups in repeats.items()}


def _counted(records: Iterable[dict[str, Any]]) -> Scores:
    return {site: groups for site, groups in _pooled(records).items() if site not in TOO_SMALL}
