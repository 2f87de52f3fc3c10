"""The commands of a federation across hospitals, each in its own process on loopback."""

import json
import socket
import threading
import time
from contextlib import suppress

import psutil
import pytest

from pflfe.flare.attempts import admin_session, write_job
from pflfe.flare.kits import open_kit
from pflfe.flare.server_protocol import JobPlan
from tests.flare import SITES
from tests.hospitals import MARKER, Hospitals
from tests.programs import wait_for
from tests.support import TINY, flags


@pytest.fixture
def hospitals(pflfe, data, tmp_path):
    with Hospitals(pflfe, data, tmp_path) as hospitals:
        yield hospitals


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("server: a.example\nsite: [x]", "Did you mean 'sites'"),
        ("server: a.example\nsites: [x, X]", "once"),
        ("server: a.example\nsites: [../x]", "cannot name a site"),
        ("server: 'https://a.example'\nsites: [x]", "host name"),
    ],
)
def test_a_faulty_federation_file_is_named(pflfe, tmp_path, text, words):
    (tmp_path / "federation.yaml").write_text(text)
    with pytest.raises(SystemExit, match=rf"federation.yaml: .*{words}"):
        pflfe("provision", tmp_path / "federation.yaml", tmp_path / "kits")
    assert not (tmp_path / "kits").exists()


@pytest.mark.slow
def test_strangers_and_code_are_turned_away_and_a_sites_words_stay_there(pflfe, data, hospitals, tmp_path, capsys):
    good, failing = SITES
    checking = ("check", hospitals.kits[good], "prostate", data / good, *flags(TINY))
    with pytest.raises(SystemExit, match="mend reach"):
        pflfe(*checking)
    hospitals.serve("--listen", "127.0.0.1")
    hospitals.join(good)
    pflfe(*checking)

    pflfe("provision", tmp_path / "federation.yaml", tmp_path / "other")
    stranger = tmp_path / "other/sites" / failing
    with pytest.raises(SystemExit, match="mend reach"):
        pflfe("check", stranger, "prostate", data / failing, *flags(TINY))
    assert "not of this kit's federation" in capsys.readouterr().out
    assert hospitals.answers(hospitals.kits[failing]) and not hospitals.answers(stranger)
    hospitals.federate(wait_seconds=5)
    assert hospitals.status("job") == 1 and f"No answer from {failing}." in hospitals.said("job")

    code = write_job(tmp_path / "job", JobPlan({}, "", [good], {good: good}, 1, "", "", 60, 60), tmp_path)
    (code / "site/custom").mkdir()
    (code / "site/custom/mine.py").write_text("print('hello')")
    with admin_session(open_kit(hospitals.kits["server"], of_a_site=False)) as session:
        with pytest.raises(Exception, match=r"(?i)byoc"):
            wait_for(lambda job=session.submit_job(str(code)): _refusal(session, job))  # noqa: B008
        assert session.ls_target(good) == "invalid_request"  # the client has no code that would answer

    # A scan that cannot be read raises an error with its file's name.
    listing = hospitals.data[failing] / "datalist.json"
    content = json.loads(listing.read_text())
    content["training"][0]["image"] = f"{MARKER}.nii.gz"
    (listing.parent / f"{MARKER}.nii.gz").write_text(MARKER)
    listing.write_text(json.dumps(content))
    hospitals.join(failing)
    hospitals.federate()
    assert (hospitals.status("job"), hospitals.status(failing)) == (1, 1)
    assert f"Site {failing} stopped" in hospitals.said("job") and f"{MARKER}.nii.gz" in hospitals.said(failing)

    hospitals.data[failing] = data / failing
    hospitals.join(failing)
    hospitals.federate()
    hospitals.assert_as_in_one_process(data)
    folders = (hospitals.kits["server"], tmp_path / "tmp-server", tmp_path / "out")
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    assert len(files) > 20 and not [path for path in files if MARKER.encode() in path.read_bytes()]


def _refusal(session, job):
    meta = session.get_job_meta(job)
    if meta["status"].startswith("FINISHED"):
        raise RuntimeError(meta)


class Link:
    """A relay on loopback between a site and the server, which can be cut."""

    def __init__(self, port):
        self.listener, self.open, self.up = socket.create_server(("127.0.0.1", 0)), [], True
        threading.Thread(target=self._accept, args=(port,), daemon=True).start()

    def _accept(self, port):
        while True:
            near, _ = self.listener.accept()
            try:
                if not self.up:
                    raise OSError
                far = socket.create_connection(("127.0.0.1", port))
            except OSError:
                near.close()
                continue
            self.open += [near, far]
            for ends in ((near, far), (far, near)):
                threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink):
        with suppress(OSError):
            while chunk := source.recv(1 << 16):
                sink.sendall(chunk)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def cut(self, seconds):
        self.up = False
        for end in self.open:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        time.sleep(seconds)
        self.up = True


@pytest.mark.slow
@pytest.mark.parametrize(("algorithm", "stages"), [("pflfe", ["enhance", "supervise"]), ("pflfe_plus", ["supervise"])])
def test_kills_in_each_stage_a_killed_server_and_a_cut_change_no_weight(data, hospitals, algorithm, stages):
    steady, victim = SITES
    link, startup = Link(hospitals.port), hospitals.kits[steady] / "client/startup"
    target = (startup / "fed_client.json").read_text()
    (startup / "fed_client.json").write_text(target.replace(f":{hospitals.port}", f":{link.listener.getsockname()[1]}"))
    keys = {"algorithm": algorithm, "rounds": 12, "steps_per_round": 16}
    keys |= {"enhance_steps": 8} if "enhance" in stages else {}
    hospitals.serve()
    for site in SITES:
        hospitals.join(site)
    hospitals.federate(**keys, silence_seconds=10)

    def another_round():
        done = hospitals.rounds()
        wait_for(lambda: hospitals.rounds() > done, 240)

    for stage in stages:
        another_round()
        wait_for(lambda: hospitals.last_message(victim).get("stage") == stage)  # noqa: B023
        hospitals.kill(victim)
        assert hospitals.last_message(victim).get("stage") == stage
        hospitals.join(victim)
    another_round()
    hospitals.kill("server")
    hospitals.serve()
    another_round()
    link.cut(20)
    another_round()
    hospitals.processes["job"].kill()
    hospitals.federate(**keys, silence_seconds=10)
    hospitals.assert_as_in_one_process(data, **keys)


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_FSIZE"), reason="needs a limit on another process's files")
def test_a_site_that_cannot_write_its_checkpoint_keeps_the_earlier_ones(data, hospitals):
    victim, keys = SITES[1], {"rounds": 6, "steps_per_round": 12}
    hospitals.serve()
    for site in SITES:
        hospitals.join(site)
    hospitals.federate(**keys)
    wait_for(hospitals.rounds)
    saved = hospitals.folder / victim / "checkpoints" / victim
    room = next(saved.glob("round-*")).stat().st_size // 2
    for process in psutil.Process(hospitals.processes[victim].pid).children(recursive=True):
        process.rlimit(psutil.RLIMIT_FSIZE, (room, room))
    assert (hospitals.status("job"), hospitals.status(victim)) == (1, 1)
    assert "full disk" in hospitals.said("job") and "disk is full" in hospitals.said(victim)
    hospitals.join(victim)
    hospitals.federate(**keys)
    hospitals.assert_as_in_one_process(data, **keys)
    assert "Resuming after round" in hospitals.said("job")
