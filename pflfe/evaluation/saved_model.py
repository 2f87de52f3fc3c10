"""Score a saved model on prepared sites, and say when those scores flatter it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from data_prep.errors import InputError
from data_prep.scan import Scan
from data_prep.sites.datalist import load_sites
from data_prep.storage import read_json, write_json
from data_prep.task import Task
from pflfe.config import RECORD
from pflfe.console import print_problems, print_table
from pflfe.evaluation.scoring import print_figures, print_sites, score_site, summarise

_METRICS = "metrics.json"


def choose_fold(card: dict[str, Any], bundle: Path, split: str, asked: int | None) -> tuple[int, list[str]]:
    """By default the fold that the model was trained for. The rest are warnings."""
    trained = card.get("fold")
    if trained is None and (record := bundle.resolve().parent.parent / RECORD).is_file():
        trained = read_json(record)["config"].get("fold", 0)
    fold = (trained or 0) if asked is None else asked
    if split == "all":
        cause = "Every case with a mask is scored"
    elif trained is None:
        cause = f"The bundle does not say which fold it was trained for, and fold {fold} is scored (see --fold)"
    elif fold != trained:
        cause = f"The model was trained for fold {trained}, and fold {fold} is scored"
    else:
        return fold, []
    return fold, [f"{cause}. At a site that took part in training, the model may have learned from these cases."]


def score_model(segment: Callable[[Scan], np.ndarray], task: Task, data: Path, split: str, fold: int) -> dict[str, Any]:
    cases = {}
    for site in load_sites(data):
        site.check_task(task)
        cases[site.name] = (
            site.section("test", fold) if split == "test" else [case for case in site.cases if case.label]
        )
    if not any(cases.values()):
        raise InputError(f"{data}: has no case with a mask to score. Add masks, or pass --split all.")
    return summarise({name: score_site(segment, own, task, name) for name, own in cases.items()})


def across_models(models: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """A run's shape, in which each site has its own model, and under `models` each model on every site."""
    first = next(iter(models.values()))
    own = {name: each["sites"][name] for name, each in models.items() if name in each["sites"]}
    return {
        **{key: first[key] for key in ("task", "algorithm", "fold", "split")},
        "warnings": list(dict.fromkeys(warning for each in models.values() for warning in each["warnings"])),
        **summarise(own),
        "models": models,
    }


def print_evaluation(metrics: dict[str, Any]) -> None:
    if "models" in metrics:
        sites = list(next(iter(metrics["models"].values()))["sites"])
        rows = [[name, *(each["sites"][site]["dice"] for site in sites)] for name, each in metrics["models"].items()]
        print_table([["Dice: model \\ data", *sites], *rows])
        print("With each site's own model: " * bool(metrics["sites"]), end="")
        print_figures(metrics)
    else:
        print_sites(metrics)
    print_problems("warning", metrics["warnings"])


def check_output(folder: Path) -> None:
    """An earlier evaluation may be replaced, and nothing else."""
    if (folder / RECORD).exists() or ((folder / _METRICS).exists() and "split" not in read_json(folder / _METRICS)):
        raise InputError(f"{folder}: holds a run or other scores, which would be replaced. Choose another folder.")


def write_evaluation(metrics: dict[str, Any], folder: Path) -> None:
    write_json(folder / _METRICS, metrics)
    print(f"Scores: {folder / _METRICS}")
