"""Intervals by a bootstrap over patients, within each site."""

from collections.abc import Mapping

import numpy as np

Scores = Mapping[str, Mapping[str, list[float]]]  # site, then patient or sequence, then the Dice of its cases
_DRAWS = 10_000


def resampled_acli(scores: Scores) -> np.ndarray:
    """Dice_ACli for each draw. Rows with the same patients get the same draws, so their differences are paired.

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
