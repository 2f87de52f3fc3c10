"""What every request passes: who may ask, how much, and how a refusal is worded."""

import hmac
from pathlib import Path
from urllib.parse import urlsplit

from flask import Flask, Response, abort, g, jsonify, render_template_string, request
from werkzeug.exceptions import HTTPException, RequestEntityTooLarge

from data_prep.errors import InputError
from pflfe.service.accounts import Sessions
from pflfe.service.settings import ServeSettings

_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
_COOKIE, _LONGEST_SIGN_IN = "pflfe_session", 1 << 12
_POLL = "X-Poll"  # on what a page asks by itself, which keeps no session going
_REFUSAL = """<!doctype html><html lang="en"><meta charset="utf-8"><title>pFLFE</title>
<link rel="stylesheet" href="/static/style.css"><main><h1>{{ words }}</h1><p><a href="/">To the worklist</a></main>"""


def guard(app: Flask, settings: ServeSettings) -> None:
    """Sets `g.reader` to the checked name of whoever asks, if there is one."""
    sessions = Sessions(Path(settings.store), 60 * settings.session_minutes)
    app.config["MAX_CONTENT_LENGTH"] = settings.max_bytes
    app.before_request(lambda: _admit(settings, sessions))

    @app.post("/api/session")
    def sign_in() -> Response:
        request.max_content_length = _LONGEST_SIGN_IN
        key, name = sessions.begin(request.form.get("name", ""), request.form.get("password", ""), _address())
        response = jsonify(reader=name)
        secure = request.is_secure or request.headers.get("Origin", "").startswith("https:")
        response.set_cookie(_COOKIE, key, secure=secure, httponly=True, samesite="Strict")
        return response

    @app.delete("/api/session")
    def sign_out() -> tuple[str, int]:
        sessions.end(request.cookies.get(_COOKIE, ""))
        return "", 204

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


def _address() -> str:
    return request.remote_addr or ""


def _admit(settings: ServeSettings, sessions: Sessions) -> tuple[Response, int] | None:
    """Keep out other pages in the same browser, and anyone without the token or an account."""
    g.reader, checks_names = None, settings.checks_names
    # A hostile name can be made to resolve to this machine, and its page would then count as our own.
    if not (settings.token or checks_names) and urlsplit(f"//{request.host}").hostname not in (
        "localhost",
        settings.address,
    ):
        abort(403, "Without a token, only localhost or the loopback address may be used in the URL.")
    followed_link = request.path in ("/", "/review") and request.headers.get("Sec-Fetch-Mode") == "navigate"
    foreign_site = request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
    foreign_origin = "Origin" in request.headers and urlsplit(request.headers["Origin"]).netloc != request.host
    if foreign_origin or (foreign_site and not followed_link):
        abort(403, "Requests from other web pages are refused.")
    sent = request.authorization
    given = (sent and (sent.token or sent.password)) or ""
    has_token = bool(settings.token) and hmac.compare_digest(given.encode(), settings.token.encode())
    if checks_names and not settings.user_header:
        # The pages hold nothing of a patient, and ask for the password themselves.
        if has_token or request.endpoint in ("worklist", "review_page", "static", "sign_in", "sign_out"):
            return None
        if sent and sent.username and sent.password:
            g.reader = sessions.check(sent.username, sent.password, _address())
        else:
            g.reader = sessions.reader(request.cookies.get(_COOKIE, ""), active=_POLL not in request.headers)
        return None if g.reader else _refusal("You are not signed in, or your session has ended. Sign in.", 401)
    if settings.token and not has_token:
        refusal, status = _refusal("Give the token: as the password, or as 'Authorization: Bearer TOKEN'.", 401)
        refusal.headers["WWW-Authenticate"] = 'Basic realm="pFLFE", charset="UTF-8"'
        return refusal, status
    if settings.user_header:  # WSGI reads a header's bytes as Latin-1
        name = request.headers.get(settings.user_header, "").encode("latin-1").decode(errors="replace")
        g.reader = " ".join(name.split()) or None
    return None
