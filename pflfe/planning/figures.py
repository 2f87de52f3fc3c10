"""The sites' fingerprints are pooled into one set of figures, from which a `Plan` records its choices."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from data_prep.sites.fingerprint import Fingerprint
from data_prep.task import Task

_GIVEN = "The bundle, the preset or your command gave it."


@dataclass(frozen=True)
class Figure:
    patients: int
    mean: float
    deviation: float

    def usual(self, deviations: float = 0, least_deviation: float = 0) -> float:
        """For a figure that is a logarithm, return the plain value at so many standard deviations above the mean."""
        return math.exp(self.mean + deviations * max(self.deviation, least_deviation))


def pooled(fingerprints: Iterable[Fingerprint]) -> dict[str, Figure]:
    """Pool the sites' counts, means and standard deviations. The result does not depend on the sites' order."""
    fingerprints, figures = list(fingerprints), {}
    for name in {name for each in fingerprints for name in each}:
        own = [each[name] for each in fingerprints if name in each]
        count = sum(patients for patients, _, _ in own)
        mean = math.fsum(patients * middle for patients, middle, _ in own) / count
        variance = math.fsum(patients * (deviation**2 + (middle - mean) ** 2) for patients, middle, deviation in own)
        figures[name] = Figure(int(count), mean, math.sqrt(variance / count))
    return figures


@dataclass
class Plan:
    """A plan records each chosen key with its reason. A key from the bundle or the user wins over the choice."""

    task: Task
    figures: Mapping[str, Figure]
    given: Mapping[str, Any]
    values: dict[str, Any] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    memory_gb: float = 0  # the memory that a site needs

    @property
    def patients(self) -> int:
        return self.figures["spacing 1"].patients

    def choose(self, key: str, value: Any, reason: str) -> Any:
        self.values[key], self.reasons[key] = (self.given[key], _GIVEN) if key in self.given else (value, reason)
        return self.values[key]

    def mean(self, figure: str) -> float:
        """Return a figure's mean, or 0 if too few patients have that figure."""
        return self.figures[figure].mean if figure in self.figures else 0

    def of_classes(self, figure: str, *, outermost: bool = False) -> dict[str, Figure]:
        """Return one figure by class name, for the classes in which enough patients have it."""
        names = (each.name for each in self.task.classes if not (outermost and each.inside))
        return {name: self.figures[f"{figure} of {name}"] for name in names if f"{figure} of {name}" in self.figures}
