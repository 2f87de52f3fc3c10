"""Checks on every scan: how sure the model is, and whether the scan resembles what it was trained on."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from data_prep.remarks import Remark
from data_prep.scan import Scan, pixel_mm
from data_prep.schema import at_least, fraction
from data_prep.task import Task
from pflfe.clinic.features import describe
from pflfe.clinic.flags import Effect, codes_with
from pflfe.clinic.held_out import BY_CLASS, HeldOut
from pflfe.clinic.measures.findings import LOOSE_CHECKS, Findings, in_words
from pflfe.clinic.mirroring import describe_orientation, mirror_flags
from pflfe.clinic.planned_series import wrong_values
from pflfe.clinic.segmenter import Prediction
from pflfe.networks import Ensemble
from pflfe.networks.inferer import ViewInferer, neighbourhoods
from pflfe.networks.outputs import ClassLogits
from pflfe.networks.patches import cut_patch, tiles
from transforms.samples import without_metadata

__all__ = ["Checks"]

FLAT_PATCH = "flat_patch"  # in a reference: the rows and columns on which a 2D network trained, if not whole slices
_SLICES_COMPARED = 8
_COARSER = 1.25  # times the coarsest training scan's pixel
_SPARSER = 1.4  # times the widest distance between slices in training
_FLAT, _FEW_SHADES = 0.5, 64  # a share of the outline, and a count in the scan
_USUAL_LIMIT = 0.8  # of the confidence
# The loosest limits of the bundles that pFLFE ships.
_AT_LEAST = {"min_confidence": _USUAL_LIMIT, "min_dice": 0.8, "withhold_under": 0.7}
_AT_MOST = {"max_distance": 2.5, "fine_pixel_mm": 1.6}
_OF_ANOTHER_KIND = codes_with(Effect.UNFAMILIAR)


class Checks:
    """The limits at which a result is flagged, or its measurements withheld. Each class is judged alone.

    Args:
        min_confidence: A fixed limit of the confidence. With null, the limit is where the class's overconfidence
            suggests a Dice of `min_dice`.
        max_distance: The limit of the distance to the training data, at which about 1 is usual.
        fine_pixel_mm: Pixels up to this size are never too coarse, whatever the site trained on.
        min_dice: The Dice under which an outline is doubted. A class that scored less when it was tested says so.
        overconfidence: The least that is allowed for, as a site's few held-out cases can be lucky. The default is the
            prostate's at hospitals that took no part in training.
        withhold_under: A class with a lower confidence is not measured.
    """

    def __init__(
        self,
        min_confidence: float | None = _USUAL_LIMIT,
        max_distance: float = 1.7,
        fine_pixel_mm: float = 0.0,
        min_dice: float = 0.8,
        overconfidence: float = 2.0,
        withhold_under: float = 0.7,
    ) -> None:
        fraction(min_confidence=min_confidence or 0, min_dice=min_dice, withhold_under=withhold_under)
        at_least(0, overconfidence=overconfidence, max_distance=max_distance, fine_pixel_mm=fine_pixel_mm)
        self.min_confidence, self.max_distance, self.fine_pixel_mm = min_confidence, max_distance, fine_pixel_mm
        self.min_dice, self.overconfidence, self.withhold_under = min_dice, overconfidence, withhold_under

    def __call__(
        self, scan: Scan, prediction: Prediction, task: Task, network: nn.Module, reference: dict[str, Any]
    ) -> Findings:
        findings, distance, image = Findings(flags=_wrong_kind(scan, task)), None, prediction.image
        findings.flags += _painted_over(scan, prediction.labels, task)
        if compared := [_compared(prediction, *pair) for pair in _with_references(network, reference)]:
            distance, nearest, known, slices, features = min(compared, key=lambda each: each[0])
            if scan.affine is not None:
                findings.flags += _too_coarse(scan, coarsest_grid([reference]), self.fine_pixel_mm)
                logits = _logits(nearest, task, prediction.bfloat16)
                findings.flags += mirror_flags(logits, slices, features, image.affine, known)
            if distance > self.max_distance:
                figures = f"distance {_beside_its_limit(distance, self.max_distance)}"
                findings.flag("unlike_training", f"The scan does not resemble the training data ({figures}).")
        if any(flag.code in _OF_ANOTHER_KIND for flag in findings.flags):
            findings.unbounded = set(task.class_names)  # the held-out cases say nothing of such a scan
        if prediction.unconfirmed:
            cause = "The model noticed a region that it is not sure enough of to outline."
            findings.flag("unconfirmed", cause, "Look at the whole picture.")
        by_class, held_out = prediction.confidences(task), self.calibration(reference, task)
        outlined = {name: sure for name, sure in by_class.items() if sure is not None}
        for name, sure in outlined.items():
            self._judge(findings, name, sure, held_out[name], alone=len(task.classes) == 1)
        self._tell_of_poor_classes(findings, {name: held_out[name] for name in by_class})
        findings.notes += self.loosened()
        findings.details = {
            "confidence": min(outlined.values(), default=None),
            BY_CLASS: by_class,
            "distance_to_training": distance,
            "doubted": bool(findings.flags),
        }
        return findings

    def loosened(self) -> list[Remark]:
        """A model brings its own limits, so a result without flags must say if they were hard to raise."""
        own = {key: value for key, value in vars(self).items() if value is not None}
        loose = {key: usual for key, usual in _AT_LEAST.items() if own.get(key, usual) < usual}
        loose |= {key: usual for key, usual in _AT_MOST.items() if own[key] > usual}
        said = ", ".join(f"{key} is {own[key]:g} for {usual:g}" for key, usual in loose.items())
        cause = f"This model's checks are looser than pFLFE's own ({said}), so a poor outline may have no flag."
        return [Remark(LOOSE_CHECKS, cause)] * bool(loose)

    def calibration(self, reference: Mapping[str, Any], task: Task) -> dict[str, HeldOut]:
        """Give each class's calibration. Held-out cases can only raise its overconfidence above the recipe's."""
        stored = {name: HeldOut.stored(reference, name) for name in task.class_names}
        least = {"cases": 0, "overconfidence": self.overconfidence}
        return {
            name: own if own.overconfidence >= self.overconfidence else replace(own, **least)  # type: ignore[arg-type]
            for name, own in stored.items()
        }

    def _judge(self, findings: Findings, name: str, sure: float, held_out: HeldOut, *, alone: bool) -> None:
        said = in_words([name])
        if sure < self.withhold_under:
            cause = f"The model found no {'outline' if alone else said} that it believes (confidence {sure:.2f})."
            flag = Remark("not_believed", cause, "Check the series, and correct the outline.")
        elif sure < (limit := self._confidence_limit(held_out)):
            subject = "this outline" if alone else f"the {said}"
            flag = Remark("unsure", f"The model is unsure of {subject} (confidence {_beside_its_limit(sure, limit)}).")
        else:
            return
        if flag.code == "not_believed" or name in findings.unbounded:
            findings.spoiled[name] = flag
        findings.flags.append(flag)

    def _confidence_limit(self, held_out: HeldOut) -> float:
        if self.min_confidence is not None:
            return self.min_confidence
        return held_out.confidence_limit(self.min_dice) if held_out.overconfidence else _USUAL_LIMIT

    def _tell_of_poor_classes(self, findings: Findings, held_out: Mapping[str, HeldOut]) -> None:
        for name, own in held_out.items():
            said, figure = in_words([name]), "" if own.dice is None else f" (Dice {own.dice:.2f})"
            if own.poor:
                cause = f"The model outlined the {said} poorly when it was tested on held-out patients{figure}."
                findings.flag("tested_poorly", cause, "Check that outline slice by slice.")
            elif own.dice is not None and own.dice < self.min_dice:
                findings.note("tested_weakly", f"The model did only fairly on the {said} of held-out patients{figure}.")


def coarsest_grid(references: Iterable[Mapping[str, Any]]) -> dict[str, float]:
    """Find the coarsest pixel and the widest distance between slices that any of these models was trained on."""
    known = [own for each in references for own in (each, coarsest_grid(each["members"]) if "members" in each else {})]
    keys = ("coarsest_pixel_mm", "widest_slice_mm")
    return {key: max(found) for key in keys if (found := [own[key] for own in known if own.get(key)])}


def describe_training_data(
    network: nn.Module, task: Task, batches: Iterable[Tensor], scans: Iterable[Tensor], *, bfloat16: bool = False
) -> dict[str, Any]:
    """Summarise the features of many augmented images and of whole `scans`. Nothing of a single scan is kept."""
    rows = torch.cat([describe(network, images, bfloat16=bfloat16) for images in batches])
    mean, spread = rows.mean(0), rows.std(0)
    spread = spread + 0.01 * spread.mean() + 1e-9  # a channel that never fired must not decide alone
    reference = {"mean": mean.tolist(), "spread": spread.tolist()}
    described = ((items, _standardised(describe(network, items, bfloat16=bfloat16), reference)) for items in scans)
    usual = max(_distance(_standardised(rows, reference)), 1e-9)
    return {**reference, "usual_distance": usual, **describe_orientation(_logits(network, task, bfloat16), described)}


def _logits(network: nn.Module, task: Task, bfloat16: bool) -> ClassLogits:
    return ClassLogits(network, task, ViewInferer(None, bfloat16=bfloat16))


def checks_that_need_scans(task: Task) -> list[str]:
    """Name the checks that a model cannot make if it holds no statistics of any site's scans."""
    return [
        "resemblance to the training data",
        *["pixel size", "slice distance", "mirroring"] * (task.kind == "volume"),
    ]


