"""Who gets in without an account, and what the web server itself lets through."""

import http.client
import json
import socket
import stat
import threading
import tracemalloc
from contextlib import closing, contextmanager, suppress

import pytest

from data_prep.errors import InputError
from pflfe.service.accounts import set_account
from pflfe.service.http_server import web_server
from pflfe.service.settings import ServeSettings
from tests.desk import Desk

TOKEN, PASSWORD = "a-token-for-this-test", "a few plain words"
FORM = "Content-Type: application/x-www-form-urlencoded"


def stranger(desk):
    desk.app.wsgi_app = desk.unaided
    return desk.app.test_client()


@contextmanager
def served(folder, **keys):
    desk = Desk(folder, port=0, **keys)
    stranger(desk)
    web = web_server(desk.app, desk.store.settings)
    web.prepare()
    threading.Thread(target=web.serve, daemon=True).start()
    try:
        yield desk, web.bind_addr[1]
    finally:
        web.stop()


def ask(port, line, *headers, body=()):
    with socket.create_connection(("127.0.0.1", port), timeout=20) as link:
        with suppress(ConnectionError):  # a refusal does not wait for the rest
            link.sendall("\r\n".join([f"{line} HTTP/1.1", "Host: localhost", *headers, "", ""]).encode())
            for piece in body:
                link.sendall(piece)
        with closing(http.client.HTTPResponse(link)) as answer:
            answer.begin()
            return answer.status, json.loads(answer.read())


def test_without_accounts_only_the_stores_token_opens_it(desk, paths):
    closed = ["/", "/review", "/api/scans", "/api/model", f"{desk.path(desk.upload(paths))}/view"]
    web, token = stranger(desk), (desk.folder / "token").read_text()
    assert stat.S_IMODE((desk.folder / "token").stat().st_mode) == 0o600
    for path in closed:
        assert [web.get(path).status_code, web.get(path, query_string={"token": "0" * 48}).status_code] == [401, 401]
        assert web.get(path, headers={"Authorization": f"Bearer {token}"}).status_code == 200
    assert web.post("/api/jobs").status_code == 401 and "Open the link" in web.get("/api/scans").json["error"]
    opened = web.get(f"/review?job=1&token={token}")
    assert opened.location == "./review?job=1" and "HttpOnly" in opened.headers["Set-Cookie"]
    assert web.get("/api/session").json == {"reader": None, "checks_names": False, "has_session": False}
    set_account(desk.folder, "Reader A", PASSWORD)
    assert web.get("/api/scans").status_code == 401
    assert web.get("/api/scans", headers={"Authorization": f"Bearer {token}"}).status_code == 401


def test_the_token_outlasts_a_restart_and_a_damaged_one_is_replaced(desk):
    first = (path := desk.folder / "token").read_text()
    assert desk.restarted() and path.read_text() == first
    path.write_text("")
    web = stranger(desk.restarted())
    assert len(path.read_text()) == 48 and path.read_text() != first and web.get("/?token=").status_code == 401


def test_the_printed_link_opens_the_worklist_in_a_browser(page, service):
    page.context.clear_cookies()
    assert page.goto(address := f"http://127.0.0.1:{service.port}/").status == 401
    assert "Open the link" in page.inner_text("h1") and service.link.endswith((service.store / "token").read_text())
    with page.expect_response("**/api/scans*") as listed:
        page.goto(service.link)
    assert listed.value.ok and page.url == address


def test_two_services_on_one_host_keep_their_own_sessions(tmp_path):
    desks = [Desk(tmp_path / name) for name in "ab"]
    for desk in desks:
        set_account(desk.folder, "Reader A", PASSWORD)
        desk.app.wsgi_app = desk.unaided
    browser = desks[0].web
    for desk in desks:
        browser.application = desk.app
        assert browser.post("/api/session", data={"name": "Reader A", "password": PASSWORD}).status_code == 200
    for desk in desks:
        browser.application = desk.app
        assert browser.get("/api/scans").status_code == 200 and browser.delete("/api/session").status_code == 204


def test_a_header_with_underscores_names_nobody(tmp_path, monkeypatch):
    monkeypatch.setenv("PFLFE_TOKEN", TOKEN)
    with served(tmp_path, user_header="X-Forwarded-User") as (_, port):
        for headers, reader in (
            (["X-Forwarded-User: Intern", "X_Forwarded_User: Chief"], "Intern"),
            (["X-Forwarded_User: Chief"], None),
        ):
            assert ask(port, "GET /api/session", f"Authorization: Bearer {TOKEN}", *headers)[1]["reader"] == reader
    with pytest.raises(InputError, match="underscores"):
        ServeSettings(user_header="X_User")


@pytest.mark.parametrize(
    ("line", "framing", "first", "status"),
    [
        ("POST /api/session", "Transfer-Encoding: chunked", b"c800000\r\n", 413),
        ("POST /api/session", "Transfer-Encoding: chunked", b"", 400),  # a size that never ends
        ("POST /api/session", f"Content-Length: {200 * 2**20}", b"", 413),
        ("POST /api/jobs", "Transfer-Encoding: chunked", b"c800000\r\n", 401),
        ("POST /api/jobs", f"Content-Length: +{200 * 2**20}", b"", 401),
    ],
)
def test_a_huge_body_before_sign_in_is_refused_unread(tmp_path, line, framing, first, status):
    set_account(tmp_path, "Reader A", PASSWORD)
    body = iter([first, *[b"a" * 2**20] * 200])
    with served(tmp_path) as (_, port):
        tracemalloc.start()
        try:
            answer, peak = ask(port, line, FORM, framing, body=body), tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert answer[0] == status and peak < 8 * 2**20 and len(list(body)) > 150


def test_a_chunked_upload_arrives_whole_and_one_cut_short_does_not(tmp_path):
    content = bytes(range(256)) * 1000
    form = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a.nii"\r\n\r\n' + content + b"\r\n--b--\r\n"
    chunks = [b"%X;note\r\n%s\r\n" % (len(piece), piece) for piece in (form[:1], form[1:150_000], form[150_000:])]
    with served(tmp_path) as (desk, port):
        headers = ["Transfer-Encoding: chunked", "Content-Type: multipart/form-data; boundary=b"]
        headers.append(f"Authorization: Bearer {(tmp_path / 'token').read_text()}")
        status, job = ask(port, "POST /api/jobs", *headers, body=[*chunks, b"0\r\n\r\n"])
        assert status == 202 and (desk.store.input(job["id"]) / "a.nii").read_bytes() == content
        assert ask(port, "POST /api/jobs", *headers, body=[*chunks[:2], b"0\r\n\r\n"])[0] == 400


@pytest.mark.parametrize("far", [{"host": "0.0.0.0", "senders": ["127.0.0.1"]}, {"pacs": "PACS@archive.test:104"}])
def test_dicom_beyond_loopback_needs_tls_or_a_protected_network(monkeypatch, far):
    """Nothing listens or connects here."""
    monkeypatch.setenv("PFLFE_TOKEN", TOKEN)
    monkeypatch.setattr(ServeSettings, "tls", lambda *_, **__: None)
    keys = far | {"certificate": "server.pem", "key": "server.key"}
    with pytest.raises(InputError, match=r"DICOM.*clear text.*--dicom_ca.*--protected_network true"):
        ServeSettings(**keys)
    assert ServeSettings(**keys, dicom_ca="ca.pem") and ServeSettings(**keys, protected_network=True)
    assert all(ServeSettings(pacs=f"PACS@{host}:104").destination for host in ("localhost", "127.0.0.1", "[::1]"))
