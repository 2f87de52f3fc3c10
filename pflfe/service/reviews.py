"""What a reader does with a scan: look at it, try an outline, go back to an earlier one, and sign."""

import dataclasses
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from werkzeug.exceptions import Conflict

from data_prep.errors import InputError
from data_prep.readers.sources import RESULT
from data_prep.scan import Scan
from data_prep.schema import convert
from data_prep.storage import read_json, remove
from data_prep.task import Task
from pflfe.clinic.result import NO_WEIGHTS, Result, Review, Verdict
from pflfe.clinic.review import read_correction, reviewed
from pflfe.clinic.site_model import Examiner
from pflfe.evaluation.metrics import dice
from pflfe.service.entries import has_mask, holder_of, images_of, labels_of, latest_report, whose, write_entry
from pflfe.service.job import Job, error_fields
from pflfe.service.jobs import Store
from pflfe.service.record import Decision, Entry, Record
from pflfe.service.returning import earlier_studies
from pflfe.service.stored_scans import opened
from pflfe.service.wording import for_the_page
from pflfe.service.worker import outlined

FROM_THE_PAGE = "labels.raw"  # a byte for each voxel, in the order in which the page was sent them
_ONE_AT_A_TIME = threading.Lock()
_UNSIGNED = Review("accepted", "", "", "")


@dataclasses.dataclass(frozen=True)
class _Judged:
    result: Result
    origin: Entry
    holder: Entry | None  # of the same mask
    given: dict[str, float]


