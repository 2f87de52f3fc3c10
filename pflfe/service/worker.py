"""Segment the queued jobs, one at a time, so that memory stays level however many wait."""

import dataclasses
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydicom import dcmread
from werkzeug.exceptions import Conflict

from data_prep.errors import InputError
from data_prep.remarks import Remark
from data_prep.storage import atomic, remove, sync_tree
from pflfe.clinic.batch import Outcome, segment_path
from pflfe.clinic.result_folder import DICOM_FILES, FILES
from pflfe.clinic.site_model import SiteModel
from pflfe.service.job import UNFINISHED, Job, ScanEntry, entry_of, error_fields
from pflfe.service.jobs import Store
from pflfe.service.wording import for_the_page

_REPORT = DICOM_FILES[1]
_KILLS_THE_SERVICE = Remark("stopped", "The service stopped each time it took this scan.", "Check its memory.")
_MOST_ATTEMPTS = 5  # a scan that kills the process must not do so for ever


def queue_again(store: Store, model: SiteModel, job: Job, fields: Mapping[str, str]) -> None:
    """With other inputs, or another series, acquisition or channel. An empty field takes an earlier answer back."""
    asked = job.choices | {key: fields[key].strip() for key in ("series", "acquisition", "channel") if key in fields}
    choices, given = {key: text for key, text in asked.items() if text}, model.read_inputs({**job.given, **fields})
    numbers = " and ".join(each.name for each in model.measures.inputs) or "number"
    model.reading(choices)
    with store.changed:
        if job.state in UNFINISHED:
            raise Conflict("This job is not finished. Change it when it is.")
        if len(job.scans) > 1 and (choices or given):
            raise Conflict(f"This upload holds several scans. Give a {numbers} on signing, or upload one scan alone.")
        if given != job.given and any(scan.get("review") for scan in job.scans):
            raise Conflict(f"This result is signed. Sign it again with the new {numbers}.")
        store.update(job, state="queued", given=given, choices=choices, attempts=0, pacs=None, **error_fields(None))


def work_once(store: Store, model: SiteModel, *, to_pacs: bool, hold: bool = False) -> None:
    with store.changed:
        job = next((job for job in store.jobs() if job.state == "queued"), None)
        if job is None:
            store.changed.wait(0.5)
            return
        if job.attempts >= _MOST_ATTEMPTS:
            store.update(job, state="failed", **error_fields(_KILLS_THE_SERVICE))
            return
        store.update(job, state="working", attempts=job.attempts + 1, progress=(0, 0))
    scans: list[ScanEntry] = []
    unused, error = False, None
    try:
        scans, unused = _segment(store, model, job)
    except InputError as refusal:
        error = _reworded(refusal.remark, store, job)
    except OSError:  # a full disk is no fault of the scan's
        _put_back(store, job)
        raise
    except Exception as failure:  # its words might quote a header
        error = Remark("unexpected", f"An unexpected {type(failure).__name__}.", "`pflfe segment` shows more.")
    failed = all(scan["error"] for scan in scans)
    send = to_pacs and job.door == "dicom"
    with store.changed:
        if job.state == "working":  # otherwise more images came meanwhile, and it will be queued again
            state = "failed" if failed else "done"
            try:
                changes: dict[str, Any] = {
                    "scans": _with_reviews(scans, job),
                    **error_fields(error),
                    "delivery": {},
                    "held": send and hold,
                }
                pacs = dataclasses.replace(job, **changes).pacs_state() if send else None
                store.not_before.pop(job.id, None)
                store.update(job, **changes, state=state, pacs=pacs, unused_mask=job.unused_mask or unused)
            except OSError:
                _put_back(store, job)
                raise
            print(f"Job {job.id}: {state}.", flush=True)


def _with_reviews(scans: list[ScanEntry], job: Job) -> list[ScanEntry]:
    """A study that is merely sent again keeps its signature."""
    signed = {(scan["name"], scan["fingerprint"]): scan for scan in job.scans if scan.get("review")}
    return [signed.get((scan["name"], scan["fingerprint"]), scan) for scan in scans]


def _put_back(store: Store, job: Job) -> None:
    """In memory first, as the disk may take nothing."""
    with store.changed, suppress(OSError):
        job.state, job.attempts = "queued" if job.state == "working" else job.state, max(job.attempts - 1, 0)
        store.update(job)


def _segment(store: Store, model: SiteModel, job: Job) -> tuple[list[ScanEntry], bool]:
    """Also whether a mask came with it."""

    def progress(_: Outcome, done: int, total: int) -> None:
        job.progress = done, total

    folder, results = store.input(job.id), store.results(job.id)
    inside = list(folder.iterdir())
    source, name = (inside[0], None) if len(inside) == 1 and job.door == "web" else (folder, "study")
    replaced = store.replaced(job.id)

    def segment_into(scratch: Path) -> list[Outcome]:
        remove(scratch)
        scratch.mkdir()
        paths = [(path.parent.name, path) for path in replaced.glob(f"*/{_REPORT}")]
        paths += [(each["scan"], store.of_review(job, each) / _REPORT) for each in job.reviews]
        reports = [(scan, dcmread(path)) for scan, path in paths if path.is_file()]
        earlier = dict(sorted(reports, key=lambda pair: pair[1].SeriesNumber))  # each scan's last
        return segment_path(
            model.reading(job.choices), source, scratch, name=name, given=job.given, progress=progress, replaces=earlier
        )

    with atomic(results) as scratch:
        outcomes = segment_into(scratch)
        if job.offered and _reports(scratch).keys() != (offered := _reports(results)).keys():
            # Another result than the PACS may hold: it must say which one it replaces.
            for path in offered.values():
                with atomic(replaced / path.parent.name / _REPORT) as copy:
                    shutil.copyfile(path, copy)
            store.update(job, offered=False)
            outcomes = segment_into(scratch)
        sync_tree(scratch)
    scans = [entry_of(each, each.error and _reworded(each.error, store, job)) for each in outcomes]
    for scan in scans:
        scan["files"] = [name for name in FILES if not scan["error"] and (results / scan["name"] / name).is_file()]
    return scans, any(note.code == "unused_mask" for each in outcomes for note in each.notes)


def _reports(results: Path) -> dict[str, Path]:
    return {dcmread(path).SOPInstanceUID: path for path in results.glob(f"*/{_REPORT}")}


def _reworded(error: Remark, store: Store, job: Job) -> Remark:
    return for_the_page(error, store.input(job.id), "This study" if job.door == "dicom" else "The upload")
