"""The four measures that every table shows, from scored cases to a mean with its interval."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from pflfe.evaluation.bootstrap import estimate

Case = Mapping[str, Any]  # as in metrics.json
TOLERANCE = 2.0  # of the surface Dice: mm in a volume, and pixels in a picture
UNDEFINED = "Undefined cases, where a mask is empty, are left out of that measure's mean."


@dataclass(frozen=True)
class Measure:
    key: str
    title: str
    digits: int
    signed: str = ""  # a case's key, where the measure is the absolute value of that

    def of(self, case: Case) -> float | None:
        """The mean over the case's classes. None where one is undefined, or an earlier release did not score it."""
        values = [scores.get(self.signed or self.key) for scores in case["classes"].values()]
        return None if None in values else fmean(map(abs, values))

    def over(self, sites: Mapping[str, Sequence[Case]]) -> dict[str, Any]:
        scores: dict[str, dict[str, list[float]]] = {}
        undefined = 0
        for site, cases in sites.items():
            for case in cases:
                if (value := self.of(case)) is None:
                    undefined += 1
                else:
                    scores.setdefault(site, {}).setdefault(case["group"], []).append(value)
        return {**estimate(scores), "undefined_cases": undefined}

    def number(self, value: float | None) -> str:
        return "-" if value is None else f"{value:.{self.digits}f}"

    def text(self, figure: Mapping[str, Any]) -> str:
        mean, *bounds = map(self.number, (figure["mean"], *(figure["interval"] or ())))
        undefined = f", {figure['undefined_cases']} undefined" if figure["undefined_cases"] else ""
        return mean + (" ({} to {})".format(*bounds) if bounds else "") + undefined


_DICE, _SURFACE_DICE = Measure("dice", "Dice", 3), Measure("surface_dice", "Surface Dice", 3)
_OF_VOLUMES = (
    _DICE,
    Measure("hd95_mm", "HD95, mm", 1),
    _SURFACE_DICE,
    Measure("absolute_volume_error_percent", "Volume error, %", 1, "volume_error_percent"),
)
_OF_PICTURES = (
    _DICE,
    Measure("hd95_pixels", "HD95, pixels", 1),
    _SURFACE_DICE,
    Measure("absolute_area_error_percent", "Area error, %", 1, "area_error_percent"),
)


def measures_for(sites: Mapping[str, Sequence[Case]]) -> Sequence[Measure]:
    of_volumes = any("hd95_mm" in case for cases in sites.values() for case in cases)
    return _OF_VOLUMES if of_volumes else _OF_PICTURES


def measured(sites: Mapping[str, Sequence[Case]]) -> dict[str, dict[str, Any]]:
    return {measure.key: measure.over(sites) for measure in measures_for(sites)} if sites else {}


def cases_of(metrics: Mapping[str, Any]) -> dict[str, list[Case]]:
    return {name: site["cases"] for name, site in metrics["sites"].items()}
