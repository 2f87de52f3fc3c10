"""Segment the queued jobs, one at a time, so that memory stays level however many wait."""

from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace

from werkzeug.exceptions import Conflict

from data_prep.errors import InputError, about
from data_prep.remarks import Remark
from data_prep.scan import Scan
from data_prep.storage import remove
from pflfe.clinic.batch import for_one
from pflfe.clinic.patient import patient_in
from pflfe.clinic.result import NO_WEIGHTS
from pflfe.clinic.site_model import Examiner
from pflfe.clinic.walk import numbered
from pflfe.service.entries import holder_of, images_of, latest_report, whose, write_entry
from pflfe.service.job import UNFINISHED, Job, error_fields
from pflfe.service.jobs import Store
from pflfe.service.record import Entry, Record
from pflfe.service.stored_scans import Stored, walk
from pflfe.service.wording import for_the_page

_KILLS_THE_SERVICE = Remark("stopped", "The service stopped each time it took this scan.", "Check its memory.")
_MOST_ATTEMPTS = 5  # a scan that kills the process must not do so for ever
_CHOICES = ("series", "acquisition", "channel")


@dataclass(frozen=True)
class _Attempt:
    record: Record  # with whose scan it is, and any error
    entry: Entry | None = None


def queue_again(store: Store, model: Examiner, job: Job, fields: Mapping[str, str]) -> None:
    """With other inputs, or another series, acquisition or channel. An empty field takes an earlier answer back."""
    answers = {key: fields[key].strip() for key in _CHOICES if key in fields}
    numbers = " and ".join(each.name for each in model.measures.inputs) or "number"
    with store.changed:
        if job.state in UNFINISHED:
            raise Conflict("This job is not finished. Change it when it is.")
        record = job.scan(fields["scan"]) if "scan" in fields else job.scans[0] if len(job.scans) == 1 else None
        given, scans = model.read_inputs({**(record or job).given, **fields}), job.scans
        if record:
            kept = record.choices if answers.get("series") in (None, record.choices.get("series", "")) else {}
            model.reading(choices := {key: text for key, text in (kept | answers).items() if text})
            if given != record.given and choices == record.choices and record.current and record.current.decision:
                raise Conflict(f"This result is signed. Sign it again with the new {numbers}.")
            scans = job.with_scan(replace(record, given=given, choices=choices))
        elif "scan" in fields:
            raise InputError("This job has no such scan. Give one of its names as 'scan'.")
        elif scans and (given or any(answers.values())):
            raise Conflict("This upload holds several scans. Name the one to change, as 'scan'.")
        changes = {
            "scans": scans,
            "given": job.given if scans else given,
            "only": record.name if scans[1:] and record else None,
        }
        store.update(job, state="queued", attempts=0, **changes, **error_fields(None))


def queue_blank_scans(store: Store, model: Examiner) -> None:
    """Those that came before there was a model, and that nobody has drawn."""
    for job in store.jobs() if model.card["weights"] != NO_WEIGHTS else ():
        if job.state == "done" and any(record.current and record.current.is_blank for record in job.scans):
            store.update(job, state="queued", attempts=0, only=None)


def work_once(store: Store, model: Examiner) -> None:
    with store.changed:
        job = next((job for job in store.jobs() if job.state == "queued"), None)
        if job is None:
            store.changed.wait(0.5)
            return
        if job.attempts >= _MOST_ATTEMPTS:
            store.update(job, state="failed", **error_fields(_KILLS_THE_SERVICE))
            return
        store.update(job, state="working", attempts=job.attempts + 1, progress=(0, 0))
    attempts: list[_Attempt] = []
    try:
        error = _segment(store, model, job, attempts)
        with store.changed:
            if job.state == "working":  # otherwise more images came meanwhile, and it will be queued again
                _commit(store, job, attempts, error)
    except OSError:  # a full disk is no fault of the scan's
        _put_back(store, job)
        raise
    finally:
        listed = {entry.id for record in job.scans for entry in record.entries}
        for entry in (each.entry for each in attempts if each.entry and each.entry.id not in listed):
            remove(store.folder(job, entry))


