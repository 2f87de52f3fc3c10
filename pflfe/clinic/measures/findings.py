"""The measurements, flags and notes of one outline."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

from data_prep.remarks import Remark, Remarked
from data_prep.task import Task

# The codes of flags with which no size can be stood behind: whoever drew the outline, or unless a person did.
SPOIL_ANY_OUTLINE = {"no_spacing", "gland_cut", "gland_at_edge", "no_gland", "gland_not_learned"}
SPOIL_THE_MODELS = {"sparse_slices", "wrong_series", "looks_like_a_mask", "implausible_volume", "not_believed"}


@dataclass(frozen=True)
class Measurement:
    key: str  # in result.json and summary.csv
    label: str
    value: float | None  # None where it is withheld
    unit: str = ""
    decimals: int = 1
    headline: bool = False
    given: bool = False  # by the user, and so never withheld
    interval_key: str = ""  # in result.json, where it can have one
    interval: tuple[float, float] | None = None

    def __str__(self) -> str:
        if self.value is None:
            return "withheld"
        return f"{self.value:.{self.decimals}f} {self.unit}".strip() + f" ({self.bounds})" * bool(self.interval)

    @property
    def bounds(self) -> str:
        return " to ".join(f"{bound:.{self.decimals}f}" for bound in self.interval or ())


@dataclass
class Findings(Remarked):
    measurements: list[Measurement] = field(default_factory=list)
    flags: list[Remark] = field(default_factory=list)
    notes: list[Remark] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)  # other keys of result.json
    cut_off: bool = False  # the scan holds only part of the structure
    withheld: set[str] = field(default_factory=set)  # the classes whose size stands in no output

    def withhold(self, task: Task) -> None:
        self.withheld = set(task.class_names)
        self.measurements = [each if each.given else replace(each, value=None) for each in self.measurements]

    def withhold_on(self, codes: Collection[str], task: Task) -> None:
        """The first flag with one of these codes then says so."""
        causes = [flag for flag in self.flags if flag.code in codes]
        if causes and self.withheld != set(task.class_names):
            self.withhold(task)
            self.flags[self.flags.index(causes[0])] = causes[0].after("The measurements are withheld.")

    def value(self, key: str) -> float | None:
        return next((each.value for each in self.measurements if each.key == key), None)

    @property
    def headline(self) -> str:
        return ", ".join(f"{each.label} {each}" for each in self.measurements if each.headline)

    def values(self) -> dict[str, Any]:
        """As the columns of a table."""
        values = {each.key: each.value for each in self.measurements}
        for each in (each for each in self.measurements if each.interval_key):
            values[f"{each.key}_low"], values[f"{each.key}_high"] = each.interval or (None, None)
        return values | {key: self.details.get(key) for key in ("confidence", "distance_to_training")}
