"""The record of one upload or study, as its job.json holds it."""

import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from data_prep.remarks import Remark
from data_prep.storage import read_json
from pflfe.clinic.batch import Outcome
from pflfe.clinic.measures import INPUTS
from pflfe.service.migrate import migrated_job

RECORD, REVIEWS = "job.json", "reviews"
FOR_TRAINING, EXPORTED = "for-training", "exported"  # in a review's folder
UNFINISHED = ("receiving", "queued", "working")
ScanEntry = dict[str, Any]  # an Outcome's fields, its `files`, and once it has one its `review`
Pacs = Literal["held", "waiting", "sent", "refused"]


@dataclass
class Job:
    id: str
    door: Literal["web", "dicom"]
    name: str
    state: Literal["receiving", "queued", "working", "done", "failed"]
    received: float = field(default_factory=time.time)
    size: int = 0
    given: dict[str, float] = field(default_factory=dict)  # for the measurements
    attempts: int = 0
    progress: tuple[int, int] = (0, 0)
    error: str = ""
    error_code: str = ""
    scans: list[ScanEntry] = field(default_factory=list)
    pacs: Pacs | None = None
    delivery: dict[str, dict[str, Any]] = field(default_factory=dict)  # by each DICOM object's path in the results
    offered: bool = False  # the PACS may hold some of these results
    aborted: bool = False  # its last sender broke off, so it may lack images
    held: bool = False  # only reviewed results go to the PACS
    choices: dict[str, str] = field(default_factory=dict)  # of series, acquisition and channel
    reviews: list[dict[str, Any]] = field(default_factory=list)  # every decision, oldest first
    unused_mask: bool = False  # a SEG or RTSTRUCT came with it

    def segmented(self, name: str) -> ScanEntry | None:
        return next((scan for scan in self.scans if scan["name"] == name and not scan["error"]), None)

    def inputs(self) -> dict[str, float | None]:
        """As the API shows them."""
        return {key: self.given.get(key) for key in INPUTS}

    def standing_reviews(self) -> list[dict[str, Any]]:
        """The last of each image, also of one that later images or another series have replaced."""
        return list({review["digest"]: review for review in self.reviews}.values())

    def objects(self, scan: ScanEntry | None = None) -> list[str]:
        """Those that are for the PACS: of this scan, or of all."""
        sent = (each for each in ([scan] if scan else self.scans) if self._is_released(each))
        return [f"{each['name']}/{name}" for each in sent for name in each["files"] if name.endswith(".dcm")]

    def pacs_state(self, scan: ScanEntry | None = None) -> Pacs | None:
        """Of this scan, or the least settled of all."""
        states = {self.delivery.get(name, {"state": "waiting"})["state"] for name in self.objects(scan)}
        if self.held and any(
            "sr.dcm" in each["files"] and not each.get("review") for each in ([scan] if scan else self.scans)
        ):
            states.add("held")
        order: tuple[Pacs, ...] = ("waiting", "held", "refused", "sent")
        return next((state for state in order if state in states), None)

    def _is_released(self, scan: ScanEntry) -> bool:
        return scan["review"]["for_pacs"] if scan.get("review") else not self.held


def error_fields(error: Remark | None) -> dict[str, str]:
    return {"error": str(error or ""), "error_code": error.code if error else ""}


def entry_of(outcome: Outcome, error: Remark | None = None) -> ScanEntry:
    return asdict(outcome) | error_fields(error) | {"flag_codes": [flag.code for flag in outcome.flags]}


def read_job(folder: Path) -> Job:
    return Job(**migrated_job(read_json(folder / RECORD), folder))
