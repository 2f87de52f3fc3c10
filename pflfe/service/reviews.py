"""Sign a scan. Its new files get a folder of their own, and count from the moment that job.json names it."""

import dataclasses
import hashlib
import secrets
import threading
import time
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import dcmread
from werkzeug.exceptions import Conflict

from data_prep.errors import InputError
from data_prep.readers.sources import RESULT
from data_prep.scan import Scan
from data_prep.schema import convert
from data_prep.storage import read_json, remove, sync, sync_tree
from data_prep.task import Task
from data_prep.writers import write_image
from pflfe.clinic.batch import Outcome
from pflfe.clinic.measures import INPUTS
from pflfe.clinic.result import Result, Review, Verdict
from pflfe.clinic.result_folder import FILES, read_mask, write_result
from pflfe.clinic.review import read_correction, reviewed
from pflfe.clinic.site_model import SiteModel
from pflfe.evaluation.metrics import dice
from pflfe.service.job import FOR_TRAINING, Job, ScanEntry, entry_of
from pflfe.service.jobs import Store
from pflfe.service.settings import ServeSettings
from pflfe.service.stored_scans import opened
from pflfe.service.wording import for_the_page

FROM_THE_PAGE = "labels.raw"  # a byte for each voxel, in the order in which the page was sent them
_ONE_AT_A_TIME = threading.Lock()
_GONE_SECONDS = 10


class Editors:
    """The pages that hold unsaved strokes. Each says so every few seconds."""

    def __init__(self) -> None:
        self._heard: dict[tuple[str, str, str], float] = {}

    def others(self, job: str, scan: str, editor: str | None) -> int:
        now = time.monotonic()
        heard = {key: then for key, then in self._heard.items() if now - then < _GONE_SECONDS}
        self._heard = heard | ({(job, scan, editor[:40]): now} if editor else {})
        return sum(key[:2] == (job, scan) and key[2] != editor for key in heard)


def revision(entry: ScanEntry) -> str:
    """Changes whenever what a reviewer sees does."""
    seen = (entry.get("review"), entry.get("fingerprint"), entry["headline"])
    return hashlib.sha256(repr(seen).encode()).hexdigest()[:12]


def current_labels(store: Store, job: Job, entry: ScanEntry, task: Task) -> np.ndarray:
    corrected = entry.get("review") and entry["review"]["verdict"] == "corrected"
    return read_mask(store.current(job, entry) if corrected else store.results(job.id) / entry["name"], task)


def sign(
    store: Store,
    model: SiteModel,
    settings: ServeSettings,
    job: Job,
    name: str,
    fields: Mapping[str, str],
    mask: Path | None,
) -> None:
    asked: Verdict = convert(fields.get("verdict", ""), Verdict, "verdict")
    if not (reviewer := " ".join(fields.get("reviewer", "").split())):
        raise InputError("A review needs the reviewer's name. Give it as 'reviewer'.")
    if (asked == "corrected") != bool(mask):
        raise InputError("A correction, and nothing else, comes with one file named 'mask'.")
    with _ONE_AT_A_TIME:
        entry = _unchanged(job, name, fields.get("revision"))
        given = model.read_inputs({**(entry.get("review") or job.given), **fields})
        of_the_model, report = store.results(job.id) / name, store.current(job, entry) / "sr.dcm"
        with opened(store, model, job, entry) as scan:
            predicted = read_mask(of_the_model, model.task)
            labels = _correction(mask, scan, model.task) if mask else current_labels(store, job, entry, model.task)
            # What was done decides, and not what it is called: an unchanged mask must never pass for a person's.
            verdict = asked if asked == "rejected" else "accepted" if np.array_equal(labels, predicted) else "corrected"
            earlier, now = read_json(of_the_model / RESULT), datetime.now().astimezone().isoformat(timespec="seconds")
            organisation, reason = (
                settings.organisation or earlier["model"]["site"],
                " ".join(fields.get("reason", "").split()),
            )
            review = Review(verdict, reviewer, now, organisation, reason)
            result = reviewed(scan, labels, model.task, model.measures, given, review, earlier)
            result = dataclasses.replace(result, replaces=dcmread(report) if report.is_file() else None)
            record = _record(result, predicted) | {"scan": name} | dict.fromkeys(INPUTS) | given
            # The PACS need not hear that something it never got was rejected.
            record["for_pacs"] = verdict != "rejected" or not job.held or job.offered or store.replaced(job.id).exists()
            folder = store.of_review(job, record)
            try:
                _write(result, folder, name, rtstruct=(of_the_model / "rtstruct.dcm").is_file())
                signed = entry_of(Outcome.of(name, result)) | {"review": record}
                signed["files"] = [each for each in FILES if (folder / each).is_file()]
                with store.changed:
                    if not store.find(job.id):
                        raise Conflict("This scan has been deleted. Nothing was saved.")
                    _unchanged(job, name, revision(entry))
                    _commit(store, job, signed, given, to_pacs=bool(settings.pacs))
            except (Conflict, InputError):
                remove(folder)
                raise


def _unchanged(job: Job, name: str, seen: str | None) -> ScanEntry:
    entry = job.segmented(name)
    if job.state != "done" or entry is None:
        raise Conflict("This scan has no result now: it may be being segmented again. Nothing was saved.")
    if seen and seen != revision(entry):
        review = entry.get("review")
        change = "{reviewer} has {verdict} this scan".format(**review) if review else "This scan has a new result"
        raise Conflict(f"{change} since you opened it. Nothing was saved.")
    return entry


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


def _record(result: Result, predicted: np.ndarray) -> dict[str, Any]:
    assert result.review
    before, after = np.count_nonzero(predicted), np.count_nonzero(result.labels)
    overlaps = map(dice, result.task.regions(predicted), result.task.regions(result.labels))
    return {
        "id": secrets.token_hex(8),
        **dataclasses.asdict(result.review),
        "weights": result.card["weights"],
        "dice": float(np.mean(list(overlaps))),
        "size_change_percent": float(100 * (after - before) / before) if before else None,
        "digest": result.scan.digest(),
        "patient_id": result.scan.patient,
        "classes": result.task.class_names,
        "drawn": [target.name for target, _ in result.segments()],
    }


def _write(result: Result, folder: Path, name: str, *, rtstruct: bool) -> None:
    """With the image as well, since a later transfer may replace what was sent."""
    write_result(result, folder, rtstruct=rtstruct, name=name)
    if result.verdict != "rejected":
        for stem, values in (("image", result.scan.stacked()), ("mask", result.labels)):
            write_image(values, result.scan.affine, folder / FOR_TRAINING, stem)
    sync_tree(folder)
    sync(folder.parent)


def _commit(store: Store, job: Job, signed: ScanEntry, given: dict[str, float], *, to_pacs: bool) -> None:
    changes: dict[str, Any] = {
        "scans": [signed if each["name"] == signed["name"] else each for each in job.scans],
        "reviews": [*job.reviews, signed["review"]],
        "delivery": {path: each for path, each in job.delivery.items() if path.rpartition("/")[0] != signed["name"]},
        "given": given if len(job.scans) == 1 else job.given,
    }
    pacs = dataclasses.replace(job, **changes).pacs_state() if job.door == "dicom" and (to_pacs or job.pacs) else None
    store.not_before.pop(job.id, None)
    store.update(job, **changes, pacs=pacs, unused_mask=False)
    print(f"Job {job.id}: {signed['review']['verdict']}.", flush=True)
