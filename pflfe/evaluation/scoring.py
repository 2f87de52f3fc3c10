"""Score a site's model: quickly on the network's grid during training, and in full on the scans' own grids."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import nn

from data_prep.progress import progress
from data_prep.scan import Scan
from data_prep.sites.datalist import PreparedCase
from data_prep.task import Task
from pflfe.evaluation.metrics import across_sites, dice, hausdorff95
from pflfe.federation.site import Site


@torch.no_grad()
def validation_dice(network: nn.Module, site: Site) -> float:
    """The mean over scans and classes, from one plain pass: no mirroring and no post-processing."""
    network.eval()
    index = np.concatenate(site.validation.scans)
    counts = []
    for start in range(0, len(index), site.settings.batch_size):
        batch = site.validation.take(index[start : start + site.settings.batch_size], site.device)
        predicted = network(batch["image"].contiguous(memory_format=torch.channels_last)) > 0
        truth = batch["label"] > 0.5
        counts.append(torch.stack([2 * (predicted & truth).sum((2, 3)), predicted.sum((2, 3)) + truth.sum((2, 3))], 1))
    scans = torch.cat(counts).cpu().split([len(scan) for scan in site.validation.scans])
    overlap, total = torch.stack([scan.sum(0) for scan in scans]).unbind(1)
    return float(torch.where(total > 0, overlap / total, 1.0).mean())


def score_site(
    segment: Callable[[Scan], np.ndarray], cases: Sequence[PreparedCase], task: Task, name: str
) -> dict[str, Any]:
    if not cases:
        return {"dice": None, "cases": []}
    scored = []
    for case in progress(cases, f"Scoring {name}", len(cases)):
        scan, labels = case.read()
        assert labels is not None
        pairs = zip(task.class_names, task.regions(segment(scan)), task.regions(labels), strict=True)
        classes = {target: _score_region(predicted, truth, scan) for target, predicted, truth in pairs}
        scored.append({"id": case.id, "group": case.group, **_means(list(classes.values())), "classes": classes})
    per_class = {target: fmean(case["classes"][target]["dice"] for case in scored) for target in task.class_names}
    dice_means = {key: fmean(case[key] for case in scored) for key in scored[0] if key.startswith("dice")}
    return {**dice_means, "classes": per_class, "cases": scored}


def _score_region(predicted: np.ndarray, truth: np.ndarray, scan: Scan) -> dict[str, float | None]:
    scores = {"dice": dice(predicted, truth)}
    distance = hausdorff95(predicted, truth, scan.spacing)
    difference = int(np.count_nonzero(predicted)) - int(np.count_nonzero(truth))
    relative = 100 * difference / int(np.count_nonzero(truth)) if truth.any() else None
    if scan.affine is None:
        return {**scores, "hd95_pixels": distance, "area_error_pixels": difference, "area_error_percent": relative}
    held = scan.as_viewed(truth).any(axis=(1, 2))
    return {
        **scores,
        "dice_on_labelled_slices": dice(scan.as_viewed(predicted)[held], scan.as_viewed(truth)[held]),
        "hd95_mm": distance,
        "volume_error_ml": difference * scan.voxel_ml,
        "volume_error_percent": relative,
    }


def _means(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """Undefined wherever one class's figure is."""
    columns = {key: [row[key] for row in rows] for key in rows[0]}
    return {key: None if None in values else fmean(values) for key, values in columns.items()}


def summarise(scores: dict[str, dict[str, Any]]) -> dict[str, Any]:
    sites, unscored = split_unscored(scores)

    def figures(pick: Callable[[dict[str, Any]], float]) -> dict[str, float]:
        return across_sites({name: [pick(case) for case in site["cases"]] for name, site in sites.items()})

    first: dict[str, Any] = next(iter(sites.values()), {"classes": {}})
    summary: dict[str, Any] = {**figures(lambda case: case["dice"])}
    if "dice_on_labelled_slices" in first:
        summary["on_labelled_slices"] = figures(lambda case: case["dice_on_labelled_slices"])
    summary["classes"] = {
        target: figures(lambda case, target=target: case["classes"][target]["dice"])  # type: ignore[misc]
        for target in first["classes"]
    }
    return {**summary, "sites": sites, "unscored_sites": unscored}


def split_unscored(scores: dict[str, dict[str, Any]]) -> tuple[dict[str, dict[str, Any]], list[str]]:
    """The sites that had test cases, and the names of the others."""
    sites = {name: site for name, site in scores.items() if site["dice"] is not None}
    return sites, [name for name in scores if name not in sites]