def _with_references(network: nn.Module, reference: dict[str, Any]) -> Iterator[tuple[nn.Module, dict[str, Any]]]:
    """Yield the network, or each member of an ensemble, with the statistics of its training scans."""
    for_all = {key: value for key, value in reference.items() if key != "members"}
    if isinstance(network, Ensemble):
        for member, own in zip(network.members, reference["members"], strict=True):
            yield from _with_references(member, own | for_all)
    else:  # a published common model knows those of several sites
        yield from ((network, own | for_all) for own in reference.get("members", [{}]) if "mean" in own | for_all)


def _beside_its_limit(value: float, limit: float) -> str:
    """Format a value and its limit with enough digits to tell them apart."""
    digits = next((each for each in range(2, 6) if round(value, each) != round(limit, each)), 6)
    return f"{value:.{digits}f}, limit {round(limit, digits):g}"


def _compared(
    prediction: Prediction, network: nn.Module, reference: dict[str, Any]
) -> tuple[float, nn.Module, dict[str, Any], Tensor, Tensor]:
    slices = _inner_items(without_metadata(prediction.image).float(), reference).to(next(network.parameters()).device)
    features = _standardised(describe(network, slices, prediction.noted, bfloat16=prediction.bfloat16), reference)
    return _distance(features) / reference["usual_distance"], network, reference, slices, features


