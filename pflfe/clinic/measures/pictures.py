"""Polyps in an endoscope's frame, and the optic disc and cup in a photograph of the fundus."""

from dataclasses import replace
from typing import ClassVar

import numpy as np
from scipy import ndimage

from data_prep.parts import parts_of
from data_prep.remarks import Remark
from data_prep.scan import Scan
from data_prep.task import Task
from pflfe.clinic.measures.findings import Findings, Measurement
from pflfe.clinic.measures.inputs import Given
from pflfe.clinic.measures.lesions import measure_lesion
from pflfe.clinic.measures.regions import PRIVATE_SCHEME, STRAY_SHARE, Coded, Regions, extent, touches_edge
from pflfe.clinic.outlines import outlines
from pflfe.clinic.segmenter import Prediction

_RATIO = ("vcdr", PRIVATE_SCHEME, "Vertical cup-to-disc ratio")
_DARK = 12  # of 255: the black around a fundus camera's field


class Polyps(Regions):
    """Count the outlined regions, and give each one's box, diameter and area.

    Args:
        plausible_ml: A picture has no volume, so leave this out, or give null.
    """

    title = "Polyp outlines"
    coded: ClassVar[Coded] = {
        "polyp_count": (("polyp-count", PRIVATE_SCHEME, "Number of regions"), ("1", "UCUM", "no units"), None)
    }

    def __init__(self, plausible_ml: list[float] | None = None) -> None:
        super().__init__(plausible_ml)

    def check(self, task: Task) -> None:
        self._require(task, "picture")

    def lesion_classes(self, task: Task) -> list[str]:
        return task.class_names

    def __call__(self, scan: Scan, prediction: Prediction, task: Task, given: Given) -> Findings:
        polyps = []
        for part, corner in parts_of(scan.as_viewed(prediction.labels > 0)):
            lesion = measure_lesion(scan, part, corner)
            outer = max(outlines(part[0]), key=lambda ring: np.ptp(ring, axis=0).sum())
            sizes = {key: lesion[key] for key in ("box", "diameter_pixels", "area_percent")}
            polyps.append(sizes | {"outline": (outer + corner[1:])[:, ::-1].tolist()})
        return Findings(
            [
                Measurement("polyp_count", "Regions outlined as polyp", len(polyps), "", 0, headline=True),
                Measurement("area_percent", "Share of the frame", scan.size_of(prediction.labels), "%"),
            ],
            notes=[Remark("no_scale", "Sizes are in pixels: one frame has no scale, so millimetres are withheld.")],
            details={"polyps": polyps},
        )


class Fundus(Regions):
    """Measure the optic disc and cup, and their vertical ratio.

    Args:
        plausible_ml: A picture has no volume, so leave this out, or give null.
    """

    title = "Optic disc and cup"
    coded: ClassVar[Coded] = {"vertical_cup_to_disc_ratio": (_RATIO, ("{ratio}", "UCUM", "ratio"), None)}

    def __init__(self, plausible_ml: list[float] | None = None) -> None:
        super().__init__(plausible_ml)

    def check(self, task: Task) -> None:
        self._require(task, "picture", classes=2)

    def __call__(self, scan: Scan, prediction: Prediction, task: Task, given: Given) -> Findings:
        disc, cup = task.regions(prediction.labels)
        disc_height, cup_height = extent(disc)[0], extent(cup)[0]
        visible = prediction.field_of_view() & (scan.voxels.max(2) > _DARK)
        predicted_cup = prediction.probabilities[1] > 0.5
        flags = []
        if disc.any() and touches_edge(disc[None], ndimage.binary_fill_holes(visible)[None]):
            flags.append(
                Remark("disc_cut", "The disc is cut off by the edge of the picture, so the ratio is withheld.")
            )
        has_disc, has_cup = (name not in prediction.missing for name in task.class_names)
        if disc.any() and has_cup and not cup.any():
            flags.append(Remark("no_cup", "No cup was outlined inside the disc, so the ratio is withheld."))
        elif np.count_nonzero(predicted_cup & ~disc) > STRAY_SHARE * np.count_nonzero(predicted_cup):
            flags.append(
                Remark("cup_outside", "The model put part of the cup outside the disc, so the ratio is withheld.")
            )
        ratio = cup_height / disc_height if disc_height and has_disc and has_cup and not flags else None
        measurements = [
            Measurement("vertical_cup_to_disc_ratio", "Vertical cup-to-disc ratio", ratio, "", 2, headline=True),
            Measurement("disc_height_pixels", "Height of the disc", (has_disc and disc_height) or None, "pixels", 0),
            Measurement("cup_height_pixels", "Height of the cup", (has_cup and cup_height) or None, "pixels", 0),
        ]
        given_by = [tuple(task.class_names), *((name,) for name in task.class_names)]
        return Findings([replace(each, classes=own) for each, own in zip(measurements, given_by, strict=True)], flags)
