"""Jobs and records as the API shows them: a job with its scans, the worklist's rows, and a scan's history."""

import dataclasses
import re
from functools import lru_cache
from typing import Any

from pflfe.clinic.measures import INPUTS
from pflfe.clinic.result import NO_WEIGHTS
from pflfe.clinic.result_folder import REPORT
from pflfe.service.courier import NO_ANSWER
from pflfe.service.job import Job
from pflfe.service.jobs import Store
from pflfe.service.record import Delivery, Entry, Record, least_settled
from pflfe.service.retention import SHOWS_IMAGES
from pflfe.service.wording import words_of

PAGE_SIZE = 50
_OF_A_JOB = ("id", "door", "name", "state", "received", "progress", "error", "error_code", "aborted")
_OF_AN_ENTRY: dict[str, Any] = {"headline": "", "values": {}, "flags": [], "flag_codes": [], "notes": []}
_SEARCHED = ("name", "id", "accession", "study_date", "birth_date")


def job_view(store: Store, job: Job) -> dict[str, Any]:
    records = [record for record in job.scans if not record.expired]
    lone = records[0] if len(records) == 1 else None
    view = {key: getattr(job, key) for key in _OF_A_JOB} | _inputs((lone or job).given)
    if lone and lone.current and lone.error:  # the scan itself keeps its earlier result
        view |= {"error": lone.error, "error_code": lone.error_code}
    return view | {
        "scans": [_scan_view(record) for record in records],
        "pacs": least_settled({record.pacs_state(store.settings.hold_for_review) for record in records}),
        "delivery": {f"{own.name}/{name}": each for own in records for name, each in _answers(store, own).items()},
        "choices": lone.choices if lone else {},
        "reviews": [review_of(record, entry) for record in records for entry in record.decided],
        "unused_mask": any(_has_unused_mask(job, record) for record in records),
    }


