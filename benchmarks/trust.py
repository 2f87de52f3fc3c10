"""How well flags and intervals tell the true Dice and volume of runs' cases, and which other scans are flagged.

python -m benchmarks.trust RUN ... DATA [--split validation] [--others SCAN ...] [--healthy FRAME ...] [--absent]

A bundle was calibrated on the cases that are scored here, so each is judged by a calibration without its patient.
"""

import argparse
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

from data_prep.progress import progress
from data_prep.readers.scans import read_scan
from data_prep.sites.datalist import PreparedCase, PreparedSite, load_sites
from data_prep.storage import read_json
from pflfe.clinic.held_out import KEY
from pflfe.clinic.result import EMPTY, Result
from pflfe.clinic.site_model import SiteModel, open_model
from pflfe.evaluation.metrics import dice
from pflfe.exits import short_errors
from pflfe.runs.calibration import chosen, drawn_in, fitted_to, try_case

_GOOD_DICE, _FAILED = 0.75, 0.5
_SILENT = "only called empty"
_SHOWN = (0, 5, 10, 50, 95, 100)


@dataclass(frozen=True)
class Judged:
    dice: float  # of its worst class
    confidence: float
    distance: float
    doubted: bool
    codes: set[str]  # of its flags
    silent: bool  # no outline, and no flag but that it is empty
    intervals: list[tuple[bool, float]]  # whether each holds the true volume, and its half-width over the volume

    @property
    def flagged(self) -> bool:
        return bool(self.codes)


def _outcome(result: Result) -> str:
    flagged = any(flag != EMPTY for flag in result.findings.flags)
    return "outlined" if result.labels.any() else "flagged without an outline" if flagged else _SILENT


def judge(model: SiteModel, case: PreparedCase) -> Judged:
    scan, truth = case.read()
    assert truth is not None
    result, task = model.examine(scan), model.task
    pairs = zip(task.class_names, task.regions(result.labels), task.regions(truth), strict=True)
    drawn = {name: (ours, theirs) for name, ours, theirs in pairs if case.drew(name)}
    findings, intervals = result.findings, []
    for own in (own for own in findings.measurements if own.unit == "mL" and own.interval and own.value):
        if drawn.keys() >= set(names := own.rests_on(task)):
            (least, most), true = own.interval or (0, 0), scan.size_of(np.any([drawn[name][1] for name in names], 0))
            intervals.append((least <= true <= most, (most - least) / 2 / (own.value or 1)))
    return Judged(
        min(dice(*pair) for pair in drawn.values()),
        findings.details["confidence"] or 0,
        findings.details["distance_to_training"] or np.nan,  # a common model has none
        findings.details["doubted"],
        {flag.code for flag in findings.flags},
        _outcome(result) == _SILENT,
        intervals,
    )


def judge_own(model: SiteModel, site: PreparedSite, split: str, fold: int) -> Iterator[Judged]:
    """Test cases calibrate only where they are scored, so that tuning on validation cases never sees them."""
    splits = ("validation", "test") if split == "test" else ("validation",)
    held_out = [case for name in splits for case in site.outlined(name, fold)]
    tried = cache(partial(try_case, model.segmenter, model.network))
    calibrated = model.checks.min_confidence is None or site.kind == "volume"  # or nothing reads the calibration
    masks = drawn_in(site.outlined("training", fold), model.task)
    for case in progress(cases := site.outlined(split, fold), site.name, len(cases)):
        model.reference.pop(KEY, None)
        if calibrated:
            others = chosen(each for each in held_out if each.group != case.group)
            model.reference |= fitted_to(map(tried, others), masks)
        yield judge(model, case)


def judge_absent(model: SiteModel, site: PreparedSite) -> Iterator[Judged]:
    for case in progress(cases := [case for case in site.cases if case.label], site.name, len(cases)):
        yield judge(model, case)


def report(rows: list[Judged], split: str) -> None:
    ranks = spearmanr([row.dice for row in rows], [row.confidence for row in rows])[0]
    print(f"{len(rows)} {split} cases. Spearman of confidence and Dice: {ranks:.2f}")
    for name, good in ((f"Dice of {_GOOD_DICE} or more", True), ("Lower Dice", False)):
        among = [row for row in rows if (row.dice >= _GOOD_DICE) == good]
        doubted, flagged = sum(row.doubted for row in among), sum(row.flagged for row in among)
        print(f"{name}: {len(among)} cases, {doubted} doubted, {flagged} flagged")
        print(f"  flags: {dict(Counter(code for row in among for code in row.codes).most_common())}")
        for label in ("confidence", "distance") if among else ():
            values = [getattr(row, label) for row in among]
            print(f"  {label} at percentiles {_SHOWN}: {np.percentile(values, _SHOWN).round(2)}")
    empty, silent = sum(not row.confidence for row in rows), sum(row.silent for row in rows)
    print(f"{empty} have no outline, and {silent} of those are {_SILENT}.")
    failed = [row for row in rows if row.dice < _FAILED]
    print(f"{len(failed)} have a class under {_FAILED}, and {sum(row.flagged for row in failed)} of those are flagged.")
    print(f"The lowest Dice without a flag: {min((row.dice for row in rows if not row.flagged), default=1):.3f}")
    if intervals := [each for row in rows for each in row.intervals]:
        inside, widths = zip(*intervals, strict=True)
        print(
            f"{sum(inside)} of {len(widths)} intervals hold the true volume. Median half-width {np.median(widths):.0%}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", default="test", choices=["training", "validation", "test"])
    parser.add_argument("--others", nargs="*", type=Path, default=[], help="scans that every model should flag")
    parser.add_argument(
        "--healthy", nargs="*", type=Path, default=[], help="for each run's last site, with no structure"
    )
    parser.add_argument("--model", help="use this site's bundle, as it is, on the other sites' cases")
    parser.add_argument("--absent", action="store_true", help="the common model, on all patients of the other sites")
    options = parser.parse_args()
    rows: list[Judged] = []
    for run in options.runs:
        fold = read_json(run / "metrics.json")["fold"]
        for site in load_sites(options.data):
            if options.absent:
                if not (run / "sites" / site.name).is_dir():
                    rows += judge_absent(open_model(run / "shared"), site)
                continue
            model = open_model(run / "sites" / (options.model or site.name))
            for path in options.others:
                flags = model.examine(read_scan(path, model.task)).findings.flags
                print(f"{site.name}, {path.name}: {' '.join(flags) or 'NOT FLAGGED'}")
            if not options.model:
                rows += judge_own(model, site, options.split, fold)
            elif site.name != options.model:
                rows += (judge(model, case) for case in site.outlined(options.split, fold))
        if options.healthy:
            paths = progress(options.healthy, "Healthy", len(options.healthy))
            outcomes = Counter(_outcome(model.examine(read_scan(path, model.task))) for path in paths)
            print(f"{run.name}, {len(options.healthy)} healthy: {dict(outcomes)}")
    report(rows, "absent" if options.absent else options.split)


if __name__ == "__main__":
    with short_errors():
        main()
