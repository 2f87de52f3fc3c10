"""All that is known of one segmented scan. Every output is written from this."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from data_prep.scan import Scan
from data_prep.task import TargetClass, Task
from pflfe.clinic.measures import Findings, Regions
from pflfe.clinic.site_bundle import RESEARCH_USE, model_notes

if TYPE_CHECKING:
    from pydicom import Dataset

EMPTY = "No region segmented."


@dataclass(frozen=True)
class Result:
    scan: Scan
    labels: np.ndarray
    findings: Findings
    task: Task
    measures: Regions
    card: dict[str, Any]
    replaces: "Dataset | None" = None  # the earlier report of this scan in the PACS
    probabilities: Scan | None = None  # the classes on a last axis, on the grid that was outlined

    @property
    def model(self) -> str:
        whose = "common to its federation" if self.card.get("common") else f"fitted to site {self.card['site']}"
        return "pFLFE {task} model {weights} ({algorithm}), ".format(**self.card) + whose

    def size_of(self, region: np.ndarray) -> float | None:
        return None if self.findings.cut_off else self.scan.size_of(region)

    def segments(self) -> list[tuple[TargetClass, np.ndarray]]:
        """Each class that the model has, with its region."""
        pairs = zip(self.task.classes, self.task.regions(self.labels), strict=True)
        return [(target, region) for target, region in pairs if target.name not in self.card.get("missing_classes", ())]

    def statement(self) -> list[str]:
        """What must travel with every output."""
        flags = (f"FLAG: {flag}" for flag in self.findings.flags)
        return [RESEARCH_USE, f"{self.model}.", *model_notes(self.card), *flags]

    def as_json(self) -> dict[str, Any]:
        """Holds no patient detail."""
        scan, findings = self.scan, self.findings
        size = "area_percent" if scan.affine is None else "volume_ml"
        series = scan.frames[0].number("SeriesNumber") if scan.frames else None
        return {
            size: self.size_of(self.labels),
            **{measurement.key: measurement.value for measurement in findings.measurements},
            "classes": {target.name: {size: self.size_of(region)} for target, region in self.segments()},
            "flags": findings.flags,
            "notes": findings.notes,
            **findings.details,
            "scan": {
                "digest": scan.digest(),
                "shape": scan.shape,
                "spacing_mm": scan.spacing,
                "series": None if series is None else int(series),
            },
            "model": self.card,
            "notice": RESEARCH_USE,
        }