def find_rows(store: Store, sought: str, page: int, *, flagged: bool, unreviewed: bool) -> dict[str, Any]:
    """Newest first, after an exact ID. Every word of `sought` must occur, in any order and with or without accents.

    Only a search finds the records whose images have expired.
    """
    words, exact = words_of(sought), sought.strip().casefold()
    found = [
        (job, record)
        for job in reversed(store.jobs())
        for record in job.scans or (None,)
        if (words or not (record and record.expired))
        and not (flagged and not (record and record.current and record.current.flags))
        and not (unreviewed and record and not (record.current and not record.current.decision))
        and (not words or all(map(_searched(job, record).__contains__, words)))
    ]
    if words:
        found.sort(key=lambda pair: exact not in _identifiers(pair[1]))
    pages = max(1, -(-len(found) // PAGE_SIZE))
    first = (min(max(page, 1), pages) - 1) * PAGE_SIZE
    rows = [row_of(store, job, record) for job, record in found[first : first + PAGE_SIZE]]
    return {"scans": rows, "total": len(found), "page": first // PAGE_SIZE + 1, "pages": pages}


def row_of(store: Store, job: Job, record: Record | None) -> dict[str, Any]:
    row = {key: getattr(job, key) for key in _OF_A_JOB[3:]} | {"job": job.id, "title": title_of(job, record)}
    if not record:
        return row | {"patient": {}, **_inputs(job.given)}
    current, standing, answers = record.current, record.standing, _answers(store, record)
    return (row | _scan_view(record) | _inputs(record.given)) | {
        "state": job.state if job.only in (None, record.name) else "done",
        "problem": (job.error or record.error) if current else "",
        "problem_code": record.error_code,
        "revision": record.revision,
        "entry": record.shown,
        "images": current and current.images.digest,
        "blank": bool(current and current.is_blank),
        "standing": _in_history(record, standing) if standing and standing is not current else None,
        "renamed": bool(current and current.decision and current.patient != record.patient),
        "pacs": record.pacs_state(store.settings.hold_for_review),
        "undelivered": {name: each for name, each in answers.items() if each["status"] and each["state"] != "sent"},
        "unused_mask": _has_unused_mask(job, record),
        "unexported": store.has_unexported(job, record),
        "expired": record.expired,
    }


def history_of(record: Record) -> list[dict[str, Any]]:
    """Newest first. Of the model's entries for one outline, which differ in what was given, the last."""
    last = {entry.outline: entry for entry in record.entries if not entry.decision}
    listed = [entry for entry in record.entries if entry.decision or last[entry.outline] is entry]
    return [_in_history(record, entry) for entry in reversed(listed) if not entry.is_blank]


def review_of(record: Record, entry: Entry | None) -> dict[str, Any] | None:
    if not (entry and entry.decision):
        return None
    facts = {"id": entry.id, "scan": record.name, "outline": entry.outline, "weights": entry.weights}
    return dataclasses.asdict(entry.decision) | facts | _inputs(entry.given) | {"unaided": entry.weights == NO_WEIGHTS}


def files_of(record: Record, entry: Entry) -> list[str]:
    """A decision's report can be made again once its images are back."""
    if entry not in record.entries[: record.stripped]:
        return entry.files
    again = (REPORT,) if entry.decision and not record.expired else ()
    return [name for name in entry.files if name not in SHOWS_IMAGES or name in again]


def title_of(job: Job, record: Record | None) -> str:
    patient = record.patient if record else {}
    return patient.get("name") or patient.get("id") or (record.title if record else job.name) or "Study without a name"


def file_stem(job: Job, record: Record | None) -> str:
    """For downloads: safe on any system."""
    words = [record.patient.get(key, "") for key in ("name", "id", "study_date")] if record else []
    words += [record.name] if record and (len(job.scans) > 1 or not any(words)) else []
    return re.sub(r"[^\w-]+", "_", " ".join(words).strip() or job.name).strip("_-")[:80] or job.id


def _scan_view(record: Record) -> dict[str, Any]:
    entry = record.current
    return {
        "name": record.name,
        "error": "" if entry else record.error,
        "error_code": "" if entry else record.error_code,
        **{key: getattr(entry, key, empty) for key, empty in _OF_AN_ENTRY.items()},
        "patient": record.patient,
        "files": files_of(record, entry) if entry else [],
        "review": review_of(record, entry),
    }


def _in_history(record: Record, entry: Entry) -> dict[str, Any]:
    chosen = next((note for note in entry.notes if note.startswith("Series ")), "")
    return {
        **{key: getattr(entry, key) for key in ("id", "time", "outline", "weights", "headline")},
        "series": " ".join(chosen.split()[:2]),
        "pointed": bool(entry.points),
        "review": review_of(record, entry),
        "files": files_of(record, entry),
        "stands": entry is record.standing,
        "shown": entry.id == record.shown,
    }


def _answers(store: Store, record: Record) -> dict[str, Delivery]:
    silence = NO_ANSWER | {"time": record.unreached} if record.unreached else {}
    answers = record.answers(due) if (due := record.due(store.settings.hold_for_review)) else {}
    return {
        name: each if each["status"] or each["state"] == "sent" else each | silence for name, each in answers.items()
    }


def _has_unused_mask(job: Job, record: Record) -> bool:
    return job.unused_mask or bool(record.current and record.current.unused_mask)


def _inputs(given: dict[str, float]) -> dict[str, float | None]:
    return {key: given.get(key) for key in INPUTS}


def _identifiers(record: Record | None) -> list[str]:
    return [record.patient.get(key, "").casefold() for key in ("id", "accession")] if record else []


def _searched(job: Job, record: Record | None) -> str:
    return (
        _as_words(record.title, *(record.patient.get(key, "") for key in _SEARCHED)) if record else _as_words(job.name)
    )


@lru_cache(1 << 16)
def _as_words(*texts: str) -> str:
    return " ".join(words_of(" ".join(texts)))
