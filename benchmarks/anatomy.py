"""Where the time of a round goes, with the prostate cpu preset."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.common import Federation, seconds, spread
from pflfe.site.site import Site
from pflfe.site.slices import Slices

_SITES = ["synthetic-a", "synthetic-b"]


def measure(data: Path, scratch: Path, repeats: int) -> dict[str, Any]:
    keys: dict[str, Any] = {"sites": _SITES, "validate_every": 1000}
    fedavg, pflfe = (
        Federation("prostate", "cpu", data, scratch, algorithm=name, **keys) for name in ("fedavg", "pflfe")
    )
    work = [_arithmetic(federation) for federation in (fedavg, pflfe)]
    matrix = torch.randn(2048, 2048)
    trials = []
    for _ in range(2 * repeats):
        product = 2 * len(matrix) ** 3 / min(seconds(lambda: matrix @ matrix) for _ in range(3))
        (plain, stepping), (enhanced, stepping_enhanced) = _round(fedavg), _round(pflfe)
        trials.append({
            "matrix_gflops": product / 1e9,
            "step_gflops": work[0] / stepping / 1e9,
            "step_share_of_matrix": work[0] / stepping / product,
            "fedavg_share_outside_steps": 1 - stepping / plain,
            "pflfe_share_outside_steps": 1 - stepping_enhanced / enhanced,
            "pflfe_over_fedavg_time": enhanced / plain,
        })  # fmt: skip
    figures = {name: spread([trial[name] for trial in trials]) for name in trials[0]}
    return {**figures, "pflfe_over_fedavg_arithmetic": round(work[1] / work[0], 3)}


def _arithmetic(federation: Federation) -> float:
    """Of convolutions and matrix products in a round. The first round warms up."""
    federation.round()
    site = federation.sites[0]
    with FlopCounterMode(display=False) as counter, patch.object(Site, "validating", False):
        for stage in federation.algorithm.stages:
            getattr(federation.algorithm, stage)(site)
    return counter.get_total_flops() * len(federation.sites)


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
