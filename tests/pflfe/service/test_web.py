import base64
import io
import select
import socket
import ssl
import zipfile
from contextlib import ExitStack

import pytest

from pflfe.service.settings import ServeSettings
from pflfe.service.uploads import receive
from tests.desk import Desk
from tests.programs import call, wait_for


def test_a_zip_and_a_psa_come_back_as_results(service, zipped):
    status, job = service.upload({"scan.zip": zipped}, psa="6")
    assert status == 202
    (scan,) = service.finished(job["id"])["scans"]
    _, result = service.ask(f"/api/jobs/{job['id']}/results/scan/result.json")
    assert result["psa_density"] == scan["values"]["psa_density"] == pytest.approx(6 / result["volume_ml"])
    packed = zipfile.ZipFile(io.BytesIO(service.ask(f"/api/jobs/{job['id']}/results.zip")[1]))
    assert {f"scan/{name}" for name in ("seg.dcm", "sr.dcm", "mask.nii.gz")} <= set(packed.namelist())
    assert service.ask(f"/api/jobs/{job['id']}/results/../input/scan.zip")[0] == 404
    assert service.ask(f"/api/jobs/{job['id']}", "DELETE")[0] == 204
    assert not (service.store / "jobs" / job["id"]).exists()


def test_a_bad_scan_fails_with_its_own_name_and_the_log_holds_none(service, tmp_path):
    (tmp_path / "bad").write_bytes(b"no scan")
    _, job = service.upload({"../../../Surname.nii": tmp_path / "bad"})
    job = service.finished(job["id"])
    assert job["state"] == "failed" and job["scans"][0]["error"].startswith("Surname.nii: cannot be read")
    assert list(service.store.parent.rglob("Surname.nii")) == [service.store / f"jobs/{job['id']}/input/Surname.nii"]
    assert "Surname" not in service.log.read_text()


def test_a_header_cannot_name_a_file_of_the_server_as_its_voxels(service, tmp_path):
    (tmp_path / "private").write_bytes(bytes(range(256)) * 4)
    header = f"NDims = 3\nDimSize = 16 16 4\nElementType = MET_UCHAR\nElementDataFile = {tmp_path / 'private'}\n"
    (tmp_path / "scan.mhd").write_text(header)
    _, job = service.upload({"scan.mhd": tmp_path / "scan.mhd"})
    assert "its own folder" in service.finished(job["id"])["scans"][0]["error"]


def test_what_is_refused_leaves_nothing_behind(service, zipped, tmp_path):
    before = sorted((service.store / "jobs").iterdir())
    (tmp_path / "large").write_bytes(bytes(2 * 2**20))
    assert service.upload({"large.nii": tmp_path / "large"})[0] == 413
    assert service.upload({"scan.zip": zipped}, psa="high")[0] == 400
    assert service.upload({})[0] == 400
    cut = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a.nii"\r\n\r\nhalf'
    assert service.ask("/api/jobs", "POST", cut, {"Content-Type": "multipart/form-data; boundary=b"})[0] == 400
    assert sorted((service.store / "jobs").iterdir()) == before


@pytest.mark.parametrize(
    "headers",
    [{"Origin": "http://localhost:1"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}, {"Host": "rebound.test"}],
)
def test_another_page_can_neither_read_nor_submit(service, zipped, headers):
    assert service.ask("/api/jobs", headers=headers)[0] == 403
    assert service.upload({"scan.zip": zipped}, headers)[0] == 403


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"host": "0.0.0.0"}, "needs a token"),
        ({"host": "0.0.0.0", "senders": "PACS@127.0.0.1"}, "needs a token"),
        ({"senders": "PACS"}, "no IP address"),
        ({"pacs": "localhost"}, "AE_TITLE@HOST:PORT"),
        ({"certificate": "a.pem"}, "both"),
        ({"user_header": "X-User"}, "needs a token"),
        ({"task": "prostate"}, "Give --model"),
        ({"keep_day": 3}, "keep_days"),
    ],
)
def test_unsafe_or_mistyped_options_are_refused_before_it_listens(pflfe, tmp_path, keys, words):
    with pytest.raises(SystemExit, match=words):
        pflfe("serve", model=tmp_path, **keys)


