"""A whole comparison: check, run, and write the tables and the page."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from data_prep.errors import InputError, unknown_name
from data_prep.schema import at_least
from data_prep.storage import exclusive, make_folder, remove
from pflfe.comparison.page import write_page
from pflfe.comparison.plan import Plan, all_jobs
from pflfe.comparison.results import collect
from pflfe.comparison.runner import Runner
from pflfe.comparison.tables import build_table, write_tables
from pflfe.console import print_problems, print_table
from pflfe.devices import find_device
from pflfe.runs.assembly import choose_sites
from pflfe.runs.checked import check_training
from pflfe.runs.declaration import without_handlers
from pflfe.runs.folder import RunFolder


@dataclass(frozen=True)
class Request:
    """An empty list stands for the config's own value, or for all algorithms."""

    algorithms: list[str] = field(default_factory=list)
    architectures: list[str] = field(default_factory=list)
    seeds: list[int] = field(default_factory=list)
    folds: list[int] = field(default_factory=list)
    unseen: bool = False
    reference: str | None = None
    workers: int | None = None


def compare(files: Sequence[Path], keys: dict[str, Any], data: Path, out: Path, request: Request) -> None:
    if "algorithm" in keys:
        raise unknown_name("option", "algorithm", ["algorithms"])
    # A run that is added takes the recipe of those that have begun, or the table would compare recipes.
    federations = (run for run in sorted(out.glob("runs/*")) if "adapt" not in run.name)
    runner = Runner(
        files, keys, data, out / "runs", next((run for run in federations if RunFolder(run).begun_record()), None)
    )
    settings = check_training(base := runner.recipe({"finetune_epochs": 0}))
    sites = [site.name for site in choose_sites(data, settings)]
    architectures = [_architecture(runner, name) for name in request.architectures]
    plan = Plan(
        list(dict.fromkeys(architectures)) or [str(base.content.get("architecture", "own"))],
        list(dict.fromkeys(request.seeds)) or [settings.seed],
        list(dict.fromkeys(request.folds)) or [settings.fold],
    )
    algorithms = list(dict.fromkeys(request.algorithms))
    rows = plan.unseen(algorithms, sites) if request.unseen else plan.federations(algorithms)
    if request.reference and request.reference not in (methods := {row.method for row in rows}):
        raise unknown_name("reference", request.reference, methods)
    jobs = all_jobs(rows)
    for job in jobs:
        if not job.adapts:
            without_handlers(runner.config(job))  # a slip stops it now, and not hours later
    # On GPUs a run spreads its sites over all of them by itself.
    workers = 1 if find_device(settings.device).type != "cpu" else torch.get_num_threads()
    workers = workers if request.workers is None else request.workers
    at_least(1, workers=workers)
    make_folder(out)
    with exclusive(runner.runs):
        remove(runner.cache)  # a killed command's may be of another config
        try:
            failed = runner.run_all(jobs, min(workers, len(jobs)))
        finally:
            remove(runner.cache)

    if results := [collect(row, runner.runs) for row in rows if not failed.keys() & row.jobs]:
        stem = out / ("unseen" if request.unseen else "comparison")
        title = "a site that was left out of the federation" if request.unseen else "federated methods compared"
        table = build_table(results, request.reference or "pflfe")
        write_tables(table, stem)
        write_page(
            stem.with_suffix(".html"), f"{settings.task.name.capitalize()}: {title}", table, results, runner.runs
        )
        print_table([table.header, *table.cells])
        print(f"Look at {stem}.html. The table is beside it as .md, .csv and .tex.")
    print_problems("error", [f"{job.name}: {reason}" for job, reason in failed.items()])
    if failed:
        raise InputError(f"{len(failed)} run(s) failed, and their rows are left out.")


def _architecture(runner: Runner, name: str) -> str:
    """In the config's own spelling."""
    config = runner.recipe({"architecture": name, "finetune_epochs": 0})
    check_training(config)
    return str(config.content["architecture"])