class Desk:
    def __init__(self, store: Store, model: Examiner) -> None:
        self.store, self.model = store, model
        self._kept_scan = lru_cache(4)(self._read)  # a correction is measured after every stroke

    def scan(self, job: Job, record: Record, entry: Entry) -> Scan:
        """Its files may be gone, so no DICOM can be written from it."""
        scan = self._kept_scan(job.id, record.name, entry.id, (job.received, record.expired))
        return replace(scan, flags=list(scan.flags))

    def _read(self, identifier: str, name: str, entry: str, _: object) -> Scan:
        if not ((job := self.store.find(identifier)) and (record := job.scan(name))):
            raise Conflict("This scan has been deleted.")
        with opened(self.store, self.model, job, record, record.entry(entry)) as scan:
            return scan

    def labels(self, job: Job, record: Record, entry: Entry, scan: Scan) -> np.ndarray:
        return labels_of(self.store, job, record.entry(entry.outline), scan, self.model.task)

    def preview(self, job: Job, record: Record, entry: Entry, fields: Mapping[str, str], mask: Path | None) -> Result:
        """What signing would give."""
        judged = self._judge(job, record, entry, scan := self.scan(job, record, entry), _UNSIGNED, fields, mask)
        return replace(judged.result, earlier=earlier_studies(self.store, whose(scan)))

    def result(self, job: Job, record: Record, entry: Entry) -> Result:
        """Of a decision, measured again."""
        assert entry.decision
        return self._judge(job, record, entry, self.scan(job, record, entry), entry.decision, {}, None).result

    def show(self, job: Job, name: str, identifier: str) -> None:
        """Goes back to an entry. That decides nothing, and sends nothing."""
        with _ONE_AT_A_TIME:
            record, _ = self._ready(job, name)
            if not (entry := next((each for each in record.entries if each.id == identifier), None)):
                raise InputError("This scan has no such outline. Open the page again.")
            self.scan(job, record, entry)
            self._commit(job, record, entry)

    def look(self, job: Job, name: str, viewed: list[int], revision: str | None) -> None:
        """Has the model look at a voxel of the page's slices. What it outlines there is an entry of its own."""
        if not self.model.looks_closely:
            raise InputError("This model takes no closer look. Draw the outline.")
        with self._working_on(job, name) as (record, entry, scan):
            _check_revision(record, revision)
            marked = np.zeros(scan.as_viewed(scan.voxels).shape[:3], bool)
            if len(viewed) != 3 or min(viewed) < 0 or np.greater_equal(viewed, marked.shape).any():
                raise InputError("That place lies outside the scan. Click on the organ.")
            marked[tuple(viewed)] = True
            points = [*entry.points, np.argwhere(scan.from_viewed(marked))[0].tolist()]
            as_shown = replace(record, choices=entry.images.choices, given=entry.given)
            new = outlined(self.store, self.model, job, as_shown, scan, points)
            if new.outline in (entry.outline, record.entry(entry.origin).outline):
                if new not in record.entries:
                    remove(self.store.folder(job, new))
                raise InputError("The model finds nothing new there. Click nearer the middle, or draw the outline.")
            self._commit(job, record, new)

    def sign(self, job: Job, name: str, fields: Mapping[str, str], mask: Path | None, reader: str | None) -> bool:
        """`reader` is a checked name. False if this very decision already stands."""
        asked = self._asked(fields, mask, reader)
        with self._working_on(job, name) as (record, shown, scan):
            standing = record.standing
            if not (standing is shown and standing.decision and standing.decision.reviewer == asked.reviewer):
                _check_revision(record, fields.get("revision"))
            if not has_mask(record.entry(shown.outline)) and asked.verdict == "accepted":
                raise InputError("This scan has no outline yet. Draw one first.")
            judged = self._judge(job, record, shown, scan, asked, fields, mask)
            to_pacs = record.to_pacs or (job.door == "dicom" and bool(self.store.settings.pacs))
            facts: dict[str, Any] = {
                "outline": judged.holder.id if judged.holder else "",
                "images": images_of(scan, shown.images.choices),
                "given": judged.given,
                # The PACS need not hear that something it never got was rejected.
                "released": to_pacs and (asked.verdict != "rejected" or bool(record.delivery)),
            }
            decision = self._decision(job, judged)
            if standing and _repeats(standing, decision, facts | {"patient": whose(scan)}):
                self._commit(job, record, standing)
                return False
            _check_revision(record, fields.get("revision"))
            issued = [each for each in record.entries if each.decision or each.id in record.delivery or each is shown]
            entry = write_entry(
                self.store,
                job,
                record,
                replace(judged.result, replaces=latest_report(self.store, job, issued)),
                rtstruct=self.model.rtstruct or "rtstruct.dcm" in judged.origin.files,
                origin=judged.origin.id,
                points=judged.origin.points,
                decision=decision,
                **facts,
            )
            self._commit(job, record, entry, to_pacs=to_pacs)
        print(f"Job {job.id}: {decision.verdict}.", flush=True)
        return True

    def _asked(self, fields: Mapping[str, str], mask: Path | None, reader: str | None) -> Review:
        verdict: Verdict = convert(fields.get("verdict", ""), Verdict, "verdict")
        typed, reason = (" ".join(fields.get(key, "").split()) for key in ("reviewer", "reason"))
        if not (reader or typed):
            raise InputError("A review needs the reviewer's name. Give it as 'reviewer'.")
        if (verdict == "corrected") != bool(mask):
            raise InputError("A correction, and nothing else, comes with one file named 'mask'.")
        if fields.get("reason") and not reason:
            raise InputError("The reason is blank. Say it in a few words.")
        now = datetime.now().astimezone().isoformat(timespec="seconds")
        return Review(verdict, reader or typed, now, self.store.settings.organisation, reason, checked=bool(reader))

    def _judge(
        self,
        job: Job,
        record: Record,
        shown: Entry,
        scan: Scan,
        asked: Review,
        fields: Mapping[str, str],
        mask: Path | None,
    ) -> _Judged:
        task, given = self.model.task, self.model.read_inputs({**shown.given, **fields})
        labels = _correction(mask, scan, task) if mask else self.labels(job, record, shown, scan)
        holder, origin = holder_of(self.store, job, record, labels, scan, task), record.entry(shown.origin)
        # What was done decides, and not what it is called: an unchanged mask must never pass for a person's.
        drawn = holder is None or (holder.decision is not None and holder.decision.verdict == "corrected")
        if holder and not drawn and holder.id != origin.outline:
            origin = holder
        verdict: Verdict = asked.verdict if asked.verdict == "rejected" else "accepted"
        if verdict != "rejected" and (drawn or origin.weights == NO_WEIGHTS):
            verdict = "corrected"
        earlier = read_json(self.store.folder(job, origin) / RESULT)
        review = Review(
            verdict,
            asked.reviewer,
            asked.time,
            asked.organisation or earlier["model"]["site"],
            asked.reason,
            asked.checked,
        )
        return _Judged(reviewed(scan, labels, task, self.model.measures, given, review, earlier), origin, holder, given)

    def _decision(self, job: Job, judged: _Judged) -> Decision:
        result, task = judged.result, self.model.task
        assert result.review
        predicted = labels_of(self.store, job, judged.origin, result.scan, task)
        before, after = np.count_nonzero(predicted), np.count_nonzero(result.labels)
        drawn = [target.name for target, _ in result.segments()]
        # A whole is shared out between its parts, so without one of them the others are too large.
        families = (parts for parts in map(task.parts_of, task.class_names) if not set(parts) <= set(drawn))
        spoiled = {part for parts in families for part in parts}
        return Decision(
            **dataclasses.asdict(result.review),
            dice=float(np.mean(list(map(dice, task.regions(predicted), task.regions(result.labels))))),
            size_change_percent=float(100 * (after - before) / before) if before else None,
            classes=task.class_names,
            drawn=[name for name in drawn if name not in spoiled],
        )

    @contextmanager
    def _working_on(self, job: Job, name: str) -> Iterator[tuple[Record, Entry, Scan]]:
        with _ONE_AT_A_TIME:
            record, entry = self._ready(job, name)
            with opened(self.store, self.model, job, record, entry) as scan:
                yield record, entry, scan

    def _ready(self, job: Job, name: str) -> tuple[Record, Entry]:
        if not (self.store.holds(job) and (record := job.scan(name)) and record.current):
            raise Conflict("This scan has been deleted, or has no result. Nothing was saved.")
        if job.is_busy_with(record):
            raise Conflict("This scan is arriving or being segmented again. Nothing was saved; try again soon.")
        return record, record.current

    def _commit(self, job: Job, seen: Record, entry: Entry, *, to_pacs: bool = False) -> None:
        """Shows `entry`, which may be new."""
        new = entry not in seen.entries
        try:
            with self.store.changed:
                record, _ = self._ready(job, seen.name)
                _check_revision(record, seen.revision)
                if new and entry.decision and record.delivery:  # the PACS may have got something meanwhile
                    entry = replace(entry, released=True)
                asked = {"given": entry.given, "choices": entry.images.choices, **error_fields(None)}
                record = replace(record, entries=record.entries + [entry] * new, shown=entry.id, **asked)
                changes = {"state": "done"} if job.state == "failed" and not job.error else {}
                scans = job.with_scan(replace(record, to_pacs=record.to_pacs or to_pacs))
                self.store.update(job, scans=scans, unused_mask=job.unused_mask and not entry.decision, **changes)
        except Conflict:
            if new:
                remove(self.store.folder(job, entry))
            raise