def test_a_token_alone_does_not_open_it_to_the_network(pflfe, tmp_path, monkeypatch):
    monkeypatch.setenv("PFLFE_TOKEN", "x" * 16)
    with pytest.raises(SystemExit, match="senders"):
        pflfe("serve", model=tmp_path, host="0.0.0.0")
    with pytest.raises(SystemExit, match="clear text"):
        pflfe("serve", model=tmp_path, host="0.0.0.0", senders="127.0.0.1")
    assert not ServeSettings(host="0.0.0.0", senders=["127.0.0.1"], protected_network=True).on_loopback


def test_token_senders_and_tls_guard_both_doors(start, tmp_path):
    token, key, certificate = "a-token-for-this-test", tmp_path / "key.pem", tmp_path / "certificate.pem"
    (tmp_path / "token").write_text(token + "\n")
    subject = ("-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1")
    call("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", certificate, *subject)
    tls = {"certificate": certificate, "key": key, "dicom_ca": certificate}
    service = start(token_file=tmp_path / "token", senders="PACS@127.0.0.1,127.0.0.64/26", **tls)

    def status(authorization):
        context = ssl.create_default_context(cafile=certificate)
        return service.ask("/api/jobs", headers={"Authorization": authorization}, tls=context)[0]

    assert [status(""), status("Bearer wrong"), status(f"Bearer {token}")] == [401, 401, 200]
    assert status(f"Basic {base64.b64encode(f'anyone:{token}'.encode()).decode()}") == 200

    def echo(title, *security):
        return call("echoscu", *security, "-aet", title, "127.0.0.1", service.dicom_port)[0] == 0

    trusted = ("+tls", key, certificate, "+cf", certificate)
    assert not echo("PACS") and not echo("PACS", "+tla", "+cf", certificate) and not echo("OTHER", *trusted)
    assert echo("PACS", *trusted)
    with ExitStack() as silent:
        for port in (service.port, service.dicom_port) * 12:
            silent.enter_context(socket.create_connection(("127.0.0.1", port)))
        assert echo("PACS", *trusted, "-ta", 5) and status(f"Bearer {token}") == 200


def test_slow_uploads_leave_room_for_others(service):
    start = f"POST /api/jobs HTTP/1.1\r\nHost: 127.0.0.1:{service.port}\r\nContent-Length: 999\r\n"
    start += f"Authorization: Bearer {(service.store / 'token').read_text()}\r\n"
    with ExitStack() as slow:
        links = [slow.enter_context(socket.create_connection(("127.0.0.1", service.port))) for _ in range(20)]
        for link in links:
            link.sendall(f"{start}Content-Type: multipart/form-data; boundary=b\r\n\r\n--b".encode())
        assert service.ask("/api/model")[0] == 200
        assert not select.select(links, [], [], 0)[0]  # they are still being waited for


def test_the_body_of_a_refused_request_is_read_in_small_pieces(tmp_path, monkeypatch):
    class Body(io.BytesIO):
        def read(self, size=-1):
            assert 0 < size <= 2**20
            return super().read(size)

    monkeypatch.setenv("PFLFE_TOKEN", "x" * 16)
    client, body = Desk(tmp_path, max_upload_mb=1).web, Body(bytes(2**23))
    assert client.post("/api/jobs", input_stream=body).status_code == 401 and body.tell() == 2**23


@pytest.mark.parametrize("ending", [b"x", b"\r", b"\r\n", b"\r\n--"])
def test_an_upload_keeps_its_bytes_wherever_a_chunk_ends(tmp_path, ending):
    head = b'--edge\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
    for short_by in range(16):
        content = bytes(2**16 - len(head) - short_by - len(ending)) + ending
        receive(io.BytesIO(head + content + b"\r\n--edge--\r\n"), "edge", tmp_path / str(short_by))
        assert (tmp_path / f"{short_by}/a").read_bytes() == content


def test_a_killed_service_takes_up_what_it_acknowledged_and_later_forgets_it(start, zipped):
    first = start()
    jobs = [first.upload({"scan.zip": zipped})[1]["id"] for _ in range(4)]
    first.kill()
    assert len(list(first.store.glob("jobs/*/entries/*/seg.dcm"))) < 4
    second = start(first.store, keep_days=0)
    wait_for(lambda: not second.jobs())
    assert all(f"Job {job}: done" in first.log.read_text() + second.log.read_text() for job in jobs)
    second.process.terminate()
    assert second.process.wait(30) == 0
    assert not any(path.is_file() for path in second.store.glob("*/**/*"))
    assert b"SYNTHETIC" not in (second.store / "store.db").read_bytes()
