"""Take scans out of the store: their images by age, and the whole record by hand."""

import shutil
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from data_prep.errors import InputError
from data_prep.readers.archives import unpacked
from data_prep.readers.sources import PROBABILITIES, files_of
from data_prep.storage import atomic, remove
from data_prep.task import Task
from pflfe.clinic.result_folder import REPORT
from pflfe.service.job import FOR_TRAINING, UNFINISHED, Job
from pflfe.service.jobs import Store
from pflfe.service.migrate import remove_old_tables
from pflfe.service.record import Record
from pflfe.service.stored_scans import walk

SHOWS_IMAGES = (REPORT, FOR_TRAINING, f"{PROBABILITIES}.nii.gz", f"{PROBABILITIES}.npy")
_DAY = 86400


def expire(store: Store, task: Task, now: float | None = None) -> None:
    """Never what still has to be segmented, reviewed for the PACS, taken by it or exported."""
    before = (now or time.time()) - store.settings.keep_days * _DAY
    for job in (job for job in store.jobs() if job.received < before and not job.expired):
        with store.changed:
            if not store.holds(job) or is_in_use(store, job):
                continue
            old = [
                record
                for record in job.scans
                if not record.expired
                and record.last_event < before
                and record.pacs_state(store.settings.hold_for_review) in (None, "sent")
                and not store.has_unexported(job, record)
            ]
            if old or not job.scans:
                take_out(store, task, job, old, keep_signed=True)


def is_in_use(store: Store, job: Job) -> bool:
    return job.state in UNFINISHED or job.id in store.senders


def take_out(store: Store, task: Task, job: Job, records: list[Record], *, keep_signed: bool = False) -> None:
    """The images go first, so that after a crash it can be asked for again."""
    names = {record.name for record in records}
    gone = [record for record in records if not (keep_signed and record.decided)]
    with store.changed:
        store.tally.keep(gone)
        if len(gone) == len(job.scans):
            store.delete(job)
            return
        if all(record.expired or record.name in names for record in job.scans):
            for path in store.input(job.id).iterdir():
                remove(path)
        else:
            _remove_images(store, task, job, names)
        for record in records:
            for entry in record.entries:
                for name in SHOWS_IMAGES:
                    remove(store.folder(job, entry) / name)
        left = [
            replace(record, expired=True, stripped=len(record.entries)) if record.name in names else record
            for record in job.scans
            if record.name not in {each.name for each in gone}
        ]
        name = left[0].title if gone and job.door == "web" else job.name  # an upload is named after its first scan
        store.update(
            job, scans=left, name=name, size=sum(path.stat().st_size for path in store.input(job.id).iterdir())
        )
        for entry in (entry for record in gone for entry in record.entries):
            remove(store.folder(job, entry))
        if gone:
            remove_old_tables(store.root / job.id)


def _remove_images(store: Store, task: Task, job: Job, names: set[str]) -> None:
    """Of some of a job's scans. A zip is written again without them."""
    sources: dict[str, str] = {}
    doomed: dict[Path | None, list[Path]] = {}
    with suppress(InputError):  # none is left
        for stored in (each for each in walk(store, task, job) if each.record):
            assert stored.record
            sources[stored.record.name], found = stored.source, stored.found
            if stored.record.name in names:
                folder, archive = found.zipped or (store.input(job.id), None)
                doomed.setdefault(archive, []).extend(path.relative_to(folder) for path in files_of(found.source, task))
    store.update(job, scans=[replace(each, source=sources.get(each.name, each.source)) for each in job.scans])
    for archive, paths in doomed.items():
        if archive is None:
            _unlink(store.input(job.id), paths)
            continue
        with unpacked(archive) as folder, tempfile.TemporaryDirectory() as scratch, atomic(archive) as rewritten:
            _unlink(folder, paths)
            shutil.move(shutil.make_archive(str(Path(scratch, "left")), "zip", folder), rewritten)
            emptied = not any(folder.iterdir())
        if emptied:
            remove(archive)


def _unlink(root: Path, paths: list[Path]) -> None:
    """With the folders that are then empty, as they may be named after the patient."""
    for path in paths:
        remove(root / path)
    for folder in sorted({parent for path in paths for parent in path.parents[:-1]}, reverse=True):
        with suppress(OSError):
            (root / folder).rmdir()
