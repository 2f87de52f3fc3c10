"""Who may sign, under which name, and the record of who did what."""

import io

import pytest
from werkzeug.security import check_password_hash, generate_password_hash

from data_prep.errors import InputError
from data_prep.storage import write_json
from pflfe.service import accounts, guesses, passwords
from pflfe.service.accounts import accounts_in, set_account
from tests.desk import series
from tests.programs import call
from tests.support import snapshot

NAME, PASSWORD, TOKEN = "Dr \u00c1 Reader", "a few plain words", "a-token-for-this-test"


@pytest.fixture
def clock(monkeypatch):
    now = [accounts.time.monotonic()]
    for module in (accounts, guesses):
        monkeypatch.setattr(module, "time", type("Clock", (), {"monotonic": staticmethod(lambda: now[0])}))
    return now


@pytest.fixture(autouse=True)
def quick_hashes(monkeypatch, request):
    if "owasp" not in request.node.name:
        monkeypatch.setattr(passwords, "_METHOD", "scrypt:1024:8:1")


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
    assert f"Added '{NAME}'." in capsys.readouterr().out and PASSWORD not in stored and "scrypt:" in stored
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
    cookie = desk.web.post("/api/session", data={"name": NAME, "password": PASSWORD}).headers["Set-Cookie"]
    assert "HttpOnly" in cookie and "SameSite=Strict" in cookie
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


def test_wrong_passwords_behind_a_proxy_spare_other_readers_and_are_forgotten(desk, job, clock):
    assert {sign_in(desk, f"Guess {number}") for number in range(30)} == {401} and sign_in(desk, "Guess 0") == 429
    assert [sign_in(desk), sign_in(desk, password="slip"), sign_in(desk)] == [200, 401, 429]
    for number in range(24):  # others go on mistyping, though more slowly than it forgets
        clock[0] += 120
        sign_in(desk, f"Other {number}")
    assert [sign_in(desk, password="slip"), sign_in(desk, password="slip"), sign_in(desk)] == [401, 401, 200]


def test_slips_that_end_in_the_right_password_never_add_up(desk, job, clock):
    assert [sign_in(desk, password=each) for each in ["slip", PASSWORD] * 25] == [401, 200] * 25


def test_a_programs_password_is_hashed_once_and_guesses_at_it_still_wait(desk, job, clock, monkeypatch):
    hashed = []
    monkeypatch.setattr(accounts, "check_password_hash", lambda *pair: hashed.append(1) or check_password_hash(*pair))
    tries = [PASSWORD] * 3 + ["a", "b", "c", PASSWORD]
    answers = [desk.web.get("/api/scans", auth=(NAME, each)).status_code for each in tries]
    assert answers == [200] * 3 + [401] * 3 + [429] and len(hashed) == 4
    clock[0] += 3
    set_account(desk.folder, NAME, PASSWORD + "!")
    assert desk.web.get("/api/scans", auth=(NAME, PASSWORD)).status_code == 401


def test_an_earlier_hash_still_works_and_is_raised_to_owasps_cost(desk):
    write_json(desk.folder / "accounts.json", {"accounts": {NAME: generate_password_hash("password1234")}})
    assert accounts_in(desk.folder)[NAME].startswith("scrypt:32768:8:1$")
    assert sign_in(desk, password="password1234") == 200 and desk.web.get("/api/scans").status_code == 200
    hashed = accounts_in(desk.folder)[NAME]
    assert hashed.startswith(f"scrypt:{2**17}:8:1$") and check_password_hash(hashed, "password1234")


@pytest.mark.parametrize(
    "password", ["password1234", "P@ssw0rd1234", "qwertyuiop12", "123456789012", "a" * 100, "Zebulon Quarrie1"]
)
def test_a_common_password_is_refused(tmp_path, password):
    with pytest.raises(InputError, match="too common"):
        set_account(tmp_path, "Zebulon Quarrie", password)
    assert not accounts_in(tmp_path)


