"""Score a model on labelled cases, each on the scan's own grid."""

from collections.abc import Callable, Collection, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from data_prep.progress import progress
from data_prep.scan import Scan
from data_prep.sites.datalist import PreparedCase
from data_prep.task import Task
from pflfe.console import print_table
from pflfe.evaluation.measures import TOLERANCE, measured
from pflfe.evaluation.metrics import across_sites, dice, surface_scores
from pflfe.evaluation.seen import SEEN


class Outlined(NamedTuple):
    """A mask, with what the model says of it. That is kept beside the case's scores."""

    labels: np.ndarray
    said: dict[str, Any]


Segment = Callable[[Scan], np.ndarray | Outlined]


def outlined_by(segment: Segment, scan: Scan) -> Outlined:
    return found if isinstance(found := segment(scan), Outlined) else Outlined(found, {})


def score_site(
    segment: Segment,
    cases: Sequence[PreparedCase],
    task: Task,
    name: str,
    seen: Collection[str] = (),
    tolerance: float = TOLERANCE,
) -> dict[str, Any]:
    """`seen` are the ids of cases that the model has learned from."""
    empty, cases = (
        [case for case in cases if case.nothing_to_draw],
        [case for case in cases if not case.nothing_to_draw],
    )
    if not cases:
        return {"dice": None, "cases": []}
    scored = [
        score_case(segment, case, task, tolerance) | ({SEEN: True} if case.id in seen else {})
        for case in progress(cases, f"Scoring {name}", len(cases))
    ]
    if not any(case.get("true_ml") or case.get("true_pixels") for case in scored):
        return {"dice": None, "cases": []}  # a model that outlines nothing would score 1
    scores = site_means(name, scored, task)
    if empty:  # each would score 1 or 0, and the mean would tell how many there are
        outlined = [
            case.id for case in progress(empty, f"Checking {name}", len(empty)) if _outlines(segment, case, task)
        ]
        scores["nothing_to_draw"] = {"cases": len(empty), "outlined": outlined}
    return scores


def site_means(name: str, scored: list[dict[str, Any]], task: Task) -> dict[str, Any]:
    per_class = {target: fmean(own) for target in task.class_names if (own := _dice_of(target, scored))}
    dice_means = {key: fmean(case[key] for case in scored) for key in scored[0] if key.startswith("dice")}
    return {**dice_means, "classes": per_class, "measures": measured({name: scored}), "cases": scored}


def _outlines(segment: Segment, case: PreparedCase, task: Task) -> bool:
    regions = zip(task.class_names, task.regions(outlined_by(segment, case.read()[0]).labels), strict=True)
    return any(region.any() for target, region in regions if case.drew(target))


def false_outlines(site: dict[str, Any]) -> str:
    empty = site.get("nothing_to_draw")
    return f"{len(empty['outlined'])} of {empty['cases']}" if empty else "-"


def _dice_of(target: str, cases: Sequence[dict[str, Any]]) -> list[float]:
    return [case["classes"][target]["dice"] for case in cases if target in case["classes"]]


def score_case(segment: Segment, case: PreparedCase, task: Task, tolerance: float = TOLERANCE) -> dict[str, Any]:
    """On the classes that it drew."""
    scan, labels = case.read()
    assert labels is not None
    drawn = list(filter(case.drew, task.class_names))
    found = outlined_by(segment, scan)
    scores = score_labels(case.judged(found.labels), labels, scan, task, drawn, tolerance)
    return {"id": case.id, "group": case.group, **scores, **found.said}


def score_labels(
    predicted: np.ndarray, truth: np.ndarray, grid: Scan, task: Task, drawn: Collection[str], tolerance: float
) -> dict[str, Any]:
    pairs = zip(task.class_names, task.regions(predicted), task.regions(truth), strict=True)
    classes = {
        target: _score_region(ours, theirs, grid, tolerance) for target, ours, theirs in pairs if target in drawn
    }
    return {**_means(list(classes.values())), "classes": classes}


def _score_region(predicted: np.ndarray, truth: np.ndarray, scan: Scan, tolerance: float) -> dict[str, float | None]:
    distance, surface_dice = surface_scores(predicted, truth, scan.spacing, tolerance)
    scores = {"dice": dice(predicted, truth), "surface_dice": surface_dice}
    true_size, size = int(np.count_nonzero(truth)), int(np.count_nonzero(predicted))
    difference = size - true_size
    relative = 100 * difference / true_size if true_size else None
    if scan.affine is None:
        sizes = {"true_pixels": true_size, "predicted_pixels": size, "area_error_pixels": difference}
        return {**scores, "hd95_pixels": distance, **sizes, "area_error_percent": relative}
    held = scan.as_viewed(truth).any(axis=(1, 2))
    return {
        **scores,
        "dice_on_labelled_slices": dice(scan.as_viewed(predicted)[held], scan.as_viewed(truth)[held]),
        "hd95_mm": distance,
        "true_ml": true_size * scan.voxel_ml,
        "predicted_ml": size * scan.voxel_ml,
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
        target: across_sites({name: own for name, site in sites.items() if (own := _dice_of(target, site["cases"]))})
        for target in dict.fromkeys(target for site in sites.values() for target in site["classes"])
    }
    summary["measures"] = measured({name: site["cases"] for name, site in sites.items()})
    return {**summary, "sites": sites, "unscored_sites": unscored}


def split_unscored(scores: dict[str, dict[str, Any]]) -> tuple[dict[str, dict[str, Any]], list[str]]:
    """The sites that had test cases, and the names of the others."""
    sites = {name: site for name, site in scores.items() if site["dice"] is not None}
    return sites, [name for name in scores if name not in sites]


def print_figures(metrics: dict[str, Any]) -> None:
    for name in metrics.get("unscored_sites", ()):
        print(f"{name} has a model and no score: it has no test case with an outline in its mask.")
    if metrics["dice_acli"] is not None:
        print("Dice_ACli {dice_acli:.4f}  Dice_AImg {dice_aimg:.4f}  VDice_ACli {vdice_acli:.5f}".format(**metrics))


def print_sites(metrics: dict[str, Any]) -> None:
    classes = list(metrics["classes"]) if len(metrics["classes"]) > 1 else []
    rows: list[list[object]] = [["site", "test cases", "Dice", *classes]]
    for name, site in metrics["sites"].items():
        rows.append([name, len(site["cases"]), site["dice"], *(site["classes"].get(target, "-") for target in classes)])
    print_table(rows)
    if any("-" in row[1:] for row in rows):
        print("-: not drawn there. A case's Dice is the mean over the classes that it drew.")
    for name, site in metrics["sites"].items():
        if "nothing_to_draw" in site:
            print(f"{name}: {false_outlines(site)} image(s) with nothing to draw got an outline. They have no Dice.")
    print_figures(metrics)


def count_seen(site: dict[str, Any]) -> int:
    return sum(SEEN in case for case in site["cases"])


def seen_warnings(sites: dict[str, dict[str, Any]]) -> list[str]:
    return [
        f"{name}: {count} of the {len(site['cases'])} scored case(s) are of patients used in training. "
        "They are no test cases, and flatter the scores."
        for name, site in sites.items()
        if (count := count_seen(site))
    ]
