"""What a result says of a mask: measurements and geometric flags, and never a diagnosis."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from scipy import ndimage
from skimage import measure

from data_prep.errors import InputError
from data_prep.remarks import Remark
from data_prep.scan import Scan
from data_prep.task import Task
from pflfe.clinic.outlines import outlines
from pflfe.clinic.segmenter import Prediction

__all__ = ["Fundus", "Polyps", "Prostate", "ProstateZones", "Regions"]

_STRAY_SHARE = 0.1  # of the mask: smaller islands are the usual specks
# Of the largest slice's area, in an end slice. In 50 whole glands it is at most 0.45, and rarely above 0.3.
_CUT, _PERHAPS_CUT = 0.45, 0.3
# The same in the slice before it. A network that sees nothing beyond the end slice may outline little there.
_PERHAPS_CUT_NEXT = 0.5
_ELLIPSOID = 0.52  # as in PI-RADS v2.1
# Each measurement that can have an interval, and the key of that in result.json.
INTERVAL_KEYS = {"volume_ml": "volume_interval_ml", "psa_density": "psa_density_interval"}
# The codes of flags with which no size can be stood behind: whoever drew the outline, or unless a person did.
SPOIL_ANY_OUTLINE = {"no_spacing", "gland_cut", "gland_at_edge", "no_gland", "gland_not_learned"}
SPOIL_THE_MODELS = {"sparse_slices", "wrong_series", "looks_like_a_mask", "implausible_volume"}
_DARK = 12  # of 255: the black around a fundus camera's field


@dataclass(frozen=True)
class Measurement:
    key: str  # in result.json and summary.csv
    label: str
    value: float | None  # None where it is withheld
    unit: str = ""
    decimals: int = 1
    headline: bool = False
    interval: tuple[float, float] | None = field(default=None, repr=False)  # the repr seeds a result's UIDs

    def __str__(self) -> str:
        if self.value is None:
            return "withheld"
        return f"{self.value:.{self.decimals}f} {self.unit}".strip() + f" ({self.bounds})" * bool(self.interval)

    @property
    def bounds(self) -> str:
        return " to ".join(f"{bound:.{self.decimals}f}" for bound in self.interval or ())


@dataclass
class Findings:
    measurements: list[Measurement] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)  # further keys of result.json
    cut_off: bool = False  # the scan holds only part of the structure
    withheld: set[str] = field(default_factory=set)  # the classes whose size stands in no output

    def withhold(self, task: Task) -> None:
        """All but what was given."""
        self.withheld = set(task.class_names)
        self.measurements = [each if each.key == "psa" else replace(each, value=None) for each in self.measurements]

    def withhold_on(self, codes: Collection[str], task: Task) -> None:
        """The first flag with one of these codes then says so."""
        causes = [flag for flag in map(Remark.of, self.flags) if flag.code in codes]
        if causes and self.withheld != set(task.class_names):
            self.withhold(task)
            said = Remark(causes[0].code, f"The measurements are withheld. {causes[0].cause}", causes[0].remedy)
            self.flags[self.flags.index(causes[0])] = said

    def value(self, key: str) -> float | None:
        return next((each.value for each in self.measurements if each.key == key), None)

    def bound(self, least_ml: float, most_ml: float) -> None:
        """Give the volume this interval, and the PSA density the one that follows from it."""
        psa = self.value("psa") or 0
        intervals = {"volume_ml": (least_ml, most_ml), "psa_density": (psa / most_ml, psa / least_ml)}
        self.measurements = [replace(each, interval=intervals.get(each.key)) for each in self.measurements]


class Regions:
    """The size of each class. The base of the others."""

    title = "Segmentation"
    takes_psa: ClassVar[bool] = False
    lesions: ClassVar[bool] = False  # abnormal structures, in DICOM's terms

    def check(self, task: Task) -> None:
        """Refuse a task that these measurements make no sense for."""

    def __call__(self, scan: Scan, prediction: Prediction, task: Task, psa: float | None) -> Findings:
        findings = Findings(withheld=_resting_on(prediction.missing, task))
        suffix, word, unit = ("area_percent", "area", "%") if scan.affine is None else ("volume_ml", "volume", "mL")
        for name, region in zip(task.class_names, task.regions(prediction.labels), strict=True):
            label, size = f"{name.capitalize()} {word}", None if name in findings.withheld else size_of(scan, region)
            findings.measurements.append(Measurement(f"{name}_{suffix}", label, size, unit, 1, True))
            if size is None and name not in findings.withheld and prediction.labels.any():
                findings.notes.append(f"No {name.replace('_', ' ')} was outlined, so it has no volume.")
        _flag_extent(findings, scan, prediction, "The outline", task.series.plane or "axial")
        return findings

    def _require(self, task: Task, kind: str, classes: int | None = None) -> None:
        if task.kind != kind or classes not in (None, len(task.classes)):
            raise InputError(
                f"'measurements' names {type(self).__name__}, which does not fit the task '{task.name}'. "
                "Set its _target_ to pflfe.clinic.measures.Regions."
            )


class Prostate(Regions):
    """Of all classes together, so that a model of the zones still reports the gland."""

    title = "Prostate volume"
    takes_psa = True

    def __init__(self, plausible_ml: list[float]) -> None:
        if len(plausible_ml) != 2:
            raise InputError(f"'plausible_ml' needs the least and the most, as in [10, 350], not {plausible_ml}.")
        self.least_ml, self.most_ml = plausible_ml

    def check(self, task: Task) -> None:
        self._require(task, "volume")

    def __call__(self, scan: Scan, prediction: Prediction, task: Task, psa: float | None) -> Findings:
        gland = scan.as_viewed(prediction.labels > 0)
        volume, areas = size_of(scan, gland), np.count_nonzero(gland, axis=(1, 2))
        findings = Findings([Measurement("volume_ml", "Prostate volume", volume, "mL", headline=True)])
        if psa is not None:
            findings.measurements += [
                Measurement("psa_density", "PSA density", volume and psa / volume, "ng/mL per mL", 3, headline=True),
                Measurement("psa", "PSA, as given", psa, "ng/mL", 2),
            ]
        if lacked := [each.name for each in task.classes if not each.inside and each.name in prediction.missing]:
            remedy = "Train with masks of the whole gland, or correct the outline."
            findings.flags.append(Remark("gland_not_learned", f"The model never learned the {lacked[0]}.", remedy))
        if volume:
            length, height, width = (np.array(_extent(gland)) * scan.viewed_spacing()).tolist()
            ellipsoid = _ELLIPSOID * length * height * width / 1000
            findings.measurements += [
                Measurement("width_mm", "Width (left to right)", width, "mm", 0),
                Measurement("height_mm", "Height (front to back)", height, "mm", 0),
                Measurement("length_mm", "Length (base to apex)", length, "mm", 0),
                Measurement("ellipsoid_volume_ml", "Cross-check: ellipsoid volume (\u00d7 0.52)", ellipsoid, "mL"),
            ]
            _flag_ends(findings, areas)
            _flag_extent(findings, scan, prediction, "The gland", "axial", "gland_at_edge")
            self._flag_shape(findings, gland, volume)
        else:
            findings.flags.append(Remark("no_gland", "No gland was found.", "Check that the series covers it."))
        findings.withhold_on(SPOIL_ANY_OUTLINE | (set() if prediction.by_a_person else SPOIL_THE_MODELS), task)
        return findings

    def _flag_shape(self, findings: Findings, gland: np.ndarray, volume: float) -> None:
        if np.count_nonzero(gland.any(axis=(1, 2))) < _extent(gland)[0]:
            findings.flags.append("The outline skips slices.")
        elif (parts := ndimage.label(gland)[1]) > 1:
            findings.flags.append(f"The outline has {parts} separate parts.")
        if not (findings.cut_off or self.least_ml <= volume <= self.most_ml):
            cause = f"The volume is implausible: outside {self.least_ml:g} to {self.most_ml:g} mL."
            findings.flags.append(Remark("implausible_volume", cause, "Check the series, and correct the outline."))


class ProstateZones(Prostate):
    """Also each zone's volume, and the PSA over the transition zone's."""

    title = "Prostate and zone volumes"

    def check(self, task: Task) -> None:
        self._require(task, "volume", classes=3)

    def __call__(self, scan: Scan, prediction: Prediction, task: Task, psa: float | None) -> Findings:
        findings = super().__call__(scan, prediction, task, psa)
        zones = dict(zip(task.class_names[1:], task.regions(prediction.labels)[1:], strict=True))
        empty = [name for name, region in zones.items() if not region.any()]
        if empty or zones.keys() & set(prediction.missing):  # the gland is shared out, so the other zone is too large
            findings.withheld |= zones.keys()
        for name, region in zones.items():
            volume = None if name in findings.withheld else scan.size_of(region)
            label = name.replace("_", " ")
            findings.measurements.append(Measurement(f"{name}_volume_ml", f"Volume of the {label}", volume, "mL"))
            if name in empty and name not in prediction.missing and prediction.labels.any():
                cause = f"No {label} was outlined, so the zones' volumes are withheld."
                findings.flags.append(Remark("no_zone", cause, "Correct the outline."))
        if psa is not None:
            density, label = psa / volume if volume else None, "PSA over the transition zone"
            findings.measurements.append(Measurement("transition_zone_psa_density", label, density, "ng/mL per mL", 3))
        return findings


class Polyps(Regions):
    title = "Polyp outlines"
    lesions = True

    def check(self, task: Task) -> None:
        self._require(task, "picture")

    def __call__(self, scan: Scan, prediction: Prediction, task: Task, psa: float | None) -> Findings:
        parts = measure.label(prediction.labels > 0)
        polyps = []
        for part in sorted(measure.regionprops(parts), key=lambda part: -part.area):
            top, left, bottom, right = part.bbox
            polyps.append(
                {
                    "box": {"left": left, "top": top, "width": right - left, "height": bottom - top},
                    "diameter_pixels": float(part.feret_diameter_max),
                    "area_percent": 100 * float(part.area) / parts.size,
                    "outline": (max(outlines(part.image), key=len)[:, ::-1] + (left, top)).tolist(),
                }
            )
        return Findings(
            [
                Measurement("polyp_count", "Regions outlined as polyp", len(polyps), "", 0, headline=True),
                Measurement("area_percent", "Share of the frame", scan.size_of(parts), "%"),
            ],
            notes=["Sizes are in pixels: one frame has no scale, so millimetres are withheld."],
            details={"polyps": polyps},
        )


class Fundus(Regions):
    title = "Optic disc and cup"

    def check(self, task: Task) -> None:
        self._require(task, "picture", classes=2)

    def __call__(self, scan: Scan, prediction: Prediction, task: Task, psa: float | None) -> Findings:
        disc, cup = task.regions(prediction.labels)
        disc_height, cup_height = _extent(disc)[0], _extent(cup)[0]
        visible = prediction.field_of_view() & (scan.voxels.max(2) > _DARK)
        predicted_cup = prediction.probabilities[1] > 0.5
        flags = []
        if disc.any() and _touches_edge(disc[None], ndimage.binary_fill_holes(visible)[None]):
            flags.append("The disc is cut off by the edge of the picture, so the ratio is withheld.")
        has_disc, has_cup = (name not in prediction.missing for name in task.class_names)
        if disc.any() and has_cup and not cup.any():
            flags.append("No cup was outlined inside the disc, so the ratio is withheld.")
        elif np.count_nonzero(predicted_cup & ~disc) > _STRAY_SHARE * np.count_nonzero(predicted_cup):
            flags.append("The model put part of the cup outside the disc, so the ratio is withheld.")
        ratio = cup_height / disc_height if disc_height and has_disc and has_cup and not flags else None
        measurements = [
            Measurement("vertical_cup_to_disc_ratio", "Vertical cup-to-disc ratio", ratio, "", 2, headline=True),
            Measurement("disc_height_pixels", "Height of the disc", (has_disc and disc_height) or None, "pixels", 0),
            Measurement("cup_height_pixels", "Height of the cup", (has_cup and cup_height) or None, "pixels", 0),
        ]
        return Findings(measurements, flags)


def size_of(scan: Scan, region: np.ndarray) -> float | None:
    """No region is no volume. A share of a picture can be nought."""
    return scan.size_of(region) if scan.affine is None or region.any() else None


def _resting_on(missing: Collection[str], task: Task) -> set[str]:
    """These classes, and the parts that share out a whole with one of them, or share out one of them."""
    families = ([name, *task.parts_of(name)] for name in task.class_names)
    return {*missing, *(part for family in families if set(family) & set(missing) for part in family[1:])}


def _flag_ends(findings: Findings, areas: np.ndarray) -> None:
    at_the_end = float(max(areas[0], areas[-1]) / areas.max())
    next_to_it = max(areas[1] * (areas[0] > 0), areas[-2] * (areas[-1] > 0)) / areas.max()
    findings.cut_off = at_the_end > _CUT
    if findings.cut_off:
        findings.flags.append(Remark("gland_cut", "The scan ends inside the gland.", "Export the whole series again."))
    elif at_the_end > _PERHAPS_CUT or next_to_it > _PERHAPS_CUT_NEXT:
        findings.flags.append("The scan may end inside the gland, so its volume may be too small.")


def _extent(region: np.ndarray) -> list[int]:
    """From the first to the last voxel along each axis."""
    boxes = ndimage.find_objects(region.astype(np.uint8))
    return [side.stop - side.start for side in boxes[0]] if boxes else [0] * region.ndim


def _touches_edge(region: np.ndarray, visible: np.ndarray) -> bool:
    """Within the slices, which lie on the first axis."""
    return bool((region & ~ndimage.binary_erosion(visible, np.ones((1, 3, 3)), mask=region)).any())


def _flag_extent(
    findings: Findings, scan: Scan, prediction: Prediction, subject: str, plane: str, code: str = "at_edge"
) -> None:
    mask = prediction.labels > 0
    if not mask.any():
        return
    viewed = scan.as_viewed(mask, plane)
    if _touches_edge(viewed, scan.as_viewed(prediction.field_of_view(), plane)):
        cause = f"{subject} touches the edge of the scan or of the model's field of view."
        findings.flags.append(Remark(code, cause, "If the scan shows more of it, correct the outline."))
    if scan.affine is not None and viewed[[0, -1]].any() and not findings.cut_off:
        findings.notes.append(f"{subject} reaches an end slice, so a little of it may lie outside the scan.")
    share = np.count_nonzero((prediction.probabilities > 0.5).any(0) & ~mask) / np.count_nonzero(mask)
    if share > _STRAY_SHARE:
        findings.flags.append(f"The model also marked separate parts, {share:.0%} of this size. They were left out.")