def _check_revision(record: Record, seen: str | None) -> None:
    if seen and seen != record.revision:
        decision = record.current and record.current.decision
        change = f"{decision.reviewer} has {decision.verdict} this scan" if decision else "This scan has a new result"
        raise Conflict(f"{change} since you opened it. Nothing was saved.")


def _repeats(standing: Entry, decision: Decision, facts: dict[str, Any]) -> bool:
    said = ("verdict", "reviewer", "reason", "checked")
    return (
        all(getattr(standing.decision, key) == getattr(decision, key) for key in said)
        and all(getattr(standing, key) == facts[key] for key in ("outline", "given", "patient", "released"))
        and standing.images.fingerprint == facts["images"].fingerprint
    )


def _correction(mask: Path, scan: Scan, task: Task) -> np.ndarray:
    if mask.name != FROM_THE_PAGE:
        try:
            return read_correction(mask, scan, task)
        except InputError as error:
            raise InputError(for_the_page(error.remark, mask.parent, "The correction")) from error
        finally:
            scan.flags[:] = [for_the_page(flag, mask.parent, "The correction") for flag in scan.flags]
    labels, shape = np.fromfile(mask, np.uint8), scan.as_viewed(scan.voxels).shape[:3]
    if labels.size != np.prod(shape) or labels.max() > len(task.classes):
        raise InputError("The outline does not fit this scan. Open the page again.")
    return scan.from_viewed(labels.reshape(shape))
