import http.client
import json
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from werkzeug.datastructures import FileStorage, MultiDict
from werkzeug.test import encode_multipart

from data_prep.phantoms import write_dicom_series
from data_prep.readers.scans import read_scan
from tests.browser import Site
from tests.desk import Desk, series
from tests.pacs import pacs
from tests.programs import wait_for
from tests.support import PROSTATE, flags


@dataclass
class Service:
    process: subprocess.Popen
    store: Path
    log: Path
    port: int
    dicom_port: int

    @property
    def link(self):
        return re.search(r"Web page: (\S+)", self.log.read_text())[1]

    def ask(self, path, method="GET", body=None, headers=None, tls=None):
        address = ("127.0.0.1", self.port)
        link = http.client.HTTPSConnection(*address, context=tls) if tls else http.client.HTTPConnection(*address)
        token = {"Authorization": f"Bearer {self.link.partition('?token=')[2]}"} if "?token=" in self.link else {}
        link.request(method, path, body, token | (headers or {}))
        answer = link.getresponse()
        content = answer.read()
        link.close()
        return answer.status, json.loads(content) if answer.headers["Content-Type"] == "application/json" else content

    def upload(self, files, headers=None, **fields):
        """`files` maps the names that they are sent under to their paths."""
        parts = MultiDict([("file", FileStorage(path.open("rb"), name)) for name, path in files.items()])
        boundary, body = encode_multipart(MultiDict([*fields.items(), *parts.items(multi=True)]))
        kind = {"Content-Type": f"multipart/form-data; boundary={boundary}"}
        return self.ask("/api/jobs", "POST", body, kind | (headers or {}))

    def jobs(self, **wanted):
        return [job for job in self.ask("/api/jobs")[1]["jobs"] if wanted.items() <= job.items()]

    def finished(self, identifier):
        return wait_for(lambda: self.jobs(id=identifier, state="done") + self.jobs(id=identifier, state="failed"))[0]

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture(scope="module")
def start(run, tmp_path_factory):
    """Starts `pflfe serve` as its own process, on free ports of loopback."""
    started = []

    def start(store=None, **keys):
        folder = tmp_path_factory.mktemp("service")
        store, log = store or folder / "store", folder / "log"
        keys = {"model": run / "sites/synthetic-b", "store": store, "port": 0, "dicom_port": 0, **keys}
        with log.open("w") as stream:
            command = [sys.executable, "-m", "pflfe", "serve", *flags({"quiet_seconds": 0.5} | keys)]
            started.append(process := subprocess.Popen(command, stdout=stream, stderr=stream))
        wait_for(lambda: "Ready" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        return Service(process, store, log, *map(int, re.findall(r"[/@]127\.0\.0\.1:(\d+)", log.read_text())[:2]))

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def service(start):
    return start(max_upload_mb=2)


@pytest.fixture
def page(page, request):
    """Beside the `service`, it is a browser that has opened the printed link."""
    if "service" in request.fixturenames:
        page.request.get(request.getfixturevalue("service").link)
    return page


@pytest.fixture
def study(phantoms, tmp_path):
    scan = read_scan(phantoms / "new-scan", PROSTATE)
    return lambda patient, **tags: write_dicom_series(scan, tmp_path / patient, patient, **tags)


@pytest.fixture
def zipped(phantoms, tmp_path):
    return Path(shutil.make_archive(tmp_path / "scan", "zip", phantoms / "new-scan"))


@pytest.fixture
def archive():
    with pacs() as archive:
        yield archive


@pytest.fixture
def desk(archive, tmp_path):
    return Desk(tmp_path / "store", pacs=archive.address)


@pytest.fixture
def paths(tmp_path):
    return series(tmp_path / "a")


@pytest.fixture
def site(desk):
    yield (site := Site(desk))
    site.stop()
