"""Training time to a validation Dice_ACli of 0.85 at 384 pixels, under FedAvg. It needs real prostate data."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.baseline import Baseline, monai_unet
from benchmarks.common import Federation, own_process, seconds
from pflfe.evaluation.scoring import score_site

TARGET = 0.85
_KEYS: dict[str, Any] = {"algorithm": "fedavg", "rounds": 200, "cpu_bfloat16": False}


def races(data: Path, scratch: Path, patience: float, workers: int) -> Iterator[tuple[str, dict[str, Any]]]:
    """One at a time, so that each is saved as it ends. The baseline is stopped after `patience` times our time."""
    with own_process() as process:
        own = process.submit(_our_race, data, scratch).result()
    yield "ours", own
    same = Federation("prostate", None, data, scratch, **_KEYS)
    tuned = Baseline(same, monai_unet(same.sites[0].example().shape[1]), workers, tuned=True)
    yield "tuned", _race("tuned", tuned, same, patience * own["seconds"])


def _our_race(data: Path, scratch: Path) -> dict[str, Any]:
    ours = Federation("prostate", None, data, scratch, **_KEYS)
    return _race("ours", ours, ours, float("inf"))


def _race(name: str, runner: Federation | Baseline, judge: Federation, limit: float) -> dict[str, Any]:
    """Both are scored alike after every round, by the full inference path, with the clock stopped."""
    elapsed, scores, times = 0.0, [0.0], []
    while scores[-1] < TARGET and elapsed < limit and len(scores) <= judge.settings.rounds:
        elapsed += seconds(runner.round)
        times.append(round(elapsed, 1))
        segment = partial(judge.segmenter.segment, runner.network)
        sites = [score_site(segment, site.section("validation"), judge.settings.task, site.name) for site in judge.data]
        scores.append(round(fmean(site["dice"] for site in sites), 4))
        print(f"{name}: round {len(scores) - 1}, {elapsed:.0f} s, validation Dice_ACli {scores[-1]:.3f}", flush=True)
    return {
        "seconds": round(elapsed, 1),
        "reached": scores[-1] >= TARGET,
        "dice_by_round": scores[1:],
        "seconds_by_round": times,
    }
