"""The size of each class, and what any outline is flagged for."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from scipy import ndimage

from data_prep.errors import InputError
from data_prep.scan import Scan
from data_prep.task import Task
from pflfe.clinic.held_out import HeldOut
from pflfe.clinic.measures.findings import Findings, Measurement
from pflfe.clinic.measures.inputs import Given, Input
from pflfe.clinic.segmenter import Prediction

PRIVATE_SCHEME = "99PFLFE"
VOLUME_UNIT = ("cm3", "UCUM", "cubic centimeter")  # a millilitre, as DICOM's CID 7462 lists it
Term = tuple[str, str, str]  # DICOM's code, scheme and meaning
Coded = dict[str, tuple[Term, Term, Term | None]]  # the name, unit and method of a measurement, by its key
_BY_OWN_CASES = " like the site's own. It is estimated from {} held-out case(s)"
_BY_THE_RECIPE = ". It is estimated from this recipe's errors at hospitals that took no part in training"
STRAY_SHARE = 0.1  # of the mask: smaller islands are the usual specks


class Regions:
    """The size of each class. The base of the others."""

    title = "Segmentation"
    interval_note = "The interval is meant to hold the volume of an expert's outline in 9 of 10 scans{}."
    inputs: ClassVar[tuple[Input, ...]] = ()
    procedure: ClassVar[Term] = ("363679005", "SCT", "Imaging procedure")
    coded: ClassVar[Coded] = {}  # what the structured report holds besides each class's size
    lesions: ClassVar[bool] = False  # abnormal structures, in DICOM's terms
    plausible_ml: Sequence[float] = ()

    def __init__(self, plausible_ml: list[float] | None = None) -> None:
        """The least and the most of each class in turn, such as [800, 3500, 50, 900]. A most of 0 is no limit."""
        self.plausible_ml = plausible_ml or ()

    def check(self, task: Task) -> None:
        """Refuse a task that these measurements make no sense for."""
        if len(self.plausible_ml) not in (0, 2 * len(task.classes)):
            raise InputError(f"'plausible_ml' needs the least and the most of each of the {len(task.classes)} classes.")

    def __call__(self, scan: Scan, prediction: Prediction, task: Task, given: Given) -> Findings:
        findings = Findings(withheld=_resting_on(prediction.missing, task))
        suffix, word, unit = ("area_percent", "area", "%") if scan.affine is None else ("volume_ml", "volume", "mL")
        for index, (target, region) in enumerate(zip(task.classes, task.regions(prediction.labels), strict=True)):
            name, said = target.name, target.name.replace("_", " ")
            size = None if name in findings.withheld else size_of(scan, region)
            interval = f"{name}_volume_interval_ml" * (scan.affine is not None and not target.inside)
            decimals = 2 if scan.affine is not None and size and size < 10 else 1
            label = f"{said.capitalize()} {word}"
            findings.measurements.append(
                Measurement(f"{name}_{suffix}", label, size, unit, decimals, True, False, interval)
            )
            least, most = self.plausible_ml[2 * index : 2 * index + 2] or (0, 0)
            if size is None and name not in findings.withheld and prediction.labels.any():
                findings.note("no_outline", f"No {said} was outlined, so it has no volume.")
            elif size and most and not least <= size <= most:
                cause = f"The {said}'s volume is unlike any in training: outside {least:g} to {most:g} mL."
                findings.flag("unusual_volume", cause, "Check the outline.")
        flag_extent(findings, scan, prediction, "The outline", task.series.plane or "axial")
        return findings

    def followed(self, task: Task) -> list[Measurement]:
        """What is compared with a patient's earlier studies. Two pictures need not show the same place."""
        names = task.class_names if task.kind == "volume" else []
        return [
            Measurement(f"{name}_volume_ml", f"{name.replace('_', ' ').capitalize()} volume", None, "mL")
            for name in names
        ]

    def add_interval(self, findings: Findings, held_out: HeldOut | None) -> None:
        """From how far the model erred on the site's own cases."""
        volumes = {own.interval_key: own.value for own in findings.measurements if own.interval_key and own.value}
        if volumes and held_out:
            sure = findings.details["confidence"]
            self.bound(findings, {key: held_out.volume_interval(volume, sure) for key, volume in volumes.items()})
            source = _BY_OWN_CASES.format(held_out.cases) if held_out.cases else _BY_THE_RECIPE
            findings.note("interval", self.interval_note.format(source))
        elif volumes:
            findings.note(
                "no_interval", "The volume has no interval, as this bundle knows no held-out case with a mask."
            )

    def bound(self, findings: Findings, intervals: Mapping[str, Any]) -> None:
        """Give the volumes these intervals, by their keys, and other measurements those that follow from them."""
        findings.measurements = [
            replace(own, interval=tuple(interval))
            if own.value and (interval := intervals.get(own.interval_key))
            else own
            for own in findings.measurements
        ]

    def _require(self, task: Task, kind: str, classes: int | None = None) -> None:
        if task.kind != kind or classes not in (None, len(task.classes)):
            raise InputError(
                f"'measurements' names {type(self).__name__}, which does not fit the task '{task.name}'. "
                "Set its _target_ to pflfe.clinic.measures.Regions."
            )


def size_of(scan: Scan, region: np.ndarray) -> float | None:
    """No region is no volume. A share of a picture can be nought."""
    return scan.size_of(region) if scan.affine is None or region.any() else None


def _resting_on(missing: Collection[str], task: Task) -> set[str]:
    """These classes, and the parts that share out a whole with one of them, or share out one of them."""
    families = ([name, *task.parts_of(name)] for name in task.class_names)
    return {*missing, *(part for family in families if set(family) & set(missing) for part in family[1:])}


def extent(region: np.ndarray) -> list[int]:
    """From the first to the last voxel along each axis."""
    boxes = ndimage.find_objects(region.astype(np.uint8))
    return [side.stop - side.start for side in boxes[0]] if boxes else [0] * region.ndim


def touches_edge(region: np.ndarray, visible: np.ndarray) -> bool:
    """Within the slices, which lie on the first axis."""
    return bool((region & ~ndimage.binary_erosion(visible, np.ones((1, 3, 3)), mask=region)).any())


def flag_extent(
    findings: Findings, scan: Scan, prediction: Prediction, subject: str, plane: str, code: str = "at_edge"
) -> None:
    mask = prediction.labels > 0
    if not mask.any():
        return
    viewed = scan.as_viewed(mask, plane)
    if touches_edge(viewed, scan.as_viewed(prediction.field_of_view(), plane)):
        cause = f"{subject} touches the edge of the scan or of the model's field of view."
        findings.flag(code, cause, "If the scan shows more of it, correct the outline.")
    if scan.affine is not None and viewed[[0, -1]].any() and not findings.cut_off:
        findings.note("at_end_slice", f"{subject} reaches an end slice, so a little of it may lie outside the scan.")
    share = np.count_nonzero((prediction.probabilities > 0.5).any(0) & ~mask) / np.count_nonzero(mask)
    if share > STRAY_SHARE:
        findings.flag(
            "stray_parts", f"The model also marked separate parts, {share:.0%} of this size. They were left out."
        )
