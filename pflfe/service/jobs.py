"""The store: a folder per upload or study. What is acknowledged is on disk first, so a restart loses nothing."""

import dataclasses
import hashlib
import secrets
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from data_prep.storage import atomic, read_json, remove, sync, write_json

_RECORD = "job.json"
_DAY = 86400
UNFINISHED = ("receiving", "queued", "working")


@dataclass
class Job:
    id: str
    door: Literal["web", "dicom"]
    name: str
    state: Literal["receiving", "queued", "working", "done", "failed"]
    received: float = field(default_factory=time.time)
    size: int = 0
    psa: float | None = None
    attempts: int = 0
    progress: tuple[int, int] = (0, 0)
    error: str = ""
    scans: list[dict[str, Any]] = field(default_factory=list)
    pacs: Literal["waiting", "sent"] | None = None


class Store:
    """`changed` guards every job, and wakes the threads that wait for work."""

    def __init__(self, root: Path) -> None:
        self.root = root.resolve() / "jobs"
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.changed = threading.Condition()
        self._jobs: dict[str, Job] = {}
        self._senders: dict[str, set[object]] = {}  # the open associations of each study
        for folder in self.root.iterdir():
            if (folder / _RECORD).is_file():
                self._reopen(folder)
            elif (folder / "input").is_dir():
                remove(folder)  # an upload that was never acknowledged, or a deletion cut short

    def _reopen(self, folder: Path) -> None:
        content = read_json(folder / _RECORD)
        del content["format_version"]
        job = self._jobs[folder.name] = Job(**content)
        if job.state == "working":
            job.state = "queued"
        if job.state == "receiving":  # the sender needs time to come back
            job.received, job.size = time.time(), sum(path.stat().st_size for path in folder.glob("input/*"))

    def input(self, identifier: str) -> Path:
        return self.root / identifier / "input"

    def results(self, identifier: str) -> Path:
        return self.root / identifier / "results"

    def jobs(self) -> list[Job]:
        """Oldest first."""
        with self.changed:
            return sorted(self._jobs.values(), key=lambda job: job.received)

    def find(self, identifier: str) -> Job | None:
        return self._jobs.get(identifier)

    def update(self, job: Job, **changes: Any) -> None:
        with self.changed:
            write_json(self.root / job.id / _RECORD, dataclasses.asdict(job) | changes)
            sync(self.root / job.id)
            vars(job).update(changes)
            self._jobs[job.id] = job
            self.changed.notify_all()

    def begin_upload(self) -> str:
        identifier = secrets.token_hex(8)
        self.input(identifier).mkdir(parents=True)
        return identifier

    def finish_upload(self, identifier: str, name: str, psa: float | None) -> Job:
        for path in (*self.input(identifier).rglob("*"), self.input(identifier), self.root):
            sync(path)
        job = Job(identifier, "web", name, "queued", psa=psa)
        self.update(job)
        return job

    def add_instance(self, study: str, name: str, content: bytes, sender: object, most_bytes: int) -> bool:
        """False if the study would grow past `most_bytes`. A late image has its study segmented again."""
        identifier = hashlib.sha256(study.encode()).hexdigest()[:16]
        path = self.input(identifier) / f"{hashlib.sha256(content).hexdigest()[:24]}.dcm"
        with self.changed:
            job = self._jobs.get(identifier) or Job(identifier, "dicom", name, "receiving")
            size = job.size + (0 if path.exists() else len(content))
            if size > most_bytes:
                return False
            if job.state != "receiving" or identifier not in self._jobs:
                self.update(job, state="receiving", attempts=0, error="", pacs=None)
                sync(self.root)
            with atomic(path) as scratch:
                scratch.write_bytes(content)
            sync(path.parent)
            job.received, job.size = time.time(), size
            self._senders.setdefault(identifier, set()).add(sender)
        return True

    def sender_left(self, sender: object) -> None:
        with self.changed:
            for identifier in [name for name, senders in self._senders.items() if sender in senders]:
                self._jobs[identifier].received = time.time()
                self._senders[identifier].remove(sender)
                if not self._senders[identifier]:
                    del self._senders[identifier]

    def queue_complete_studies(self, quiet_seconds: float) -> None:
        """DICOM has no sign for a study's end: it is complete once its senders have left and stayed away."""
        with self.changed:
            for job in self.jobs():
                quiet = job.id not in self._senders and time.time() - job.received >= quiet_seconds
                if job.state == "receiving" and quiet:
                    self.update(job, state="queued")

    def expire(self, keep_days: float) -> None:
        """Never what still has to be segmented or sent."""
        with self.changed:
            for job in self.jobs():
                settled = job.state not in UNFINISHED and job.pacs != "waiting"
                if settled and time.time() - job.received > keep_days * _DAY:
                    self.delete(job)

    def delete(self, job: Job) -> None:
        with self.changed:
            del self._jobs[job.id]
            remove(self.root / job.id / _RECORD)
            remove(self.results(job.id))
            remove(self.root / job.id)
