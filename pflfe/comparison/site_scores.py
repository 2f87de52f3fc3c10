"""What one site knows of one row of a comparison. Across hospitals, this is all that leaves for the tables."""

import csv
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from data_prep.storage import as_written, read_json
from pflfe.evaluation.case_table import CaseTable
from pflfe.evaluation.intervals import Summary, summary_of
from pflfe.evaluation.measures import DICE, Case, Measure
from pflfe.runs.folder import RunFolder

ALL_CLASSES, DIFFERENCE, COSTS = "", "difference", ("bytes_sent", "steps", "seconds")
Score = tuple[str, str, str]  # names one number: its run, its class and its patient
MayTell = Callable[[str, list[set[Score]]], bool]  # a measure, and the scores in each of its sums


@dataclass(frozen=True)
class Scored:
    """One run at one site."""

    run: str
    seed: int
    fold: int | None
    cases: Sequence[Case]
    history: Sequence[dict[str, float]] = ()


@dataclass(frozen=True)
class SiteScores:
    """By class, and then by measure. A summary that the site keeps to itself is not there."""

    summaries: dict[str, dict[str, Summary]]
    cases: dict[str, int]  # that drew the class
    costs: dict[str, float]  # of one run


def read_run(folder: Path, name: str, seed: int) -> dict[str, Scored]:
    """By site."""
    metrics, history = read_json(RunFolder(folder).metrics), defaultdict(list)
    with RunFolder(folder).history.open(newline="", encoding="utf-8") as stream:
        for line in csv.DictReader(stream):
            site = as_written(line.pop("site"))
            history[site].append({column: float(cell) for column, cell in line.items() if cell})
    return {
        site: Scored(name, seed, metrics["fold"], own["cases"], history[site]) for site, own in metrics["sites"].items()
    }


def site_scores(
    runs: Sequence[Scored],
    reference: Sequence[Scored],
    measures: Sequence[Measure],
    may_tell: MayTell = lambda *_: True,
) -> SiteScores:
    """Folds add cases, and seeds repeat them. The difference in Dice is to the `reference` runs, case by case."""
    drawn = list(dict.fromkeys(target for run in runs for case in run.cases for target in case["classes"]))
    summaries: dict[str, dict[str, Summary]] = {}
    counts = {}
    for target in (ALL_CLASSES, *drawn):
        summaries[target] = {}
        for measure in measures:
            values = by_case(runs, measure, target)
            counts[target] = len(values)
            values = {case: own for case, own in values.items() if not np.isnan(own).any()}
            if may_tell(measure.key, _sums(runs, target, values)):
                summaries[target][measure.key] = _summary(values)
        theirs, ours = (by_case(each, DICE, target) for each in (reference, runs))
        paired = {case: own - theirs[case] for case, own in ours.items() if case in theirs}
        if paired and may_tell(DICE.key, [*_sums(runs, target, paired), *_sums(reference, target, paired)]):
            summaries[target][DIFFERENCE] = _summary(paired)
    costs = {column: fmean(sum(row.get(column, 0) for row in run.history) for run in runs) for column in COSTS if runs}
    return SiteScores(summaries, counts, costs)


def by_case(runs: Sequence[Scored], measure: Measure, target: str = ALL_CLASSES) -> dict[tuple[str, str], np.ndarray]:
    """By patient and id, a value for each seed. NaN is undefined. A case that several folds test has their mean."""
    repeats: dict[tuple[str, str], dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for run, case in _cases(runs, target):
        value = measure.of(case, target)
        repeats[case["group"], case["id"]][run.seed].append(np.nan if value is None else value)
    seeds = sorted({run.seed for run in runs})
    return {case: np.array([fmean(own[seed] or [np.nan]) for seed in seeds]) for case, own in sorted(repeats.items())}


def _cases(runs: Sequence[Scored], target: str) -> Iterator[tuple[Scored, Case]]:
    return ((run, case) for run in runs for case in run.cases if not target or target in case["classes"])


def _sums(runs: Sequence[Scored], target: str, counted: dict[tuple[str, str], Any]) -> list[set[Score]]:
    """One for each seed."""
    sums: dict[int, set[Score]] = defaultdict(set)
    for run, case in _cases(runs, target):
        if (case["group"], case["id"]) in counted:
            sums[run.seed] |= {(run.run, name, case["group"]) for name in ([target] if target else case["classes"])}
    return list(sums.values())


def _summary(values: dict[tuple[str, str], np.ndarray]) -> Summary:
    patients = defaultdict(list)
    for (patient, _), own in values.items():
        patients[patient].append(own.tolist())
    return summary_of(patients.values())


def case_table(rows: Sequence[tuple[str, str, dict[str, list[Scored]]]]) -> CaseTable:
    """Each row is a method, a network, and its runs by site."""
    return CaseTable.of(
        ({"method": method, "network": network, "seed": run.seed, "fold": run.fold, "site": site}, run.cases)
        for method, network, sites in rows
        for site, runs in sites.items()
        for run in runs
    )
