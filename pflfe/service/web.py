"""The web door: one page, and the small HTTP API that it uses."""

import dataclasses
import hmac
import tempfile
import zipfile
from typing import Any
from urllib.parse import urlsplit

from flask import Flask, Response, abort, jsonify, request, send_file, send_from_directory
from werkzeug.exceptions import HTTPException, RequestEntityTooLarge

from data_prep.errors import InputError
from data_prep.storage import remove
from pflfe.clinic.result_folder import REPORT
from pflfe.clinic.site_bundle import RESEARCH_USE
from pflfe.clinic.site_model import SiteModel
from pflfe.service.jobs import UNFINISHED, Job, Store
from pflfe.service.settings import ServeSettings
from pflfe.service.uploads import receive

_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
_PAGE_POLICY = "default-src 'self'; img-src data:; style-src 'unsafe-inline'"
_MOST_LISTED = 200


def create_app(store: Store, model: SiteModel, settings: ServeSettings) -> Flask:
    app = Flask(__name__)
    app.config["MAX_CONTENT_LENGTH"] = settings.max_bytes
    app.before_request(lambda: _guard(settings))

    @app.after_request
    def protect(response: Response) -> Response:
        response.headers.update(_HEADERS)
        # The server would read what is left of a refused body in one piece.
        while request.content_length and response.status_code != 413 and request.environ["wsgi.input"].read(1 << 16):
            pass
        return response

    @app.errorhandler(Exception)
    def explain(error: Exception) -> tuple[Response, int]:
        if isinstance(error, RequestEntityTooLarge):
            limit = f"The upload is past the limit of {settings.max_upload_mb:g} MB."
            return jsonify(error=f"{limit} Send one study at a time, or raise --max_upload_mb."), 413
        if isinstance(error, HTTPException):
            return jsonify(error=error.description), error.code or 500
        if isinstance(error, InputError):
            return jsonify(error=str(error)), 400
        cause = getattr(error, "strerror", None) or type(error).__name__  # never the words, which may hold a name
        return jsonify(error=f"The request failed ({cause}). Check the store's disk, and try again."), 500

    def job_of(identifier: str) -> Job:
        return store.find(identifier) or abort(404, "There is no such job. It may have passed --keep_days.")

    @app.get("/")
    def page() -> Response:
        response = app.send_static_file("index.html")
        response.headers["Content-Security-Policy"] = _PAGE_POLICY
        return response

    @app.get("/api/model")
    def describe_model() -> dict[str, Any]:
        limits = {"max_upload_mb": settings.max_upload_mb, "keep_days": settings.keep_days}
        measures = {"title": model.measures.title, "takes_psa": model.measures.takes_psa}
        return {**model.card, **measures, **limits, "notice": RESEARCH_USE}

    @app.post("/api/jobs")
    def submit() -> tuple[dict[str, Any], int]:
        boundary = request.mimetype_params.get("boundary")
        if request.mimetype != "multipart/form-data" or not boundary:
            raise InputError("Send the scan as multipart/form-data, as in: curl -F file=@scan.zip")
        identifier = store.begin_upload()
        folder = store.input(identifier)
        try:
            try:
                fields = receive(request.stream, boundary, folder)
            except ValueError as error:
                raise InputError("The upload is cut short or ill-formed. Send it again.") from error
            names = sorted(path.name for path in folder.iterdir())
            if not names:
                raise InputError("The upload holds no file. Choose a scan.")
            name = names[0] if len(names) == 1 else f"{names[0]} and {len(names) - 1} more"
            return _shown(store.finish_upload(identifier, name, model.read_psa(fields.get("psa")))), 202
        except BaseException:
            remove(folder.parent)
            raise

    @app.get("/api/jobs")
    def list_jobs() -> dict[str, Any]:
        sought = request.args.get("q", "").casefold()
        found = [job for job in reversed(store.jobs()) if sought in job.name.casefold()]
        return {"jobs": [_shown(job) for job in found[:_MOST_LISTED]], "total": len(found)}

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

    @app.get("/api/jobs/<identifier>/results/<path:name>")
    def download(identifier: str, name: str) -> Response:
        folder = store.results(job_of(identifier).id)
        # Named as bytes: a browser would unpack a .gz that is sent with its encoding.
        kind = "application/gzip" if name.endswith(".gz") else None
        return send_from_directory(folder, name, mimetype=kind, as_attachment=not name.endswith(REPORT))

    @app.get("/api/jobs/<identifier>/results.zip")
    def download_all(identifier: str) -> Response:
        if job_of(identifier).state != "done":
            abort(409, "This job has no results yet.")
        folder, packed = store.results(identifier), tempfile.TemporaryFile(dir=store.root)  # noqa: SIM115 Flask closes it
        with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
            for path in sorted(folder.rglob("*")):
                archive.write(path, path.relative_to(folder))
        packed.seek(0)
        return send_file(packed, "application/zip", True, f"results-{identifier}.zip")

    return app


def _shown(job: Job) -> dict[str, Any]:
    return {key: value for key, value in dataclasses.asdict(job).items() if key not in ("attempts", "size", "offered")}


def _guard(settings: ServeSettings) -> Response | None:
    """Keep out other pages in the same browser, and anyone without the token."""
    # A hostile name can be made to resolve to this machine, and its page would then count as our own.
    if not settings.token and urlsplit(f"//{request.host}").hostname not in ("localhost", settings.address):
        abort(403, "Without a token, only localhost or the loopback address may be used in the URL.")
    followed_link = request.path == "/" and request.headers.get("Sec-Fetch-Mode") == "navigate"
    foreign_site = request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
    foreign_origin = "Origin" in request.headers and urlsplit(request.headers["Origin"]).netloc != request.host
    if foreign_origin or (foreign_site and not followed_link):
        abort(403, "Requests from other web pages are refused.")
    given = request.authorization and (request.authorization.token or request.authorization.password)
    if settings.token and not hmac.compare_digest((given or "").encode(), settings.token.encode()):
        refusal = jsonify(error="Give the token: as the password, or as 'Authorization: Bearer TOKEN'.")
        refusal.status_code, refusal.headers["WWW-Authenticate"] = 401, 'Basic realm="pFLFE", charset="UTF-8"'
        return refusal
    return None
