"""The store: a folder per upload or study. What is acknowledged is on disk first, so a restart loses nothing."""

import dataclasses
import secrets
import threading
import time
from pathlib import Path
from typing import Any

from data_prep.storage import remove, sync, sync_tree, write_json
from pflfe.service.job import ENTRIES, EXPORTED, RECORD, Job, read_job
from pflfe.service.record import Entry, Record
from pflfe.service.settings import ServeSettings
from pflfe.service.tally import Tally


class Store:
    """`changed` guards every job, and wakes the threads that wait for work."""

    def __init__(self, settings: ServeSettings) -> None:
        self.settings, self.root = settings, Path(settings.store).resolve() / "jobs"
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.changed = threading.Condition()
        self.tally = Tally(self.root.parent)
        self.waiting: dict[tuple[str, str], float] = {}  # for the PACS, by job and scan: when each may next be tried
        self.senders: dict[str, dict[Any, set[Path]]] = {}  # each study's open associations, and what they brought
        self._jobs: dict[str, Job] = {}
        for folder in self.root.iterdir():
            if (folder / RECORD).is_file():
                self._reopen(folder)
            elif (folder / "input").is_dir():
                remove(folder)  # an upload that was never acknowledged, or a deletion cut short

    def _reopen(self, folder: Path) -> None:
        job = self._jobs[folder.name] = read_job(folder)
        if job.state == "working":
            job.state = "queued"
        if job.state == "receiving":  # the sender needs time to come back
            job.received, job.size = time.time(), sum(path.stat().st_size for path in folder.glob("input/*"))
        known = {entry.id for record in job.scans for entry in record.entries}
        for path in [path for path in folder.glob(f"{ENTRIES}/*") if path.name not in known]:
            remove(path)  # an entry counts from the moment that job.json names it
        self._note_waiting(job, job.scans)

    def input(self, identifier: str) -> Path:
        return self.root / identifier / "input"

    def folder(self, job: Job, entry: Entry) -> Path:
        return self.root / job.id / entry.folder

    def has_unexported(self, job: Job, record: Record) -> bool:
        drawn = (each for each in record.last_of_each_image if each.decision and each.decision.verdict == "corrected")
        return not all((self.folder(job, entry) / EXPORTED).exists() for entry in drawn)

    def jobs(self) -> list[Job]:
        """Oldest first."""
        with self.changed:
            return sorted(self._jobs.values(), key=lambda job: job.received)

    def find(self, identifier: str) -> Job | None:
        return self._jobs.get(identifier)

    def holds(self, job: Job) -> bool:
        return self._jobs.get(job.id) is job

    def update(self, job: Job, **changes: Any) -> None:
        with self.changed:
            write_json(self.root / job.id / RECORD, dataclasses.asdict(dataclasses.replace(job, **changes)))
            sync(self.root / job.id)
            before = {record.name: record for record in job.scans} if self.holds(job) else {}
            vars(job).update(changes)
            self._jobs[job.id] = job
            for name in before.keys() - {record.name for record in job.scans}:
                self.waiting.pop((job.id, name), None)
            self._note_waiting(job, [record for record in job.scans if record is not before.get(record.name)])
            self.changed.notify_all()

    def _note_waiting(self, job: Job, records: list[Record]) -> None:
        for record in records:
            self.waiting.pop((job.id, record.name), None)
            if record.pacs_state(self.settings.hold_for_review) == "waiting":
                self.waiting[job.id, record.name] = 0

    def begin_upload(self) -> str:
        identifier = secrets.token_hex(8)
        self.input(identifier).mkdir(parents=True)
        return identifier

    def finish_upload(self, identifier: str, name: str, given: dict[str, float]) -> Job:
        sync_tree(self.input(identifier))
        sync(self.root)
        job = Job(identifier, "web", name, "queued", given=given)
        self.update(job)
        return job

    def delete(self, job: Job) -> None:
        with self.changed:
            remove(self.root / job.id / RECORD)
            del self._jobs[job.id]
            for record in job.scans:
                self.waiting.pop((job.id, record.name), None)
            # The input goes last, as the next start knows an unfinished deletion by it.
            for path in sorted((self.root / job.id).iterdir(), key=lambda path: path.name == "input"):
                remove(path)
            remove(self.root / job.id)
