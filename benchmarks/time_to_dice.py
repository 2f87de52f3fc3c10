"""Training time to a validation Dice_ACli of 0.80 under FedAvg. It needs real prostate data."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.baseline import Baseline, full_augmentation
from benchmarks.common import Federation, own_process, seconds
from pflfe.catalog import training_configs
from pflfe.config import Config
from pflfe.evaluation.scoring import score_site

TARGET = 0.80


def races(data: Path, scratch: Path, patience: float, workers: int) -> Iterator[tuple[str, dict[str, Any]]]:
    """One at a time, so that each is saved as it ends. A baseline is stopped after `patience` times our time."""
    with own_process() as process:
        own = process.submit(_our_race, data, scratch).result()
    yield "ours", own
    for size in (384, Config.load(training_configs("prostate", "cpu")).content["image_size"]):
        with own_process() as process:
            race = process.submit(_their_race, data, scratch, size, workers, patience * own["seconds"]).result()
        yield f"baseline_{size}", race


def _their_race(data: Path, scratch: Path, size: int, workers: int, limit: float) -> dict[str, Any]:
    same = Federation("prostate", "cpu", data, scratch, algorithm="fedavg", image_size=size)
    baseline = Baseline(same, full_augmentation(size), workers, same.sites[0].recipe.optimizer)
    return _race(f"baseline at {size}", baseline, same, limit)


def _our_race(data: Path, scratch: Path) -> dict[str, Any]:
    ours = Federation("prostate", "cpu", data, scratch, algorithm="fedavg")
    return _race("ours", ours, ours, float("inf"))


def _race(name: str, runner: Federation | Baseline, judge: Federation, limit: float) -> dict[str, Any]:
    """Both are scored alike after every round, by the full inference path, with the clock stopped."""
    elapsed, scores = 0.0, [0.0]
    while scores[-1] < TARGET and elapsed < limit and len(scores) <= judge.settings.rounds:
        elapsed += seconds(runner.round)
        segment = partial(judge.segmenter.segment, runner.network)
        sites = [score_site(segment, site.section("validation"), judge.settings.task, site.name) for site in judge.data]
        scores.append(round(fmean(site["dice"] for site in sites), 4))
        print(f"{name}: round {len(scores) - 1}, {elapsed:.0f} s, validation Dice_ACli {scores[-1]:.3f}", flush=True)
    return {"seconds": round(elapsed, 1), "reached": scores[-1] >= TARGET, "dice_by_round": scores[1:]}