def inner_indices(count: int) -> np.ndarray:
    """Choose the slices of a scan, or its tiles, that the checks look at."""
    return np.unique((np.linspace(0.15, 0.85, _SLICES_COMPARED) * (count - 1)).round().astype(int))


def _inner_items(image: Tensor, reference: dict[str, Any]) -> Tensor:
    """Cut the batch for the checks from an image of (channels, slices, rows, columns)."""
    if size := reference.get("patch_size"):
        corners = tiles(image.shape[1:], size)
        return torch.stack([cut_patch(image, corner, size) for corner in corners[inner_indices(len(corners))]])
    around = neighbourhoods(image.shape[1], reference["neighbours"])
    size = reference.get(FLAT_PATCH) or image.shape[2:]
    corners = tiles(image.shape[1:], [1, *size])
    chosen = corners[inner_indices(len(corners))]
    items = [cut_patch(image[:, around[index]], [0, *corner], [around.shape[1], *size]) for index, *corner in chosen]
    return torch.stack(items).transpose(1, 2).flatten(1, 2)


def _standardised(rows: Tensor, reference: dict[str, Any]) -> Tensor:
    return (rows - torch.tensor(reference["mean"])) / torch.tensor(reference["spread"])


def _distance(standardised: Tensor) -> float:
    return float(standardised.square().mean(1).sqrt().median())


def _wrong_kind(scan: Scan, task: Task) -> list[Remark]:
    """Flag a series of the wrong plane or modality, by the signs that survive conversion to NIfTI."""
    if scan.affine is None:
        return []
    causes = []
    if not scan.frames and task.series.plane and scan.plane not in (None, task.series.plane):
        causes.append(f"The slices are {scan.plane}, and the model expects {task.series.plane} ones.")
    flags = [Remark("wrong_series", cause, f"Give a series that is {task.series}.") for cause in causes]
    return flags + wrong_values(scan, task.series)


def _painted_over(scan: Scan, labels: np.ndarray, task: Task) -> list[Remark]:
    """Tissue in MR is never of one value, unless it is clipped. A network can be sure of such a patch all the same."""
    if scan.affine is None or task.series.modality != "MR" or not labels.any():
        return []
    inside = scan.voxels[labels > 0]
    flat = np.mean(inside == (value := np.median(inside))) > _FLAT and value < scan.voxels.max()
    textured = flat and len(np.unique(scan.voxels[::4, ::4])) > _FEW_SHADES
    cause = "Most of the outline has a single grey value, as where an image was painted over."
    return [Remark("painted_over", cause, "Export the original series.")] * bool(textured)


def _too_coarse(scan: Scan, reference: dict[str, Any], fine_pixel_mm: float) -> list[Remark]:
    assert scan.affine is not None
    flags = []
    if (pixel := pixel_mm(scan.affine)) > max(fine_pixel_mm, _COARSER * reference["coarsest_pixel_mm"]):
        cause = (
            f"The pixels ({pixel:.2g} mm) are much coarser than any that the model was trained on "
            f"({reference['coarsest_pixel_mm']:.2g} mm). It may be another kind of series."
        )
        flags.append(Remark("coarse_pixels", cause))
    if (widest := reference.get("widest_slice_mm")) and scan.slice_mm > _SPARSER * widest:
        cause = (
            f"The slices lie much further apart ({scan.slice_mm:.2g} mm) than any that the model was trained on "
            f"({widest:.2g} mm). Some may be missing."
        )
        flags.append(Remark("sparse_slices", cause, "Export the whole series again, or correct the outline."))
    return flags
