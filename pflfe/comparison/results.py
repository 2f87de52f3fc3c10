"""What a row's finished runs scored and cost."""

import csv
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from data_prep.storage import read_json
from pflfe.algorithms import find_algorithm
from pflfe.comparison.plan import Row
from pflfe.evaluation.bootstrap import Scores
from pflfe.evaluation.measures import Measure, measures_for
from pflfe.evaluation.metrics import across_sites
from pflfe.runs.folder import RunFolder


@dataclass(frozen=True)
class RowScores:
    row: Row
    scores: Scores  # each case's Dice is its mean over seeds; folds add cases
    rounds: list[dict[str, float]]  # the history, as means over sites and runs
    pools_images: bool
    classes: dict[str, list[str]] = field(default_factory=dict)  # those that each site drew, and is scored on
    measures: dict[Measure, dict[str, Any]] = field(default_factory=dict)  # those beside Dice

    @property
    def by_site(self) -> dict[str, list[float]]:
        return {site: [dice for group in groups.values() for dice in group] for site, groups in self.scores.items()}

    @property
    def figures(self) -> dict[str, float]:
        return across_sites(self.by_site)

    def total(self, column: str) -> float:
        return sum(row.get(column, 0) for row in self.rounds)


def collect(row: Row, runs: Path) -> RowScores:
    repeats = defaultdict(list)
    cases: dict[str, list[Any]] = defaultdict(list)
    classes: dict[str, dict[str, float]] = defaultdict(dict)
    history: dict[int, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for job in row.jobs:
        run = RunFolder(runs / job.name)
        metrics = read_json(run.metrics)
        for site, scored in metrics["sites"].items():
            classes[site] |= scored["classes"]
            cases[site] += scored["cases"]
            for case in scored["cases"]:
                repeats[site, case["group"], case["id"]].append(case["dice"])
        with run.history.open(newline="", encoding="utf-8") as stream:
            for line in csv.DictReader(stream):
                for column in line.keys() - {"site"}:
                    history[int(line["round"])][column] += [float(line[column])] if line[column] else []
    scores: dict[str, dict[str, list[float]]] = {}
    for (site, group, _), values in sorted(repeats.items()):
        scores.setdefault(site, {}).setdefault(group, []).append(fmean(values))
    rounds = [{key: fmean(values) for key, values in history[n].items() if values} for n in sorted(history)]
    drawn = {site: list(own) for site, own in classes.items()}
    measures = {measure: measure.over(cases) for measure in measures_for(cases)[1:]}
    return RowScores(row, scores, rounds, find_algorithm(metrics["algorithm"]).pools_images, drawn, measures)