def test_a_reader_changes_their_own_password(desk, job):
    def change(password, new):
        return desk.web.post("/api/session/password", data={"password": password, "new_password": new}).status_code

    new, elsewhere = "some other long phrase", desk.app.test_client()
    assert change(PASSWORD, new) == 401 and sign_in(desk) == 200
    assert elsewhere.post("/api/session", data={"name": NAME, "password": PASSWORD}).status_code == 200
    assert [change("wrong", new), change(PASSWORD, "password1234"), change(PASSWORD, new)] == [403, 400, 200]
    assert [each.get("/api/scans").status_code for each in (desk.web, elsewhere)] == [200, 401]
    assert [sign_in(desk), sign_in(desk, password=new)] == [401, 200]


def test_asking_who_is_signed_in_keeps_the_session(desk, job, clock):
    sign_in(desk)
    for _ in range(3):
        clock[0] += 1500
        assert desk.web.get("/api/session").json == {"reader": NAME, "checks_names": True, "has_session": True}


def test_a_name_that_cannot_be_told_from_another_replaces_nobody(tmp_path):
    assert set_account(tmp_path, "Li Na", PASSWORD) == "Added 'Li Na'."
    before = accounts_in(tmp_path)
    for name, password in (("Lina", PASSWORD + "!"), ("li na", PASSWORD + "!"), ("Li-Na", None)):
        with pytest.raises(InputError, match="has an account for 'Li Na'"):
            set_account(tmp_path, name, password)
    assert accounts_in(tmp_path) == before and set_account(tmp_path, "Lina B", PASSWORD).startswith("Added")
    assert set_account(tmp_path, " Li  Na", PASSWORD).startswith("Set a new password for 'Li Na'")
    assert set_account(tmp_path, "Li Na", None).startswith("Removed") and list(accounts_in(tmp_path)) == ["Lina B"]


@pytest.mark.parametrize("code", ["\0", "\x1b[2J", "\x1f", "\x7f", "\x85", "\u202e", "\u200b", "\udcfc"])
def test_control_codes_in_a_name_are_refused(desk, monkeypatch, code):
    monkeypatch.setenv("PFLFE_TOKEN", TOKEN)
    with pytest.raises(InputError, match="printable"):
        set_account(desk.folder, f"A{code}B", PASSWORD)
    name = f"A{code}B".encode(errors="surrogateescape").decode("latin-1")
    web = desk.restarted(user_header="X-User").web
    refused = web.get("/api/session", headers={"Authorization": f"Bearer {TOKEN}"}, environ_base={"HTTP_X_USER": name})
    assert refused.status_code == 400 and "control codes" in refused.json["error"]


def test_a_persian_name_keeps_its_non_joiner(tmp_path):
    set_account(tmp_path, name := "\u0639\u0644\u06cc\u200c\u0631\u0636\u0627", PASSWORD)
    assert list(accounts_in(tmp_path)) == [name]


def test_sign_ins_are_logged_and_no_password_is(pflfe, desk, job, capsys):
    assert [sign_in(desk, PASSWORD, NAME), sign_in(desk, password="slip"), sign_in(desk)] == [401, 401, 200]
    desk.web.post("/api/session/password", data={"password": PASSWORD, "new_password": PASSWORD + "!"})
    desk.web.delete("/api/session")
    capsys.readouterr()
    pflfe("accesses", desk.folder)
    unknown, *lines = capsys.readouterr().out.splitlines()[-5:]
    for line, action in zip(lines, ("wrong password", "signed in", "changed password", "signed out"), strict=True):
        assert NAME in line and action in line and "127.0.0.1" in line
    assert "wrong password" in unknown and not any(PASSWORD.encode() in each for each in snapshot(desk.folder).values())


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
    desk.expire()  # until then a verified record can be recovered
    assert not any(b"Zebulon" in content for content in snapshot(desk.folder).values())
