"""Scores of one predicted region against the true one, and their summary over sites."""

import warnings
from collections.abc import Mapping, Sequence
from statistics import fmean, pvariance
from typing import Any

import numpy as np
import torch
from monai.metrics import compute_hausdorff_distance

warnings.filterwarnings("ignore", ".*always_return_as_numpy", FutureWarning)  # MONAI warns of its own call


def dice(predicted: np.ndarray, truth: np.ndarray) -> float:
    """Two empty masks score 1. Counted in whole numbers, where MONAI's sums in single precision."""
    total = np.count_nonzero(predicted) + np.count_nonzero(truth)
    return float(2 * np.count_nonzero(predicted & truth) / total) if total else 1.0


def hausdorff95(predicted: np.ndarray, truth: np.ndarray, spacing: Sequence[float] | None) -> float | None:
    """The larger of the two directed 95th percentiles between the surfaces. None if just one mask is empty."""
    if not (predicted.any() and truth.any()):
        return None if predicted.any() or truth.any() else 0.0
    first, second = (torch.from_numpy(region)[None, None] for region in (predicted, truth))
    return float(compute_hausdorff_distance(first, second, True, percentile=95, spacing=spacing))


def across_sites(scores: Mapping[str, Sequence[float]]) -> dict[str, Any]:
    """The paper's three figures, from each site's Dice per case. They are None where there is no site."""
    if not scores:
        return dict.fromkeys(("dice_acli", "dice_aimg", "vdice_acli"))
    means = [fmean(site) for site in scores.values()]
    pooled = fmean(score for site in scores.values() for score in site)
    return {"dice_acli": fmean(means), "dice_aimg": pooled, "vdice_acli": pvariance(means)}
