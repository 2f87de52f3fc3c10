"""What a comparison's rows scored and cost, from what each site knows of them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import fmean

from data_prep.task import Task
from pflfe.comparison.plan import Row
from pflfe.comparison.site_scores import ALL_CLASSES, DIFFERENCE, Scored, SiteScores, read_run, site_scores
from pflfe.evaluation.intervals import Estimate, beyond_chance, estimate
from pflfe.evaluation.measures import DICE, MEASURES, TOLERANCE, Measure

Runs = dict[str, list[Scored]]  # by site


@dataclass(frozen=True)
class RowScores:
    row: Row
    sites: dict[str, SiteScores | None]  # None for one that did not say
    reference: Row  # of the differences
    runs: Runs = field(default_factory=dict)  # only where all sites are on this machine

    def estimate(self, measure: Measure | None, target: str = ALL_CLASSES, site: str | None = None) -> Estimate:
        """Of the difference in Dice, without a measure. A mean over just the sites that told would pass for all."""
        key, summaries = measure.key if measure else DIFFERENCE, []
        for own in (own for name, own in self.sites.items() if site in (None, name)):
            if own and not own.cases.get(target):
                continue
            if not own or key not in own.summaries.get(target, ()):
                return Estimate()
            summaries.append(own.summaries[target][key])
        return estimate(summaries, measure.scale if measure else "difference")

    def undefined(self, measure: Measure, target: str = ALL_CLASSES, site: str | None = None) -> int:
        told = [own for name, own in self.sites.items() if own and site in (None, name)]
        return sum(
            own.cases[target] - own.summaries[target][measure.key].cases
            for own in told
            if measure.key in own.summaries.get(target, ())
        )

    def cost(self, column: str) -> float:
        return fmean([own.costs.get(column, 0) for own in self.sites.values() if own] or [0])


@dataclass(frozen=True)
class Comparison:
    title: str
    task: Task
    results: Sequence[RowScores]
    facts: dict[str, str]  # such as its seeds, by their names
    tolerance: float = TOLERANCE

    @property
    def measures(self) -> Sequence[Measure]:
        return MEASURES[self.task.kind]

    @property
    def sites(self) -> list[str]:
        return list(dict.fromkeys(site for result in self.results for site in result.sites))

    @property
    def classes(self) -> list[str]:
        """Those with tables of their own."""
        return self.task.class_names if self.task.classes[1:] else []

    def label(self, row: Row) -> str:
        several = len({each.row.architecture for each in self.results} - {""}) > 1
        return ", ".join(filter(None, (row.method, row.architecture * several)))

    @cached_property
    def verdicts(self) -> list[str]:
        """For each row: better or worse than its reference beyond chance, or nothing."""
        compared = {index: each.estimate(None) for index, each in enumerate(self.results) if each.row != each.reference}
        sure = {index for index, beyond in zip(compared, beyond_chance([*compared.values()]), strict=True) if beyond}
        return [
            "" if index not in sure else "better" if (compared[index].mean or 0) > 0 else "worse"
            for index in range(len(self.results))
        ]

    @cached_property
    def best(self) -> RowScores | None:
        scored = [each for each in self.results if each.estimate(DICE).mean is not None]
        return max(scored, key=lambda each: each.estimate(DICE).mean or 0, default=None)


def reference_of(row: Row, rows: Sequence[Row], method: str) -> Row:
    """That method on the same network, or else that network's first row. Another tool's masks have no network."""
    peers = [
        other
        for other in rows
        if "" in (row.architecture, other.architecture) or other.architecture == row.architecture
    ]
    return next((other for other in peers if other.method == method), peers[0])


def read_row(row: Row, folder: Path) -> Runs:
    runs: Runs = defaultdict(list)
    for job in row.jobs:
        for site, scored in read_run(folder / job.name, job.name, job.seed).items():
            runs[site].append(scored)
    return dict(sorted(runs.items()))


def collect(rows: Sequence[tuple[Row, Runs]], reference: str, task: Task) -> list[RowScores]:
    results, every = [], [row for row, _ in rows]
    for row, own in rows:
        base, theirs = rows[every.index(reference_of(row, every, reference))]
        sites = {site: site_scores(each, theirs.get(site, []), MEASURES[task.kind]) for site, each in own.items()}
        results.append(RowScores(row, dict(sites), base, own))
    return results