def outlined(
    store: Store, model: Examiner, job: Job, record: Record, scan: Scan, points: list[list[int]] | None = None
) -> Entry:
    """The model's entry for `scan`: a new one, unless the record has it. `points` are where a person has it look."""
    images, current = images_of(scan, record.choices), record.current
    if points is None:  # a new PSA keeps the outline that was pointed to
        points = current.points if current and current.images.same_voxels(images) and model.looks_closely else []
    tried = bool(points or (record.choices and any(each.images.choices != record.choices for each in record.entries)))
    released = _is_for_the_pacs(store, job) and not (store.settings.hold_for_review or tried or record.decided)
    made_of = images, whose(scan), model.card["weights"], record.given, points
    # What the PACS gets must be the latest, so then no earlier entry will do.
    for entry in record.entries[record.stripped :][-1 if released else 0 :]:
        if not entry.decision and made_of == (entry.images, entry.patient, entry.weights, entry.given, entry.points):
            return entry
    result = model.examine(scan, record.given, points)
    offered = [entry for entry in record.entries if released and entry.id in record.delivery]
    holder = holder_of(store, job, record, result.labels, scan, model.task)
    return write_entry(
        store,
        job,
        record,
        replace(result, replaces=latest_report(store, job, offered)),
        rtstruct=model.rtstruct,
        outline=holder.id if holder else "",
        images=images,
        given=record.given,
        points=points,
        tried=tried,
        released=released,
    )


def _is_for_the_pacs(store: Store, job: Job) -> bool:
    return job.door == "dicom" and bool(store.settings.pacs)


def _segment(store: Store, model: Examiner, job: Job, attempts: list[_Attempt]) -> Remark | None:
    """Adds to `attempts`, and returns any error of the whole job."""
    try:
        with closing(walk(store, model.task, job)) as scans:
            for done, stored in enumerate(scans, 1):
                if job.given and stored.found.total > 1:
                    raise InputError(
                        f"{store.input(job.id)}: holds {stored.found.total} scans, and {for_one(job.given)}"
                    )
                taken = {record.name for record in (*job.scans, *(each.record for each in attempts))}
                record = replace(stored.record or _new_record(job, stored, taken), source=stored.source)
                if job.only in (None, record.name):
                    attempts.append(_attempt(store, model, job, stored, record))
                job.progress = done, stored.found.total
    except InputError as refusal:
        return _reworded(refusal.remark, store, job)
    except OSError:
        raise
    except Exception as failure:  # its words might quote a header
        return Remark("unexpected", f"An unexpected {type(failure).__name__}.", "`pflfe segment` shows more.")
    return None


def _new_record(job: Job, stored: Stored, taken: set[str]) -> Record:
    name = next(each for each in numbered(stored.found.name) if each not in taken)
    title = stored.place if stored.found.total > 1 and job.door == "web" else job.name
    return Record(name=name, title=title, given=job.given)


def _attempt(store: Store, model: Examiner, job: Job, stored: Stored, record: Record) -> _Attempt:
    found = stored.found
    try:
        with found.blamed():
            scan = found.read(model.task, model.reading(record.choices))
            with about(found.source.path):
                entry = outlined(store, model, job, record, scan)
    except InputError as refusal:
        error = _reworded(refusal.remark, store, job)
        return _Attempt(replace(record, patient=patient_in(found.source) or record.patient, **error_fields(error)))
    return _Attempt(replace(record, patient=entry.patient, **error_fields(None)), entry)


def _commit(store: Store, job: Job, attempts: list[_Attempt], error: Remark | None) -> None:
    """Onto the records as they are now, since the PACS may have answered meanwhile."""
    records = {record.name: record for record in job.scans}
    for attempt in attempts if not error else ():
        own, entry = attempt.record, attempt.entry
        now = records.get(own.name, own)
        record = replace(own, entries=now.entries, delivery=now.delivery, unreached=now.unreached, expired=False)
        if entry:
            shown = record.decided_on(entry.images) or entry  # the same voxels bring back their decision
            entries = record.entries + [entry] * (entry not in record.entries)
            to_pacs = record.to_pacs or _is_for_the_pacs(store, job)
            record = replace(record, entries=entries, shown=shown.id, given=shown.given, to_pacs=to_pacs)
        records[own.name] = record
    state = "failed" if error or all(record.error for record in records.values()) else "done"
    store.update(job, scans=list(records.values()), state=state, only=None, **error_fields(error))
    print(f"Job {job.id}: {state}.", flush=True)


def _put_back(store: Store, job: Job) -> None:
    """In memory first, as the disk may take nothing."""
    with store.changed, suppress(OSError):
        job.state, job.attempts = "queued" if job.state == "working" else job.state, max(job.attempts - 1, 0)
        store.update(job)


def _reworded(error: Remark, store: Store, job: Job) -> Remark:
    sent = job.door == "dicom"
    return for_the_page(error, store.input(job.id), "This study" if sent else "The upload", sent=sent)
