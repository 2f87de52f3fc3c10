"""The web door: the pages, and the small HTTP API that they use."""

import dataclasses
import tempfile
import zipfile
from pathlib import Path
from typing import Any

from flask import Flask, Response, abort, request, send_file, send_from_directory

from data_prep.errors import InputError
from data_prep.readers.sources import RESULT
from data_prep.schema import convert
from data_prep.storage import read_json, remove
from pflfe.clinic.measures import INPUTS
from pflfe.clinic.result_folder import REPORT
from pflfe.clinic.site_bundle import RESEARCH_USE
from pflfe.clinic.site_model import SiteModel
from pflfe.service.courier import retry
from pflfe.service.guards import guard
from pflfe.service.job import UNFINISHED, Job, ScanEntry
from pflfe.service.jobs import Store
from pflfe.service.reviews import Editors, current_labels, sign
from pflfe.service.settings import ServeSettings
from pflfe.service.stored_scans import opened, series_of
from pflfe.service.uploads import receive
from pflfe.service.viewer import view_of
from pflfe.service.worker import queue_again
from pflfe.service.worklist import file_stem, find_rows, row_of

_PAGE_POLICY = "default-src 'self'; img-src data:; style-src 'self' 'unsafe-inline'"
_MOST_LISTED, _LONGEST_FORM = 200, 1 << 16


