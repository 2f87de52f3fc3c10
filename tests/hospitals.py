"""The commands of a federation across hospitals, each in its own process on loopback."""

import json
import os
import shutil
import ssl
import subprocess
import sys
from contextlib import closing, suppress
from http.client import HTTPSConnection

import psutil

from pflfe import compare
from tests.flare import SITES, assert_same_weights, with_their_secrets
from tests.programs import free_port, wait_for
from tests.support import TINY, flags, python, read_table

MARKER = "Zebulon"


class Hospitals:
    def __init__(self, pflfe, data, folder, sites=SITES, task="prostate"):
        self.task = task
        self.folder, self.sites, self.port, self.processes = folder, sites, free_port(), {}
        (folder / "federation.yaml").write_text(f"server: localhost\nport: {self.port}\nsites: {sites}\n")
        pflfe("provision", folder / "federation.yaml", folder / "kits")
        self.kits = {"server": folder / "kits/coordinator"} | {site: folder / "kits/sites" / site for site in sites}
        self.data = {site: shutil.copytree(data / site, folder / f"{MARKER}-{site}") for site in sites}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for party in self.processes:
            self.kill(party)

    def start(self, party, *words):
        """A party's temporary files go into its own folder, so that they can be searched."""
        temporary = self.folder / f"tmp-{'server' if party == 'job' else party}"
        temporary.mkdir(exist_ok=True)
        environment = os.environ | {"OMP_NUM_THREADS": "1", "TMPDIR": str(temporary)}
        with (self.folder / f"{party}.log").open("w") as log:
            command = [sys.executable, "-m", "pflfe", *map(str, words)]
            self.processes[party] = subprocess.Popen(command, env=environment, stdout=log, stderr=log)

    def serve(self, *words):
        self.start("server", "server", self.kits["server"], *words)
        wait_for(lambda: "Ready" in self.said("server"))

    def join(self, site, *words):
        words = words or ("--secure_aggregation", "false") * (len(self.sites) < 3)
        self.start(site, "join", self.kits[site], self.task, self.data[site], self.folder / site, *words)

    def federate(self, **keys):
        self.start("job", "federate", self.kits["server"], self.task, self.folder / "out", *flags(TINY | keys))

    def said(self, party):
        return (self.folder / f"{party}.log").read_text()

    def status(self, party):
        return self.processes[party].wait(300)

    def kill(self, party):
        with suppress(psutil.NoSuchProcess):
            top = psutil.Process(self.processes[party].pid)
            for process in [*top.children(recursive=True), top]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self.processes[party].wait()

    def last_message(self, site):
        with suppress(OSError, ValueError, IndexError):
            return json.loads((self.folder / site / "audit.jsonl").read_text().splitlines()[-1])
        return {}

    def answers(self, kit):
        """Whether the server speaks to a client that trusts it, and shows this kit's certificate."""
        context = ssl.create_default_context(cafile=self.kits[self.sites[0]] / "client/startup/rootCA.pem")
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        context.load_cert_chain(kit / "client/startup/client.crt", kit / "client/startup/client.key")
        with suppress(OSError), closing(HTTPSConnection("localhost", self.port, timeout=20, context=context)) as link:
            link.request("GET", "/")
            return bool(link.getresponse().status)
        return False

    def audit(self, site):
        return [json.loads(line) for line in (self.folder / site / "audit.jsonl").read_text().splitlines()]

    def rounds(self):
        path = self.folder / "out/rounds.jsonl"
        return len(path.read_text().splitlines()) if path.exists() else 0

    def assert_as_in_one_process(self, data, **keys):
        assert [self.status(party) for party in ("job", *self.sites)] == [0] * (len(self.sites) + 1), self.said("job")
        words = flags(TINY | {"sites": self.sites, "secure_aggregation": len(self.sites) > 2} | keys)
        with_their_secrets(self.folder, self.folder / "one")
        assert not python(
            "-m", "pflfe", "train", self.task, data, self.folder / "one", *words, OMP_NUM_THREADS="1"
        ).returncode
        for site in self.sites:
            assert_same_weights(self.folder / site, self.folder / "one", site)


def assert_as_compare(folder, data, sites, **keys):
    """The study in `folder`/out has the figures of `compare`, when that is given the hospitals' secrets."""
    for run in (folder / "out/runs").iterdir():
        for site in sites:
            (own,) = (folder / site).glob(f"*/{run.name}-*/secrets")
            shutil.copytree(own, folder / "one/runs" / run.name / "secrets", dirs_exist_ok=True)
    compare("prostate", data, folder / "one", secure_aggregation=True, workers=1, **keys)
    ours, theirs = (read_table(folder / name / "measures.csv") for name in ("out", "one"))
    assert ours == theirs and ours[0]["low"]
    ours, theirs = (
        [row | {"seconds": 0} for row in read_table(folder / name / "comparison.csv")] for name in ("out", "one")
    )
    assert ours == theirs
