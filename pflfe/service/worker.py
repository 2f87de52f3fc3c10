"""Segment the queued jobs, one at a time, so that memory stays level however many wait."""

import dataclasses
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydicom import dcmread

from data_prep.errors import InputError
from data_prep.storage import atomic, remove, sync
from pflfe.clinic.batch import Outcome, segment_path
from pflfe.clinic.result_folder import DICOM_FILES, FILES
from pflfe.clinic.site_model import SiteModel
from pflfe.service.jobs import Job, Store

_REPORT = DICOM_FILES[1]
_MOST_ATTEMPTS = 5  # a scan that kills the process must not do so for ever


def work_once(store: Store, model: SiteModel, *, to_pacs: bool) -> None:
    with store.changed:
        job = next((job for job in store.jobs() if job.state == "queued"), None)
        if job is None:
            store.changed.wait(0.5)
            return
        if job.attempts >= _MOST_ATTEMPTS:
            store.update(
                job, state="failed", error="The service stopped each time it took this scan. Check its memory."
            )
            return
        store.update(job, state="working", attempts=job.attempts + 1, progress=(0, 0))
    scans, error = [], ""
    try:
        scans = _segment(store, model, job)
    except InputError as refusal:
        error = _without_paths(str(refusal), store, job)
    except OSError:  # a full disk is no fault of the scan's
        _put_back(store, job)
        raise
    except Exception as failure:  # its words might quote a header
        error = f"An unexpected {type(failure).__name__}. `pflfe segment` on this scan shows more."
    failed = all(scan["error"] for scan in scans)
    send = to_pacs and job.door == "dicom" and any(DICOM_FILES[0] in scan["files"] for scan in scans)
    with store.changed:
        if job.state == "working":  # otherwise more images came meanwhile, and it will be queued again
            state = "failed" if failed else "done"
            try:
                store.update(job, state=state, scans=scans, error=error, delivery={}, pacs="waiting" if send else None)
            except OSError:
                _put_back(store, job)
                raise
            print(f"Job {job.id}: {state}.", flush=True)


def _put_back(store: Store, job: Job) -> None:
    """In memory first, as the disk may take nothing."""
    with store.changed, suppress(OSError):
        job.state, job.attempts = "queued" if job.state == "working" else job.state, max(job.attempts - 1, 0)
        store.update(job)


def _segment(store: Store, model: SiteModel, job: Job) -> list[dict[str, Any]]:
    def progress(_: Outcome, done: int, total: int) -> None:
        job.progress = done, total

    folder, results = store.input(job.id), store.results(job.id)
    inside = list(folder.iterdir())
    source, name = (inside[0], None) if len(inside) == 1 and job.door == "web" else (folder, "study")
    replaced = store.replaced(job.id)

    def segment_into(scratch: Path) -> list[Outcome]:
        remove(scratch)
        scratch.mkdir()
        earlier = {path.parent.name: dcmread(path) for path in replaced.glob(f"*/{_REPORT}")}
        return segment_path(model, source, scratch, name=name, psa=job.psa, progress=progress, replaces=earlier)

    with atomic(results) as scratch:
        outcomes = segment_into(scratch)
        if job.offered and _reports(scratch).keys() != (offered := _reports(results)).keys():
            # Another result than the PACS may hold: it must say which one it replaces.
            for path in offered.values():
                with atomic(replaced / path.parent.name / _REPORT) as copy:
                    shutil.copyfile(path, copy)
            store.update(job, offered=False)
            outcomes = segment_into(scratch)
        for path in (*scratch.rglob("*"), scratch):
            sync(path)
    return [
        dataclasses.asdict(outcome)
        | {
            "error": _without_paths(outcome.error, store, job),
            "files": [name for name in FILES if not outcome.error and (results / outcome.name / name).is_file()],
        }
        for outcome in outcomes
    ]


def _reports(results: Path) -> dict[str, Path]:
    return {dcmread(path).SOPInstanceUID: path for path in results.glob(f"*/{_REPORT}")}


def _without_paths(message: str, store: Store, job: Job) -> str:
    folder = str(store.input(job.id))
    return message.replace(folder + os.sep, "").replace(folder, "This study" if job.door == "dicom" else "The upload")
