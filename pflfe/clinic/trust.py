"""Checks on every scan: how sure the model is, and whether the scan resembles what it was trained on."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from data_prep.remarks import Remark
from data_prep.scan import Scan, pixel_mm
from data_prep.schema import at_least, fraction
from data_prep.task import Task
from pflfe.clinic.features import describe
from pflfe.clinic.held_out import HeldOut, confidence
from pflfe.clinic.measures.findings import Findings
from pflfe.clinic.mirroring import describe_orientation, mirror_flags
from pflfe.clinic.segmenter import Prediction
from pflfe.networks import Ensemble
from pflfe.networks.inferer import ViewInferer, neighbourhoods
from pflfe.networks.outputs import ClassLogits
from pflfe.networks.patches import cut_patch, tiles
from transforms.samples import without_metadata

__all__ = ["Checks"]

_SLICES_COMPARED = 8
_COARSER = 1.25  # times the coarsest training scan's pixel
_SPARSER = 1.4  # times the widest distance between slices in training
_AIR_IN_CT = -500
_USUAL_LIMIT = 0.8  # of the confidence


class Checks:
    def __init__(
        self,
        min_confidence: float | None = _USUAL_LIMIT,
        max_distance: float = 1.7,
        fine_pixel_mm: float = 0.0,
        min_dice: float = 0.8,
        overconfidence: float = 0.0,
        withhold_under: float = 0.0,
    ) -> None:
        """Without `min_confidence`, the limit is where the model's overconfidence suggests a Dice of `min_dice`.

        `overconfidence` is the recipe's at hospitals that took no part; a site's held-out cases can only raise it.
        An outline with a confidence under `withhold_under` is not measured.
        Pixels up to `fine_pixel_mm` are never too coarse, whatever the site trained on.
        """
        fraction(min_confidence=min_confidence or 0, min_dice=min_dice, withhold_under=withhold_under)
        at_least(0, overconfidence=overconfidence, max_distance=max_distance, fine_pixel_mm=fine_pixel_mm)
        self.min_confidence, self.max_distance, self.fine_pixel_mm = min_confidence, max_distance, fine_pixel_mm
        self.min_dice, self.overconfidence, self.withhold_under = min_dice, overconfidence, withhold_under

    def __call__(
        self, scan: Scan, prediction: Prediction, task: Task, network: nn.Module, reference: dict[str, Any]
    ) -> Findings:
        sure, distance = confidence(prediction.probabilities, task.regions(prediction.labels)), None
        flags, image = _wrong_kind(scan, task), prediction.image
        if compared := [_compared(prediction, *pair) for pair in _with_references(network, reference)]:
            distance, nearest, known, slices, features = min(compared, key=lambda each: each[0])
            if scan.affine is not None:
                flags += _too_coarse(scan, known, self.fine_pixel_mm)
                logits = _logits(nearest, task, prediction.bfloat16)
                flags += mirror_flags(logits, slices, features, image.affine, known)
            if distance > self.max_distance:
                figures = f"distance {_beside_its_limit(distance, self.max_distance)}"
                flags.append(Remark("unlike_training", f"The scan does not resemble the training data ({figures})."))
        if prediction.unconfirmed:
            cause = "The model noticed a region that it is not sure enough of to outline."
            flags.append(Remark("unconfirmed", cause, "Look at the whole picture."))
        if sure is not None and sure < self.withhold_under:
            cause = f"The model found no outline that it believes (confidence {sure:.2f})."
            flags.append(Remark("not_believed", cause, "Check the series, and correct the outline."))
        elif sure is not None and sure < (limit := self._confidence_limit(reference)):
            figures = f"confidence {_beside_its_limit(sure, limit)}"
            flags.append(Remark("unsure", f"The model is unsure of this outline ({figures})."))
        return Findings(
            flags=flags, details={"confidence": sure, "distance_to_training": distance, "doubted": bool(flags)}
        )

    def calibration(self, reference: dict[str, Any]) -> HeldOut | None:
        own = HeldOut.stored(reference)
        return HeldOut(0, self.overconfidence) if self.overconfidence > (own.overconfidence if own else 0) else own

    def _confidence_limit(self, reference: dict[str, Any]) -> float:
        if self.min_confidence is not None:
            return self.min_confidence
        held_out = self.calibration(reference)
        return held_out.confidence_limit(self.min_dice) if held_out else _USUAL_LIMIT


def describe_training_data(
    network: nn.Module, task: Task, batches: Iterable[Tensor], scans: Iterable[Tensor], *, bfloat16: bool = False
) -> dict[str, Any]:
    """Means and spreads over many augmented images, and over the inner slices of whole `scans`. Nothing of any one."""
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
    """A model that holds nothing of any site's scans cannot make these."""
    return [
        "resemblance to the training data",
        *["pixel size", "slice distance", "mirroring"] * (task.kind == "volume"),
    ]


