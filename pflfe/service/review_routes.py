"""The routes of the review page."""

import base64
import time
from typing import Any

from flask import Flask, Response, abort, g, request

from data_prep.readers.sources import RESULT
from data_prep.schema import convert
from data_prep.storage import read_json
from pflfe.clinic.report import course_of
from pflfe.service.reviews import FROM_THE_PAGE
from pflfe.service.routes import Context, form
from pflfe.service.viewer import view_of
from pflfe.service.worklist import history_of, job_view, review_of, row_of

_SCAN = "/api/jobs/<identifier>/scans/<name>"
_GONE_SECONDS = 10


class _Editors:
    """The pages that hold unsaved strokes. Each says every few seconds whether it does."""

    def __init__(self) -> None:
        self._heard: dict[tuple[str, str, str], float] = {}

    def others(self, job: str, scan: str, page: str, *, editing: bool) -> int:
        now, own = time.monotonic(), (job, scan, page[:40])
        heard = {key: then for key, then in self._heard.items() if now - then < _GONE_SECONDS and key != own}
        self._heard = heard | ({own: now} if editing else {})
        return sum(key[:2] == (job, scan) for key in heard)


def add(app: Flask, context: Context) -> None:
    store, model, desk, editors = context.store, context.model, context.desk, _Editors()

    @app.get(_SCAN)
    def show_scan(identifier: str, name: str) -> dict[str, Any]:
        job, record, _ = context.shown(identifier, name)
        page = request.args.get("editor") or request.args.get("viewer", "")
        others = editors.others(identifier, name, page, editing="editor" in request.args)
        return row_of(store, job, record) | {"history": history_of(record), "others_editing": others}

    @app.get(f"{_SCAN}/view")
    def view(identifier: str, name: str) -> Response:
        job, record, entry = context.shown(identifier, name)
        scan, card = (
            desk.scan(job, record, entry),
            read_json(store.folder(job, record.entry(entry.origin)) / RESULT)["model"],
        )
        content = view_of(scan, desk.labels(job, record, entry, scan), model.task, card.get("missing_classes", ()))
        context.note("opened", job, record, entry.id)
        return Response(content, mimetype="application/octet-stream")

    @app.post(f"{_SCAN}/preview")
    def preview(identifier: str, name: str) -> dict[str, Any]:
        """With the labels of a mask that came as a file, for the page to show."""
        with form() as (fields, mask):
            result = desk.preview(*context.shown(identifier, name), fields, mask)
        findings, viewed = result.findings, result.scan.as_viewed(result.labels)
        return {
            "verdict": result.verdict,
            "headline": findings.headline,
            "flags": findings.flags,
            "notes": findings.notes,
            "withheld": [target for target in model.task.class_names if result.size_of(target) is None],
            "course": course_of(result, on_page=True),
            "labels": base64.b64encode(viewed.tobytes()).decode() if mask and mask.name != FROM_THE_PAGE else None,
        }

    @app.post(f"{_SCAN}/review")
    def review(identifier: str, name: str) -> dict[str, Any]:
        if store.settings.checks_names and not g.reader:
            abort(403, "Only a reader who has signed in can sign. The token is not enough.")
        with form() as (fields, mask):
            record = context.record(job := context.job(identifier), name)
            changed = desk.sign(job, name, fields, mask, g.reader)
        if changed and (entry := context.record(job, name).standing) and entry.decision:
            context.note(entry.decision.verdict, job, record, entry.id, entry.decision.reviewer)
        return job_view(store, job) | {"replaced_review": review_of(record, record.standing) if changed else None}

    @app.post(f"{_SCAN}/show")
    def go_back(identifier: str, name: str) -> dict[str, Any]:
        with form() as (fields, _):
            desk.show(job := context.job(identifier), name, fields.get("entry", ""))
        return job_view(store, job)

    @app.post(f"{_SCAN}/look")
    def look(identifier: str, name: str) -> dict[str, Any]:
        with form() as (fields, _):
            point = [convert(each, int, "point") for each in fields.get("point", "").split(",")]
            desk.look(job := context.job(identifier), name, point, fields.get("revision"))
        return job_view(store, job)
