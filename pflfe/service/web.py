"""The web door: the pages, and the routes of the worklist and its jobs."""

from typing import Any

from flask import Flask, Response, abort, request

from data_prep.errors import InputError
from data_prep.schema import convert
from data_prep.storage import remove
from pflfe.clinic.measures import INPUTS
from pflfe.clinic.result import NO_WEIGHTS
from pflfe.clinic.site_bundle import RESEARCH_USE
from pflfe.clinic.site_model import Examiner
from pflfe.service import download_routes, review_routes
from pflfe.service.courier import retry
from pflfe.service.guards import guard, who_asks
from pflfe.service.jobs import Store
from pflfe.service.retention import is_in_use, take_out
from pflfe.service.routes import Context, form, read_fields
from pflfe.service.stored_scans import series_of
from pflfe.service.worker import queue_again
from pflfe.service.worklist import find_rows, job_view

_PAGE_POLICY = "default-src 'self'; img-src data:; style-src 'self' 'unsafe-inline'"
_MOST_LISTED = 200


def create_app(store: Store, model: Examiner) -> Flask:
    app, context, settings = Flask(__name__), Context(store, model), store.settings

    def note(action: str, who: str, checked: bool) -> None:
        context.log.add("", who=who, checked=checked, address=request.remote_addr, action=action, job="", entry="")

    guard(app, settings, note)
    review_routes.add(app, context)
    download_routes.add(app, context)

    def page(name: str) -> Response:
        response = app.send_static_file(name)
        response.headers["Content-Security-Policy"] = _PAGE_POLICY
        return response

    app.add_url_rule("/", "worklist", lambda: page("index.html"))
    app.add_url_rule("/review", "review_page", lambda: page("review.html"))

    @app.get("/api/model")
    def describe_model() -> dict[str, Any]:
        limits = {"max_upload_mb": settings.max_upload_mb, "keep_days": settings.keep_days}
        measures: dict[str, Any] = {f"takes_{key}": each in model.measures.inputs for key, each in INPUTS.items()}
        measures |= {"title": model.measures.title, "inputs": model.measures.inputs}
        measures |= {"unaided": model.card["weights"] == NO_WEIGHTS, "looks_closely": model.looks_closely}
        tally = store.tally.of(model.card["weights"], (record for job in store.jobs() for record in job.scans))
        reader = who_asks(settings)
        return {**model.card, **measures, **limits, **reader, "reviews": tally, "notice": RESEARCH_USE}

    @app.post("/api/jobs")
    def submit() -> tuple[dict[str, Any], int]:
        if request.mimetype != "multipart/form-data":
            raise InputError("Send the scan as multipart/form-data, as in: curl -F file=@scan.zip")
        identifier = store.begin_upload()
        folder = store.input(identifier)
        try:
            fields = read_fields(folder)
            names = sorted(path.name for path in folder.iterdir())
            if not names:
                raise InputError("The upload holds no file. Choose a scan.")
            name = names[0] if len(names) == 1 else f"{names[0]} and {len(names) - 1} more"
            return job_view(store, store.finish_upload(identifier, name, model.read_inputs(fields))), 202
        except BaseException:
            remove(folder.parent)
            raise

    @app.get("/api/jobs")
    def list_jobs() -> dict[str, Any]:
        sought = request.args.get("q", "").casefold()
        found = [job for job in reversed(store.jobs()) if sought in job.name.casefold() and not job.expired]
        return {"jobs": [job_view(store, job) for job in found[:_MOST_LISTED]], "total": len(found)}

    @app.get("/api/scans")
    def list_scans() -> dict[str, Any]:
        filters = {key: convert(request.args.get(key, False), bool, key) for key in ("flagged", "unreviewed")}
        return find_rows(store, request.args.get("q", ""), request.args.get("page", 1, int), **filters)

    @app.get("/api/jobs/<identifier>")
    def show_job(identifier: str) -> dict[str, Any]:
        return job_view(store, context.job(identifier, with_images=True))

    @app.delete("/api/jobs/<identifier>")
    @app.delete("/api/jobs/<identifier>/scans/<name>")
    def delete(identifier: str, name: str | None = None) -> tuple[str, int]:
        with store.changed:
            if is_in_use(store, job := context.job(identifier)):
                abort(409, "This job is not finished. Delete it when it is.")
            records = [context.record(job, name)] if name else job.scans
            take_out(store, model.task, job, records)
        for record in records or (None,):  # afterwards, so that a full disk can still be cleared
            context.note("deleted", job, record)
        return "", 204

    @app.get("/api/jobs/<identifier>/series")
    def list_series(identifier: str) -> dict[str, Any]:
        job, name = context.job(identifier, with_images=True), request.args.get("scan")
        record = context.record(job, name) if name else job.scans[0] if len(job.scans) == 1 else None
        return {
            "series": series_of(store, model, job, record) if record else [],
            "choices": record.choices if record else {},
        }

    @app.post("/api/jobs/<identifier>/again")
    def segment_again(identifier: str) -> tuple[dict[str, Any], int]:
        with form() as (fields, _):
            queue_again(store, model, job := context.job(identifier, with_images=True), fields)
        return job_view(store, job), 202

    @app.post("/api/jobs/<identifier>/deliver")
    def deliver_again(identifier: str) -> tuple[dict[str, Any], int]:
        if not settings.pacs:
            abort(409, "The service knows no PACS. Ask whoever runs it.")
        retry(store, job := context.job(identifier))
        return job_view(store, job), 202

    return app