def _with_references(network: nn.Module, reference: dict[str, Any]) -> Iterator[tuple[nn.Module, dict[str, Any]]]:
    """The network, or each member of an ensemble, with what it knows of its training scans."""
    for_all = {key: value for key, value in reference.items() if key != "members"}
    if isinstance(network, Ensemble):
        for member, own in zip(network.members, reference["members"], strict=True):
            yield from _with_references(member, own | for_all)
    else:  # a published common model knows those of several sites
        yield from ((network, own | for_all) for own in reference.get("members", [{}]) if "mean" in own | for_all)


def _beside_its_limit(value: float, limit: float) -> str:
    """With enough digits to tell the two apart."""
    digits = next((each for each in range(2, 6) if round(value, each) != round(limit, each)), 6)
    return f"{value:.{digits}f}, limit {round(limit, digits):g}"


def _compared(
    prediction: Prediction, network: nn.Module, reference: dict[str, Any]
) -> tuple[float, nn.Module, dict[str, Any], Tensor, Tensor]:
    slices = _inner_items(without_metadata(prediction.image).float(), reference).to(next(network.parameters()).device)
    features = _standardised(describe(network, slices, prediction.noted, bfloat16=prediction.bfloat16), reference)
    return _distance(features) / reference["usual_distance"], network, reference, slices, features


def inner_indices(count: int) -> np.ndarray:
    """The slices of a scan, or its tiles, that the checks look at."""
    return np.unique((np.linspace(0.15, 0.85, _SLICES_COMPARED) * (count - 1)).round().astype(int))


def _inner_items(image: Tensor, reference: dict[str, Any]) -> Tensor:
    """From (channels, slices, rows, columns) to a batch."""
    if size := reference.get("patch_size"):
        corners = tiles(image.shape[1:], size)
        return torch.stack([cut_patch(image, corner, size) for corner in corners[inner_indices(len(corners))]])
    count = image.shape[1]
    return image.transpose(0, 1)[neighbourhoods(count, reference["neighbours"])[inner_indices(count)]].flatten(1, 2)


def _standardised(rows: Tensor, reference: dict[str, Any]) -> Tensor:
    return (rows - torch.tensor(reference["mean"])) / torch.tensor(reference["spread"])


def _distance(standardised: Tensor) -> float:
    return float(standardised.square().mean(1).sqrt().median())


def _wrong_kind(scan: Scan, task: Task) -> list[Remark]:
    """The signs that survive conversion to NIfTI."""
    if scan.affine is None:
        return []
    causes = []
    if not scan.frames and task.series.plane and scan.plane not in (None, task.series.plane):
        causes.append(f"The slices are {scan.plane}, and the model expects {task.series.plane} ones.")
    if not scan.frames and task.series.modality == "MR" and np.mean(scan.voxels < _AIR_IN_CT) > 0.05:
        causes.append("The values look like those of CT, and the model expects MR.")
    return [Remark("wrong_series", cause, f"Give a series that is {task.series}.") for cause in causes]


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
