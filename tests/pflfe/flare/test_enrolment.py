import json
import shutil

import psutil
import pytest

from pflfe.flare.kits import open_kit
from pflfe.flare.provisioning import UNITS
from tests.flare import FOUR
from tests.hospitals import Hospitals
from tests.programs import call, wait_for
from tests.support import TINY, flags, snapshot

A, B, C = FOUR[:3]


class Enrolling(Hospitals):
    """With kits whose keys each party made itself."""

    def __init__(self, pflfe, data, folder):
        super().__init__(pflfe, data, folder, FOUR[:3])
        self.pflfe, self.authority, self.kits = pflfe, folder / "authority", {"server": folder / "coordinator"}
        self.establish()
        self.fingerprint = json.loads((self.authority / "authority.json").read_text())["fingerprint"]

    def establish(self):
        self.pflfe("establish", self.folder / "federation.yaml", self.authority, self.kits["server"])

    def ask(self, site):
        self.pflfe("request", site, self.kits.setdefault(site, self.folder / f"kit of {site}"))
        return shutil.copy(self.kits[site] / f"request/{site}.request.zip", self.folder)

    def enrol(self, site):
        self.pflfe("approve", site, self.ask(site), self.authority, self.kits["server"])
        self.pflfe("install", self.folder / f"{site}.signed.zip", self.kits[site], fingerprint=self.fingerprint)

    def certificates(self, site):
        return snapshot(self.kits[site] / "client")


@pytest.fixture
def hospitals(pflfe, data, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))  # where NVFlare keeps its log of requests
    with Enrolling(pflfe, data, tmp_path) as hospitals:
        yield hospitals


@pytest.mark.slow
def test_a_site_keeps_its_key_and_mistakes_change_nothing(pflfe, hospitals, tmp_path):
    coordinator, asked = hospitals.kits["server"], hospitals.ask(A)
    before = snapshot(coordinator)
    with pytest.raises(SystemExit, match=f"is not what `pflfe request {B}` writes"):
        pflfe("approve", B, asked, hospitals.authority, coordinator)
    with pytest.raises(SystemExit, match="did not sign"):
        pflfe("approve", A, asked, hospitals.authority, tmp_path / "kits/coordinator")
    with pytest.raises(SystemExit, match=r"federation\.yaml.*`pflfe request` wrote\.$"):
        pflfe("approve", A, tmp_path / "federation.yaml", hospitals.authority, coordinator)
    assert snapshot(coordinator) == before and not list(tmp_path.glob("*.signed.zip"))
    pflfe("approve", A, asked, hospitals.authority, coordinator)
    with pytest.raises(SystemExit, match=r"(?i)fingerprint"):
        pflfe("install", tmp_path / f"{A}.signed.zip", hospitals.kits[A], fingerprint="SHA256:" + ":".join(["00"] * 32))
    pflfe("install", tmp_path / f"{A}.signed.zip", hospitals.kits[A], fingerprint=hospitals.fingerprint)
    key = open_kit(hospitals.kits[A], of_a_site=True).file("client.key")
    line = key.read_bytes().splitlines()[2]
    assert [tmp_path / path for path, content in snapshot(tmp_path).items() if line in content] == [key]
    pflfe("remove", A, coordinator)
    with pytest.raises(SystemExit, match="new name"):
        pflfe("approve", A, asked, hospitals.authority, coordinator)


def test_the_units_pass_systemds_own_check(pflfe, tmp_path):
    (tmp_path / "federation.yaml").write_text("server: localhost\nsites: [north]\n")
    pflfe("provision", tmp_path / "federation.yaml", tmp_path / "kits")
    units = list(tmp_path.rglob("*.service"))
    assert sorted(unit.name for unit in units) == sorted(unit.name for unit in UNITS.iterdir())
    assert call("systemd-analyze", "verify", *units) == (0, "")


def listening(process):
    family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    return {each.laddr for member in family for each in member.net_connections() if each.status == "LISTEN"}


@pytest.mark.slow
def test_sites_are_added_renewed_and_removed_with_no_other_kit_changed(pflfe, data, hospitals, tmp_path):
    def run(*sites):
        for folder in (*FOUR, "out"):
            shutil.rmtree(tmp_path / folder, ignore_errors=True)
        for site in sites:
            hospitals.join(site, "--secure_aggregation", len(sites) > 2)
        hospitals.start("survey", "survey", hospitals.kits["server"], tmp_path / "survey")
        assert hospitals.status("survey") == 0, hospitals.said("survey")
        assert list(json.loads((tmp_path / "survey/survey.json").read_text())["sites"]) == list(sites)
        hospitals.federate(secure_aggregation=len(sites) > 2)
        assert [hospitals.status(party) for party in ("job", *sites)] == [0] * (len(sites) + 1), hospitals.said("job")
        assert list(json.loads((tmp_path / "out/metrics.json").read_text())["withheld_sites"]) == list(sites)

    hospitals.enrol(A)
    hospitals.enrol(B)
    hospitals.serve()
    assert {address.ip for address in listening(hospitals.processes["server"])} == {"127.0.0.1"}
    steady, old = hospitals.certificates(A), hospitals.certificates(B)
    run(A, B)
    hospitals.enrol(C)
    hospitals.enrol(B)
    assert hospitals.certificates(B) != old
    run(A, B, C)

    hospitals.establish()
    pflfe("remove", B, hospitals.kits["server"])
    wait_for(lambda: hospitals.said("server").count("Ready") == 2)
    hospitals.start("removed", "join", hospitals.kits[B], "prostate", data / B, tmp_path / "again", *flags(TINY))
    assert hospitals.status("removed") == 1 and "turned this site away" in hospitals.said("removed")
    run(A, C)
    assert hospitals.certificates(A) == steady
