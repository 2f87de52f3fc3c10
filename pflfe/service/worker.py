"""Segment the queued jobs, one at a time, so that memory stays level however many wait."""

import dataclasses
import os
from typing import Any

from data_prep.errors import InputError
from data_prep.storage import atomic, sync
from pflfe.clinic.batch import Outcome, segment_path
from pflfe.clinic.result_folder import DICOM_FILES, FILES
from pflfe.clinic.site_model import SiteModel
from pflfe.service.jobs import Job, Store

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
    except OSError:
        store.update(job, state="queued" if job.state == "working" else job.state)
        raise
    except Exception as failure:  # its words might quote a header
        error = f"An unexpected {type(failure).__name__}. `pflfe segment` on this scan shows more."
    failed = all(scan["error"] for scan in scans)
    send = to_pacs and job.door == "dicom" and any(DICOM_FILES[0] in scan["files"] for scan in scans)
    with store.changed:
        if job.state == "working":  # otherwise more images came meanwhile, and it will be queued again
            state = "failed" if failed else "done"
            store.update(job, state=state, scans=scans, error=error, pacs="waiting" if send else None)
            print(f"Job {job.id}: {state}.", flush=True)


def _segment(store: Store, model: SiteModel, job: Job) -> list[dict[str, Any]]:
    def progress(_: Outcome, done: int, total: int) -> None:
        job.progress = done, total

    folder, results = store.input(job.id), store.results(job.id)
    inside = list(folder.iterdir())
    source, name = (inside[0], None) if len(inside) == 1 and job.door == "web" else (folder, "study")
    with atomic(results) as scratch:
        scratch.mkdir()
        outcomes = segment_path(model, source, scratch, name=name, psa=job.psa, progress=progress)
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


def _without_paths(message: str, store: Store, job: Job) -> str:
    folder = str(store.input(job.id))
    return message.replace(folder + os.sep, "").replace(folder, "This study" if job.door == "dicom" else "The upload")
