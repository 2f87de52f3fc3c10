"""What every request passes: who may ask, how much, and how a refusal is worded."""

import hmac
from urllib.parse import urlsplit

from flask import Flask, Response, abort, jsonify, render_template_string, request
from werkzeug.exceptions import HTTPException, RequestEntityTooLarge

from data_prep.errors import InputError
from pflfe.service.settings import ServeSettings

_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
_REFUSAL = """<!doctype html><html lang="en"><meta charset="utf-8"><title>pFLFE</title>
<link rel="stylesheet" href="/static/style.css"><main><h1>{{ words }}</h1><p><a href="/">To the worklist</a></main>"""


def guard(app: Flask, settings: ServeSettings) -> None:
    app.config["MAX_CONTENT_LENGTH"] = settings.max_bytes
    app.before_request(lambda: _admit(settings))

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
            return _refusal(f"{limit} Send one study at a time.", 413)
        if isinstance(error, HTTPException):
            return _refusal(str(error.description), error.code or 500)
        if isinstance(error, InputError):
            return _refusal(str(error), 400)
        cause = getattr(error, "strerror", None) or type(error).__name__  # never the words, which may hold a name
        return _refusal(f"The request failed ({cause}). Check the store's disk, and try again.", 500)


def _refusal(words: str, status: int) -> tuple[Response, int]:
    """A person who followed a link gets a page, and a program JSON."""
    if request.accept_mimetypes.best != "text/html":
        return jsonify(error=words), status
    return Response(render_template_string(_REFUSAL, words=words)), status


def _admit(settings: ServeSettings) -> Response | None:
    """Keep out other pages in the same browser, and anyone without the token."""
    # A hostile name can be made to resolve to this machine, and its page would then count as our own.
    if not settings.token and urlsplit(f"//{request.host}").hostname not in ("localhost", settings.address):
        abort(403, "Without a token, only localhost or the loopback address may be used in the URL.")
    followed_link = request.path in ("/", "/review") and request.headers.get("Sec-Fetch-Mode") == "navigate"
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
