"""The four measures that every table shows, from scored cases to a mean with its interval."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from pflfe.evaluation.intervals import Estimate, Scale, estimate, summary_of

Case = Mapping[str, Any]  # as in metrics.json
TOLERANCE = 2.0  # of the surface Dice: mm in a volume, and pixels in a picture
UNDEFINED = (
    "Two empty masks have a Dice of 1 and a distance of 0. With one empty mask Dice is 0, and the distance is "
    "undefined, as is the error of size where the reference is empty. "
    "Undefined cases are counted, and left out of that mean."
)


@dataclass(frozen=True)
class Measure:
    key: str
    title: str
    digits: int
    scale: Scale
    signed: str = ""  # a case's key, where the measure is the absolute value of that

    def of(self, case: Case, target: str = "") -> float | None:
        """By default the mean over its classes. None where one is undefined, or an earlier release did not score it."""
        scored = [case["classes"][target]] if target else case["classes"].values()
        values = [scores.get(self.signed or self.key) for scores in scored]
        return None if None in values else fmean(map(abs, values))

    def over(self, sites: Mapping[str, Sequence[Case]], target: str = "") -> dict[str, Any]:
        summaries = []
        for cases in sites.values():
            patients: dict[str, list[list[float]]] = {}
            for case in cases:
                if (value := self.of(case, target)) is not None:
                    patients.setdefault(case["group"], []).append([value])
            summaries.append(summary_of(patients.values()))
        undefined = sum(map(len, sites.values())) - sum(each.cases for each in summaries)
        return figure_of(estimate(summaries, self.scale), undefined)

    def number(self, value: float | None) -> str:
        return "-" if value is None else f"{value:.{self.digits}f}"

    def text(self, figure: Mapping[str, Any]) -> str:
        mean, *bounds = map(self.number, (figure["mean"], *(figure["interval"] or ())))
        undefined = f", {figure['undefined_cases']} undefined" if figure["undefined_cases"] else ""
        return mean + (" ({} to {})".format(*bounds) if bounds else "") + undefined


def figure_of(found: Estimate, undefined: int = 0) -> dict[str, Any]:
    """As metrics.json holds it."""
    return {"mean": found.mean, "interval": found.interval and [*found.interval], "undefined_cases": undefined}


DICE, _SURFACE_DICE = Measure("dice", "Dice", 3, "share"), Measure("surface_dice", "Surface Dice", 3, "share")
_OF_VOLUMES = (
    DICE,
    Measure("hd95_mm", "HD95, mm", 1, "size"),
    _SURFACE_DICE,
    Measure("absolute_volume_error_percent", "Volume error, %", 1, "size", "volume_error_percent"),
)
_OF_PICTURES = (
    DICE,
    Measure("hd95_pixels", "HD95, pixels", 1, "size"),
    _SURFACE_DICE,
    Measure("absolute_area_error_percent", "Area error, %", 1, "size", "area_error_percent"),
)
MEASURES = {"volume": _OF_VOLUMES, "picture": _OF_PICTURES}


def measures_for(sites: Mapping[str, Sequence[Case]]) -> Sequence[Measure]:
    of_volumes = any("hd95_mm" in case for cases in sites.values() for case in cases)
    return _OF_VOLUMES if of_volumes else _OF_PICTURES


def measured(sites: Mapping[str, Sequence[Case]]) -> dict[str, dict[str, Any]]:
    return {measure.key: measure.over(sites) for measure in measures_for(sites)} if sites else {}


def cases_of(metrics: Mapping[str, Any]) -> dict[str, list[Case]]:
    return {name: site["cases"] for name, site in metrics["sites"].items()}
