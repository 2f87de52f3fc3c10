"""All that is known of one segmented scan. Every output is written from this."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from data_prep.scan import Scan
from data_prep.task import Task
from pflfe.clinic.measures import Findings, Regions
from pflfe.clinic.site_bundle import RESEARCH_USE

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

    @property
    def model(self) -> str:
        return "pFLFE {task} model {weights} ({algorithm}), fitted to site {site}".format(**self.card)

    def size_of(self, region: np.ndarray) -> float | None:
        return None if self.findings.cut_off else self.scan.size_of(region)

    def statement(self) -> list[str]:
        """What must travel with every output."""
        return [RESEARCH_USE, f"{self.model}.", *(f"FLAG: {flag}" for flag in self.findings.flags)]

    def as_json(self) -> dict[str, Any]:
        """Holds no patient detail."""
        scan, findings = self.scan, self.findings
        size = "area_percent" if scan.affine is None else "volume_ml"
        regions = zip(self.task.class_names, self.task.regions(self.labels), strict=True)
        series = scan.frames[0].number("SeriesNumber") if scan.frames else None
        return {
            size: self.size_of(self.labels),
            **{measurement.key: measurement.value for measurement in findings.measurements},
            "classes": {name: {size: self.size_of(region)} for name, region in regions},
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
