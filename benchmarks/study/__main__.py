"""Train the runs of docs/results.md and comparison.md that have no scores yet, and write their tables and plot."""

import argparse
import fnmatch
from collections import Counter
from pathlib import Path

import torch

from benchmarks.common import rewrite_table
from benchmarks.study.experiments import TABLES, setting_of
from benchmarks.study.plot import draw
from benchmarks.study.runner import StudyRunner, write_tuning_data
from benchmarks.study.scores import stored
from benchmarks.study.tables import markdown
from data_prep.errors import InputError
from pflfe.comparison.runner import Recipes
from pflfe.console import print_problems
from pflfe.exits import short_errors
from pflfe.provenance import commit

DOCS = Path(__file__).resolve().parents[2] / "docs"


def page_of(table: str) -> Path:
    return next(page for page in DOCS.glob("*.md") if f"<!-- make results: {table} -->" in page.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="", help="holds a prepared folder per task; without it nothing trains")
    parser.add_argument("--runs", type=Path, default=Path("runs/results"), help="where the runs go, and resume")
    parser.add_argument("--only", nargs="+", default=["*"], help="patterns of runs, such as 'cpu/*-fold0'")
    parser.add_argument("--again", action="store_true", help="also the runs that have scores, to get their models")
    parser.add_argument("--workers", type=int, default=torch.get_num_threads())
    options = parser.parse_args()
    rows = [row for table, _ in TABLES.values() for row in table]
    records = {job: stored(job) for row in rows for job in row.jobs}
    missing = [job for job, record in records.items() if not record]
    print(f"{len(missing)} run(s) have no scores. The code is at commit {commit()}.")
    for made_by, count in Counter(record.get("commit") for record in records.values() if record).most_common():
        print(f"{count} have scores from {f'commit {made_by}' if made_by else 'an unrecorded commit'}.")
    wanted = list(records) if options.again else missing
    chosen = [job for pattern in options.only for job in wanted if fnmatch.fnmatch(job.name, pattern)]
    failed = {}
    with short_errors():
        if options.data and chosen:
            for task in {setting_of(job).task for job in chosen if setting_of(job).tuning}:
                write_tuning_data(Path(options.data, task), options.runs / "tuning-data" / task)
            jobs = list(dict.fromkeys(needed for job in chosen for needed in (job.after, job) if needed))
            failed = StudyRunner(Recipes([], {}, options.runs), Path(options.data)).run_all(
                jobs, min(options.workers, len(jobs))
            )
        for name, table in TABLES.items():
            rewrite_table(page_of(name), f"make results: {name}", markdown(*table))
        draw(DOCS / "results.png")
        print_problems("error", [f"{job.name}: {reason}" for job, reason in failed.items()])
        if failed:
            raise InputError(f"{len(failed)} run(s) failed.")


if __name__ == "__main__":
    main()
