"""A finished run's Dice by patient, in a small file that is committed. It counts while its recipe is unchanged."""

import hashlib
import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from benchmarks.common import hardware
from benchmarks.study.experiments import setting_of
from data_prep.storage import FORMAT_VERSION, read_json, write_text
from pflfe.algorithms import ALGORITHMS, find_algorithm
from pflfe.comparison.plan import PlannedRun
from pflfe.comparison.site_scores import read_run
from pflfe.evaluation.measures import Case, holds
from pflfe.provenance import commit
from pflfe.recipe.export import recorded_keys
from pflfe.recipe.resolve import load_files
from pflfe.recipe.schema import keys_of

Scores = dict[str, dict[str, list[float]]]  # by site and patient, the Dice of each case
FOLDER = Path(__file__).resolve().parents[1] / "results/scores"
_NOT_IN_A_SCORE = {"checks", "measurements", "validate_every", *keys_of(*ALGORITHMS.values())}


@cache
def recipe_of(job: PlannedRun) -> str:
    """Hash all that decides a job's scores. The keys of other algorithms do not count."""
    setting, own = setting_of(job), {"algorithm": "adapt"} if job.adapts else {}
    config = load_files(setting.files, setting.keys | own | job.keys)
    keys, algorithm = recorded_keys(config.content), config.section(find_algorithm(config.content["algorithm"]))
    common = {key: value for key, value in keys.items() if key not in _NOT_IN_A_SCORE and value}  # a new key begins off
    content = [
        common,
        {key: getattr(algorithm, key) for key in keys_of(type(algorithm))},
        job.after and recipe_of(job.after),
    ]
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:12]


def store(job: PlannedRun, runs: Path, scores: Scores | None = None) -> None:
    """Write a run's scores, which by default are those of its test cases."""
    sites = read_run(runs / job.name, job.name, job.seed)
    dice = {
        site: {group: [round(value, 4) for value in values] for group, values in groups.items()}
        for site, groups in (scores or {name: by_patient(own.cases) for name, own in sites.items()}).items()
    }
    steps = round(fmean(sum(row.get("steps", 0) for row in own.history) for own in sites.values()))
    record = {"format_version": FORMAT_VERSION, "recipe": recipe_of(job), "commit": commit(), "hardware": _hardware()}
    write_text(FOLDER / f"{job.name}.json", json.dumps(record | {"steps": steps, "dice": dice}) + "\n")


def _hardware() -> str:
    return torch.cuda.get_device_name() if torch.cuda.is_initialized() else hardware()


def by_patient(cases: Sequence[Case]) -> dict[str, list[float]]:
    patients: dict[str, list[float]] = {}
    for case in sorted(filter(holds, cases), key=lambda case: (case["group"], case["id"])):
        patients.setdefault(case["group"], []).append(case["dice"])
    return patients


def stored(job: PlannedRun) -> dict[str, Any] | None:
    path = FOLDER / f"{job.name}.json"
    record = read_json(path) if path.is_file() else None
    return record if record and record["recipe"] == recipe_of(job) else None
