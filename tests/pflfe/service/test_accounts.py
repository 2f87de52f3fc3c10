"""Who may sign, under which name, and the record of who did what."""

import io

import pytest

from pflfe.service import accounts
from pflfe.service.accounts import set_account
from tests.desk import series
from tests.programs import call
from tests.support import snapshot

NAME, PASSWORD, TOKEN = "Dr \u00c1 Reader", "a few plain words", "a-token-for-this-test"


@pytest.fixture
def clock(monkeypatch):
    now = [accounts.time.monotonic()]
    monkeypatch.setattr(accounts, "time", type("Clock", (), {"monotonic": staticmethod(lambda: now[0])}))
    return now


@pytest.fixture
def job(desk, paths):
    job = desk.upload(paths)
    set_account(desk.folder, NAME, PASSWORD)
    return job


def sign_in(desk, name=NAME, password=PASSWORD):
    return desk.web.post("/api/session", data={"name": name, "password": password}).status_code


def test_the_command_stores_a_hash_and_refuses_a_short_password(pflfe, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.StringIO(f"{PASSWORD}\nshort\n"))
    pflfe("account", tmp_path / "store", NAME)
    stored = (tmp_path / "store/accounts.json").read_text()
    assert NAME in capsys.readouterr().out and PASSWORD not in stored and "scrypt:" in stored
    with pytest.raises(SystemExit, match="at least 12"):
        pflfe("account", tmp_path / "store", "B")
    with pytest.raises(SystemExit, match="no account for 'B'"):
        pflfe("account", tmp_path / "store", "B", remove=True)


def test_only_a_checked_name_makes_a_verified_report(desk, job, tmp_path):
    closed = ["/api/scans", "/api/model", f"/api/jobs/{job}/results/a/report.html", f"{desk.path(job)}/view"]
    assert [desk.web.get(path).status_code for path in ["/", *closed]] == [200, 401, 401, 401, 401]
    assert desk.review(job, "accepted").status_code == 401
    assert (
        sign_in(desk, NAME.upper()) == 200 and desk.review(job, "accepted", reviewer="Someone else").status_code == 200
    )
    report = desk.dicom(job, "sr.dcm")
    assert report.VerificationFlag == "VERIFIED" and report.VerifyingObserverSequence[0].VerifyingObserverName == NAME
    report.save_as(tmp_path / "sr.dcm")
    assert "Error" not in call("dciodvfy", tmp_path / "sr.dcm")[1]
    assert "(cm3,UCUM" in call("dsrdump", tmp_path / "sr.dcm")[1]


def test_a_program_reads_with_the_token_and_signs_only_with_a_readers_password(desk, job, monkeypatch):
    monkeypatch.setenv("PFLFE_TOKEN", TOKEN)
    web, path, form = desk.restarted().web, f"{desk.path(job)}/review", {"verdict": "accepted", "reviewer": NAME}
    bearer = {"Authorization": f"Bearer {TOKEN}"}
    assert web.get("/api/scans", headers=bearer).status_code == 200
    assert web.post(path, data=form, headers=bearer).status_code == 403
    assert web.post(path, data=form, auth=(NAME, PASSWORD)).json["reviews"][0]["checked"]


@pytest.mark.parametrize("end", ["idle", "a long day", "signing out", "a new password", "removal"])
def test_a_session_ends_with(desk, job, clock, end):
    assert sign_in(desk) == 200
    key = desk.web.get_cookie("pflfe_session")
    assert key.http_only and key.same_site == "Strict"
    for _ in range({"idle": 2, "a long day": 36}.get(end, 0)):
        assert desk.web.get("/api/scans", headers={"X-Poll": "1"} if end == "idle" else {}).status_code == 200
        clock[0] += 1201
    if end == "signing out":
        desk.web.delete("/api/session")
    if end in ("a new password", "removal"):
        set_account(desk.folder, NAME, None if end == "removal" else PASSWORD + "!")
    assert desk.web.get("/api/scans").status_code == 401


def test_guesses_are_slowed_ever_more(desk, job, clock):
    assert [sign_in(desk, password="wrong") for _ in range(4)] == [401, 401, 401, 429] and sign_in(desk) == 429
    clock[0] += 2.1
    assert sign_in(desk, password="wrong") == 401
    clock[0] += 2.1
    assert sign_in(desk) == 429 and desk.web.get("/api/scans", auth=(NAME, PASSWORD)).status_code == 429
    clock[0] += 2.1
    assert sign_in(desk) == 200


def test_a_proxy_gives_the_name_and_only_with_the_token(desk, paths, monkeypatch):
    job = desk.upload(paths)
    monkeypatch.setenv("PFLFE_TOKEN", TOKEN)
    web, path = desk.restarted(user_header="X-User").web, f"{desk.path(job)}/review"
    name, token = {"X-User": NAME.encode().decode("latin-1")}, {"Authorization": f"Bearer {TOKEN}"}
    answers = [web.post(path, data={"verdict": "accepted"}, headers=each) for each in (name, token, name | token)]
    assert [each.status_code for each in answers] == [401, 403, 200]
    assert {"reviewer": NAME, "checked": True}.items() <= answers[2].json["reviews"][0].items()
    refused = web.get("/", headers={"Accept": "text/html"}, auth=("anyone", "wrong"))
    assert refused.mimetype == "text/html" and "Basic" in refused.headers["WWW-Authenticate"]


def test_who_opened_signed_and_deleted_is_recorded_without_naming_the_patient(pflfe, desk, tmp_path, capsys):
    jobs = [desk.upload(series(tmp_path / each, each)) for each in ("Zebulon", "other")]
    set_account(desk.folder, NAME, PASSWORD)
    sign_in(desk)
    for job in jobs:
        desk.web.get(f"{desk.path(job)}/view")
        desk.file(job, "report.html")
        desk.review(job, "accepted")
        desk.web.delete(desk.path(job))
    capsys.readouterr()
    pflfe("accesses", desk.folder, patient="Zebulon")
    lines = capsys.readouterr().out.splitlines()[1:]
    for line, action in zip(lines, ("opened", "opened report.html", "accepted", "deleted"), strict=True):
        assert NAME in line and action in line and jobs[0] in line
    assert not any(b"Zebulon" in content for content in snapshot(desk.folder).values())
