"""Scores of one predicted region against the true one, and their summary over sites."""

from collections.abc import Mapping, Sequence
from statistics import fmean, pvariance
from typing import Any

import numpy as np
from scipy import ndimage, spatial


def dice(predicted: np.ndarray, truth: np.ndarray) -> float:
    """Two empty masks score 1."""
    total = np.count_nonzero(predicted) + np.count_nonzero(truth)
    return float(2 * np.count_nonzero(predicted & truth) / total) if total else 1.0


def hausdorff95(predicted: np.ndarray, truth: np.ndarray, spacing: Sequence[float] | None) -> float | None:
    """The larger of the two directed 95th percentiles between the surfaces. None if just one mask is empty."""
    if not (predicted.any() and truth.any()):
        return None if predicted.any() or truth.any() else 0.0
    (box,) = ndimage.find_objects((predicted | truth).astype(np.uint8))
    first, second = (
        np.argwhere(region[box] & ~ndimage.binary_erosion(region[box])) * (spacing or 1)
        for region in (predicted, truth)
    )
    return float(max(np.percentile(spatial.KDTree(b).query(a)[0], 95) for a, b in ((first, second), (second, first))))


def across_sites(scores: Mapping[str, Sequence[float]]) -> dict[str, Any]:
    """The paper's three figures, from each site's Dice per case. They are None where there is no site."""
    if not scores:
        return dict.fromkeys(("dice_acli", "dice_aimg", "vdice_acli"))
    means = [fmean(site) for site in scores.values()]
    pooled = fmean(score for site in scores.values() for score in site)
    return {"dice_acli": fmean(means), "dice_aimg": pooled, "vdice_acli": pvariance(means)}
