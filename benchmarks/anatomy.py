"""Where the time of a round goes."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from benchmarks.common import Federation, seconds, spread
from pflfe.site.site import Site
from pflfe.site.slices import Slices

_RECIPES = {"prostate": ("prostate", None), "polyp": ("polyp", None), "prostate, cpu preset": ("prostate", "cpu")}


def measure(data: Path, scratch: Path, repeats: int) -> dict[str, Any]:
    outside = {
        name: _share_outside_steps(Federation.on_phantoms(*recipe, data, scratch), repeats)
        for name, recipe in _RECIPES.items()
    }
    pair = [
        Federation.on_phantoms("prostate", "cpu", data, scratch, algorithm=name, validate_every=1000)
        for name in ("pflfe", "fedavg")
    ]
    ratios = [seconds(pair[0].round) / seconds(pair[1].round) for _ in range(2 * repeats + 1)]
    return {"share_outside_steps": outside, "pflfe_over_fedavg": spread(ratios[1:])}


def _share_outside_steps(federation: Federation, rounds: int) -> float:
    """From the start of a run, and so with the checkpoint of its first round."""
    whole, stepping = map(sum, zip(*(_round(federation) for _ in range(rounds)), strict=True))
    return round(1 - stepping / whole, 3)


def _round(federation: Federation) -> tuple[float, float]:
    """Its seconds, and those that a worker spends in forward, backward and optimiser. Waiting counts as outside."""
    spent: list[float] = []

    def clocked(method: Callable[..., Any], sign: int) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            started = time.perf_counter()
            result = method(*arguments, **options)
            spent.append(sign * (time.perf_counter() - started))
            return result

        return call

    with (
        patch.object(Site, "fit", clocked(Site.fit, 1)),
        patch.object(Site, "augment", clocked(Site.augment, -1)),
        patch.object(Slices, "take", clocked(Slices.take, -1)),
    ):
        return seconds(federation.round), sum(spent) / min(len(federation.sites), torch.get_num_threads())