def create_app(store: Store, model: SiteModel, settings: ServeSettings) -> Flask:
    app, editors = Flask(__name__), Editors()
    guard(app, settings)

    def job_of(identifier: str) -> Job:
        return store.find(identifier) or abort(
            404, f"This scan is not here. It was deleted, by hand or after {settings.keep_days:g} days."
        )

    def scan_of(job: Job, name: str) -> ScanEntry:
        return job.segmented(name) or abort(404, "This job has no such result.")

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
        tally = store.tally.of(model.card["weights"], store.jobs())
        return {**model.card, **measures, **limits, "reviews": tally, "notice": RESEARCH_USE}

    @app.post("/api/jobs")
    def submit() -> tuple[dict[str, Any], int]:
        if request.mimetype != "multipart/form-data":
            raise InputError("Send the scan as multipart/form-data, as in: curl -F file=@scan.zip")
        identifier = store.begin_upload()
        folder = store.input(identifier)
        try:
            fields = _fields(folder)
            names = sorted(path.name for path in folder.iterdir())
            if not names:
                raise InputError("The upload holds no file. Choose a scan.")
            name = names[0] if len(names) == 1 else f"{names[0]} and {len(names) - 1} more"
            return _shown(store.finish_upload(identifier, name, model.read_inputs(fields))), 202
        except BaseException:
            remove(folder.parent)
            raise

    @app.get("/api/jobs")
    def list_jobs() -> dict[str, Any]:
        sought = request.args.get("q", "").casefold()
        found = [job for job in reversed(store.jobs()) if sought in job.name.casefold()]
        return {"jobs": [_shown(job) for job in found[:_MOST_LISTED]], "total": len(found)}

    @app.get("/api/scans")
    def list_scans() -> dict[str, Any]:
        filters = {key: convert(request.args.get(key, False), bool, key) for key in ("flagged", "unreviewed")}
        return find_rows(store, request.args.get("q", ""), request.args.get("page", 1, int), **filters)

    @app.get("/api/jobs/<identifier>")
    def show_job(identifier: str) -> dict[str, Any]:
        return _shown(job_of(identifier))

    @app.delete("/api/jobs/<identifier>")
    def delete_job(identifier: str) -> tuple[str, int]:
        with store.changed:
            if (job := job_of(identifier)).state in UNFINISHED:
                abort(409, "This job is not finished. Delete it when it is.")
            store.delete(job)
        return "", 204

    @app.get("/api/jobs/<identifier>/series")
    def list_series(identifier: str) -> dict[str, Any]:
        return {"series": series_of(store, model, job := job_of(identifier)), "choices": job.choices}

    @app.post("/api/jobs/<identifier>/again")
    def segment_again(identifier: str) -> tuple[dict[str, Any], int]:
        with tempfile.TemporaryDirectory() as scratch:
            queue_again(store, model, job := job_of(identifier), _fields(Path(scratch)))
        return _shown(job), 202

    @app.post("/api/jobs/<identifier>/deliver")
    def deliver_again(identifier: str) -> tuple[dict[str, Any], int]:
        if not settings.pacs:
            abort(409, "The service knows no PACS. Ask whoever runs it.")
        retry(store, job := job_of(identifier))
        return _shown(job), 202

    @app.get("/api/jobs/<identifier>/scans/<name>")
    def show_scan(identifier: str, name: str) -> dict[str, Any]:
        row = row_of(store, job := job_of(identifier), scan_of(job, name))
        return row | {"others_editing": editors.others(identifier, name, request.args.get("editor"))}

    @app.get("/api/jobs/<identifier>/scans/<name>/view")
    def view(identifier: str, name: str) -> Response:
        entry = scan_of(job := job_of(identifier), name)
        with opened(store, model, job, entry) as scan:
            result = read_json(store.current(job, entry) / RESULT)
            content = view_of(scan, current_labels(store, job, entry, model.task), model.task, result)
        return Response(content, mimetype="application/octet-stream")

    @app.post("/api/jobs/<identifier>/scans/<name>/review")
    def review(identifier: str, name: str) -> dict[str, Any]:
        with tempfile.TemporaryDirectory() as scratch:
            fields, job = _fields(Path(scratch)), job_of(identifier)
            masks = [path for path in Path(scratch).rglob("*") if path.is_file()]
            if len(masks) > 1:
                raise InputError("A correction is one file. Send it alone, as 'mask'.")
            earlier = scan_of(job, name).get("review") if job.state == "done" else None
            sign(store, model, settings, job, name, fields, next(iter(masks), None))
        return _shown(job) | {"replaced_review": earlier}

    @app.get("/api/jobs/<identifier>/results/<path:name>")
    def download(identifier: str, name: str) -> Response:
        job, (scan_name, _, file) = job_of(identifier), name.rpartition("/")
        scan = scan_of(job, scan_name) if scan_name else None
        if scan and file not in scan["files"]:
            abort(404, "This result has no such file. One that was rejected has no outline.")
        folder = store.current(job, scan) if scan else store.results(job.id)
        # Named as bytes: a browser would unpack a .gz that is sent with its encoding.
        kind, saved_as = "application/gzip" if file.endswith(".gz") else None, f"{file_stem(job, scan)}_{file}"
        return send_from_directory(folder, file, mimetype=kind, as_attachment=file != REPORT, download_name=saved_as)

    @app.get("/api/jobs/<identifier>/results.zip")
    def download_all(identifier: str) -> Response:
        if (job := job_of(identifier)).state != "done":
            abort(409, "This job has no results yet.")
        packed = tempfile.TemporaryFile(dir=store.root)  # noqa: SIM115 Flask closes it
        with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
            for scan in job.scans:
                for name in scan["files"]:
                    archive.write(store.current(job, scan) / name, f"{scan['name']}/{name}")
            for summary in store.results(job.id).glob("*.csv"):  # of the model's results
                archive.write(summary, "before-review-" * bool(job.reviews) + summary.name)
        packed.seek(0)
        return send_file(
            packed,
            "application/zip",
            True,
            f"{file_stem(job, job.scans[0] if len(job.scans) == 1 else None)}_results.zip",
        )

    return app


def _fields(folder: Path) -> dict[str, str]:
    """Of a form in either encoding. Its files go into `folder`."""
    if request.mimetype != "multipart/form-data":
        request.max_content_length = _LONGEST_FORM
        return request.form.to_dict()
    try:
        return receive(request.stream, request.mimetype_params.get("boundary") or "-", folder)
    except ValueError as error:
        raise InputError("The upload is cut short or ill-formed. Send it again.") from error


def _shown(job: Job) -> dict[str, Any]:
    hidden = ("attempts", "size", "offered", "given")
    return {key: value for key, value in dataclasses.asdict(job).items() if key not in hidden} | job.inputs()
