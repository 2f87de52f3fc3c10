"""Images a second through whole FedAvg rounds, with the same network and augmentation on both sides."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import torch

from benchmarks.baseline import Baseline, common_augmentation, unet_arguments
from benchmarks.common import Federation, own_process, seconds, spread
from pflfe.catalog import training_configs
from pflfe.config import Config

_COMMON = ("RandomFlip", "RandomAffine", "RandomIntensity", "RandomBlur")
_SITES, _STEPS = ["synthetic-a", "synthetic-b"], 4


def measure(data: Path, scratch: Path, repeats: int) -> dict[str, Any]:
    """Three neighbouring slices stand in for the three colours."""
    return {
        "grayscale_384": _compare(data, scratch, repeats, size=384, neighbours=0),
        "rgb_256": _compare(data, scratch, repeats, size=256, neighbours=1),
    }


def _compare(data: Path, scratch: Path, repeats: int, size: int, neighbours: int) -> dict[str, Any]:
    case = (data, scratch, size, neighbours)
    same = _federation(*case)
    images = len(_SITES) * _STEPS * same.settings.batch_size
    baselines = {
        workers: Baseline(same, common_augmentation(size), workers, torch.optim.AdamW)
        for workers in range(min(torch.get_num_threads(), 4) + 1)
    }
    baselines[0].round()
    tried = {workers: images / seconds(baseline.round) for workers, baseline in baselines.items()}
    best = max(tried, key=tried.__getitem__)
    with own_process() as ours:
        ours.submit(_our_round, *case).result()
        pairs = [
            (images / ours.submit(_our_round, *case).result(), images / seconds(baselines[best].round))
            for _ in range(repeats)
        ]
    return {
        "speedup": spread([own / theirs for own, theirs in pairs]),
        "ours": spread([own for own, _ in pairs]),
        "baseline": spread([theirs for _, theirs in pairs]),
        "baseline_workers": best,
        "baseline_by_workers": {workers: round(rate, 2) for workers, rate in tried.items()},
    }


def _our_round(*case: Any) -> float:
    return seconds(_federation(*case).round)


@lru_cache(maxsize=1)
def _federation(data: Path, scratch: Path, size: int, neighbours: int) -> Federation:
    declared = Config.load(training_configs("prostate")).content["augmentation"]
    keys = {
        "network_def": {"_target_": "monai.networks.nets.UNet", **unet_arguments(2 * neighbours + 1)},
        "augmentation::transforms": [step for step in declared["transforms"] if step["_target_"].endswith(_COMMON)],
        "optimizer::_target_": "torch.optim.AdamW",
        "image_size": size,
        "neighbours": neighbours,
    }
    return Federation("prostate", None, data, scratch, algorithm="fedavg", sites=_SITES, steps_per_round=_STEPS, **keys)
