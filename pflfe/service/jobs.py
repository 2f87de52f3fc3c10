"""The store: a folder per upload or study. What is acknowledged is on disk first, so a restart loses nothing."""

import dataclasses
import hashlib
import io
import secrets
import threading
import time
from pathlib import Path
from typing import Any

from pydicom import dcmread

from data_prep.remarks import Remark
from data_prep.storage import atomic, remove, sync, sync_tree, write_json
from pflfe.service.job import EXPORTED, RECORD, REVIEWS, UNFINISHED, Job, ScanEntry, error_fields, read_job
from pflfe.service.tally import Tally

_DAY = 86400
_ABORTED_SECONDS = 3600


class Store:
    """`changed` guards every job, and wakes the threads that wait for work."""

    def __init__(self, root: Path) -> None:
        self.root = root.resolve() / "jobs"
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.changed = threading.Condition()
        self._jobs: dict[str, Job] = {}
        self.tally = Tally(self.root.parent)
        self.not_before: dict[str, float] = {}  # when each job's delivery may next be tried
        self._senders: dict[str, dict[Any, set[Path]]] = {}  # each study's open associations, and what they brought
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

    def input(self, identifier: str) -> Path:
        return self.root / identifier / "input"

    def results(self, identifier: str) -> Path:
        return self.root / identifier / "results"

    def current(self, job: Job, scan: ScanEntry) -> Path:
        """The folder of the scan's files: its review's, or else the model's."""
        return self.of_review(job, scan["review"]) if scan.get("review") else self.results(job.id) / scan["name"]

    def of_review(self, job: Job, review: dict[str, Any]) -> Path:
        return self.root / job.id / REVIEWS / review["id"]

    def has_unexported(self, job: Job) -> bool:
        corrections = (review for review in job.standing_reviews() if review["verdict"] == "corrected")
        return not all((self.of_review(job, review) / EXPORTED).exists() for review in corrections)

    def replaced(self, identifier: str) -> Path:
        """Holds the report that each of the job's results replaces in the PACS."""
        return self.root / identifier / "replaced"

    def jobs(self) -> list[Job]:
        """Oldest first."""
        with self.changed:
            return sorted(self._jobs.values(), key=lambda job: job.received)

    def find(self, identifier: str) -> Job | None:
        return self._jobs.get(identifier)

    def update(self, job: Job, **changes: Any) -> None:
        with self.changed:
            write_json(self.root / job.id / RECORD, dataclasses.asdict(job) | changes)
            sync(self.root / job.id)
            vars(job).update(changes)
            self._jobs[job.id] = job
            self.changed.notify_all()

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

    def add_instance(self, study: str, name: str, content: bytes, sender: object, most_bytes: int) -> bool:
        """False if the study would grow past `most_bytes`. A late or changed image has its study segmented again."""
        identifier = _identifier(study)
        path = self.input(identifier) / _file_name(content)
        with self.changed:
            job = self._jobs.get(identifier) or Job(identifier, "dicom", name, "receiving")
            if sender not in self._senders.get(identifier, {}):
                _rename_old_files(path.parent)
            # The newest copy of an instance wins. Some anonymisers give all slices one UID, so not within one transfer.
            brought = self._senders.get(identifier, {}).get(sender, set())
            earlier = set(path.parent.glob(f"{path.name.partition('-')[0]}-*")) - (brought - {path})
            size = job.size + len(content) - sum(each.stat().st_size for each in earlier)
            if size > most_bytes:
                return False
            if job.state != "receiving" or identifier not in self._jobs or job.name != name:
                self.update(job, state="receiving", name=name, attempts=0, pacs=None, **error_fields(None))
                sync(self.root)
            with atomic(path) as scratch:
                scratch.write_bytes(content)
            for each in earlier - {path}:
                each.unlink()
            sync(path.parent)
            job.received, job.size = time.time(), size
            self._senders.setdefault(identifier, {}).setdefault(sender, set()).add(path)
        return True

    def note_unused_mask(self, study: str) -> None:
        with self.changed:
            if (job := self._jobs.get(_identifier(study))) and not job.unused_mask:
                self.update(job, unused_mask=True)

    def sender_left(self, sender: object, *, aborted: bool) -> None:
        with self.changed:
            for job in [self._jobs[name] for name, senders in self._senders.items() if sender in senders]:
                del self._senders[job.id][sender]
                if not self._senders[job.id]:
                    del self._senders[job.id]
                changed, job.received, job.aborted = job.aborted != aborted, time.time(), aborted
                if changed:
                    self.update(job)

    def queue_complete_studies(self, quiet_seconds: float) -> None:
        """DICOM has no sign for a study's end: it is complete once its senders have left in order and stayed away."""
        with self.changed:
            for sender in [each for senders in self._senders.values() for each in senders if not each.is_alive()]:
                self.sender_left(sender, aborted=True)
            for job in self.jobs():
                away = time.time() - job.received if job.state == "receiving" and job.id not in self._senders else -1
                if job.aborted and away >= _ABORTED_SECONDS:
                    error = Remark("transfer_broke_off", "The transfer broke off.", "Send the study again.")
                    self.update(job, state="failed", **error_fields(error))
                elif not job.aborted and away >= quiet_seconds:
                    self.update(job, state="queued")

    def expire(self, keep_days: float) -> None:
        """Never what still has to be segmented, reviewed for the PACS, sent or exported."""
        with self.changed:
            for job in self.jobs():
                settled = job.state not in UNFINISHED and job.pacs not in ("waiting", "held")
                if settled and time.time() - job.received > keep_days * _DAY and not self.has_unexported(job):
                    self.delete(job)

    def delete(self, job: Job) -> None:
        with self.changed:
            self.tally.keep(job)
            del self._jobs[job.id]
            remove(self.root / job.id / RECORD)
            remove(self.results(job.id))
            remove(self.root / job.id)


def _identifier(study: str) -> str:
    return hashlib.sha256(study.encode()).hexdigest()[:16]


def _file_name(content: bytes) -> str:
    """From the instance's UID, and then its place."""
    header = dcmread(io.BytesIO(content), force=True, specific_tags=["SOPInstanceUID", "ImagePositionPatient"])
    parts = header.get("SOPInstanceUID") or content, header.get("ImagePositionPatient")
    return "-".join(hashlib.sha256(repr(part).encode()).hexdigest()[:20] for part in parts) + ".dcm"


def _rename_old_files(folder: Path) -> None:
    """Release 0.2 named an instance by its bytes, and so kept every copy."""
    for path in sorted(
        (path for path in folder.glob("*.dcm") if "-" not in path.name), key=lambda p: p.stat().st_mtime
    ):
        path.replace(path.with_name(_file_name(path.read_bytes())))
