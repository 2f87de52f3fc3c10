"""Images a second through whole FedAvg rounds: the tutorials' loop, a tuned one, and ours, on the bundles' recipes."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import torch

from benchmarks.baseline import Baseline
from benchmarks.common import Federation, own_process, seconds, spread

_STEPS, _MOST_WORKERS = 4, 4


def measure(data: Path, scratch: Path, repeats: int, device: str = "cpu") -> dict[str, Any]:
    return {task: _compare(repeats, task, data, scratch, device) for task in ("prostate", "polyp")}


def _compare(repeats: int, *case: Any) -> dict[str, Any]:
    same = _federation(*case)
    images = len(same.sites) * _STEPS * same.settings.batch_size
    workers, baselines = {}, {}
    for name in ("tutorial", "tuned"):
        workers[name], baselines[name] = _with_the_best_workers(same, tuned=name == "tuned")
    with own_process() as process:
        process.submit(_our_round, *case).result()
        trials = [
            {name: images / seconds(baseline.round) for name, baseline in baselines.items()}
            | {"ours": images / process.submit(_our_round, *case).result()}
            for _ in range(repeats)
        ]
    rates = {name: spread([trial[name] for trial in trials]) for name in trials[0]}
    ratios = {f"over_{name}": spread([trial["ours"] / trial[name] for trial in trials]) for name in baselines}
    return {"image_size": same.config.content["image_size"], **rates, **ratios, "workers": workers}


def _with_the_best_workers(same: Federation, *, tuned: bool) -> tuple[int, Baseline]:
    tried = []
    for workers in range(min(torch.get_num_threads(), _MOST_WORKERS) + 1):
        baseline = Baseline(same, same.sites[0].recipe.network, workers, tuned=tuned)
        baseline.round()
        tried.append((seconds(baseline.round), workers, baseline))
    return min(tried)[1:]


def _our_round(*case: Any) -> float:
    return seconds(_federation(*case).round)


@lru_cache(maxsize=1)
def _federation(task: str, data: Path, scratch: Path, device: str) -> Federation:
    """Build the federation, on a processor in single precision, as SupervisedTrainer has no other there."""
    keys = {"algorithm": "fedavg", "steps_per_round": _STEPS, "cpu_bfloat16": False, "device": device}
    return Federation.on_phantoms(task, None, data, scratch, **keys)
