"""Intervals by a bootstrap over patients, within each site."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any

import numpy as np

Scores = Mapping[str, Mapping[str, list[float]]]  # site, then patient or sequence, then a score for each of its cases
_DRAWS = 10_000


def resampled_acli(scores: Scores) -> np.ndarray:
    """The mean of the sites' means for each draw. The same patients get the same draws, so differences are paired.

    A draw takes n - 1 of a site's n patients (Rao and Wu, 1988): taking n would understate the variance of small sites.
    """
    rng = np.random.default_rng(0)
    means = []
    for site in sorted(scores):
        groups = [scores[site][name] for name in sorted(scores[site])]
        taken = rng.multinomial(max(len(groups) - 1, 1), np.full(len(groups), 1 / len(groups)), _DRAWS)
        means.append(taken @ [sum(group) for group in groups] / (taken @ [len(group) for group in groups]))
    return np.mean(means, axis=0)


def interval(draws: np.ndarray) -> tuple[float, float]:
    low, high = np.percentile(draws, (2.5, 97.5))
    return float(low), float(high)


def estimate(scores: Scores) -> dict[str, Any]:
    """The mean of the sites' means. One patient a site gives no interval."""
    means = [fmean(score for group in groups.values() for score in group) for groups in scores.values()]
    varies = any(len(groups) > 1 for groups in scores.values())
    return {
        "mean": fmean(means) if means else None,
        "interval": [*interval(resampled_acli(scores))] if varies else None,
    }
