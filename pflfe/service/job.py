"""One upload or study, as its job.json holds it: how the work on it stands, and a record for each of its scans."""

import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from data_prep.remarks import Remark
from data_prep.storage import read_json
from pflfe.service.migrate import of_format_1
from pflfe.service.record import Record, record_from

RECORD, ENTRIES = "job.json", "entries"
FOR_TRAINING, EXPORTED = "for-training", "exported"  # in a decision's folder
UNFINISHED = ("receiving", "queued", "working")


@dataclass
class Job:
    id: str
    door: Literal["web", "dicom"]
    name: str
    state: Literal["receiving", "queued", "working", "done", "failed"]
    received: float = field(default_factory=time.time)
    size: int = 0
    given: dict[str, float] = field(default_factory=dict)  # with the upload, for the measurements
    attempts: int = 0
    progress: tuple[int, int] = (0, 0)
    error: str = ""
    error_code: str = ""
    scans: list[Record] = field(default_factory=list)
    only: str | None = None  # the one scan that it was queued again for
    aborted: bool = False  # its last sender broke off, so it may lack images
    unused_mask: bool = False  # a SEG or RTSTRUCT was sent to the node with it

    def scan(self, name: str) -> Record | None:
        return next((record for record in self.scans if record.name == name), None)

    def with_scan(self, changed: Record) -> list[Record]:
        return [changed if record.name == changed.name else record for record in self.scans]

    def is_busy_with(self, record: Record) -> bool:
        return self.state in UNFINISHED and self.only in (None, record.name)

    @property
    def expired(self) -> bool:
        """Only its signed records are left."""
        return self.state not in UNFINISHED and bool(self.scans) and all(record.expired for record in self.scans)


def error_fields(error: Remark | None) -> dict[str, Any]:
    return {"error": str(error or ""), "error_code": error.code if error else ""}


def read_job(folder: Path) -> Job:
    content = read_json(folder / RECORD)
    if content.pop("format_version") == 1:
        return Job(**of_format_1(content, folder))
    return replace(Job(**content), scans=list(map(record_from, content["scans"])))
