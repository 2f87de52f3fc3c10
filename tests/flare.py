"""What the tests of a federation across processes share."""

import itertools
import json
import pickle
import shutil
from dataclasses import replace

import torch

from pflfe.algorithms import ALGORITHMS
from pflfe.flare.agreement import settle_masking
from pflfe.flare.exchange import Interrupted
from pflfe.flare.kits import Parties
from pflfe.flare.provisioning import provision
from pflfe.flare.server_protocol import JobPlan, ServerProtocol
from pflfe.flare.site_plan import SitePlan
from pflfe.flare.site_protocol import SiteProtocol
from pflfe.recipe.resolve import load_task
from tests.support import TINY

FEDERATED = [name for name, kind in ALGORITHMS.items() if not kind.pools_images]
SITES = ["synthetic-a", "synthetic-c"]
FOUR = [f"synthetic-{letter}" for letter in "abcd"]
LOST = object()


def weights(run, site):
    return torch.load(run / "sites" / site / "models/model.pt", weights_only=True)


def assert_same_weights(run, other, site):
    torch.testing.assert_close(weights(run, site), weights(other, site), rtol=0, atol=0)


def with_their_secrets(hospitals, run):
    """So that `run`, in one process, draws what the hospitals did whose run folders lie in `hospitals`."""
    secrets = [path for path in hospitals.glob("*/secrets") if path.parent != run]
    assert secrets
    for folder in secrets:
        shutil.copytree(folder, run / "secrets", dirs_exist_ok=True)
    return run


def config_of(task="prostate", **keys):
    return load_task(task, None, keys)


class Wired:
    """Both halves of the protocol, joined by plain calls.

    `on_the_way(site, message, reply)` may change a reply, or lose it by returning LOST. `wire` holds all that the
    sites sent, lost replies too. The hospitals agree to what the job needs, unless `consent` says otherwise.
    """

    def __init__(self, data, folder, own=None, consent=None, task="prostate", names=SITES, absent=(), **keys):
        self.job = settle_masking(config_of(task, **TINY | keys), len(names))
        self.folder, self.names, self.wire = folder, names, []
        (folder / "server").mkdir(parents=True, exist_ok=True)
        if self.job.content["secure_aggregation"] and not (folder / "kits").exists():
            provision(Parties("localhost", names), folder / "kits")
        self.sites = {}
        consent = {"masking": False, "personal_weights": True, "score_patients": 1} if consent is None else consent
        for name in set(names) - set(absent):
            mine, run = (own or {}).get(name, {}), folder / name
            config, places = config_of(task, **mine), (data / name, run, run / "checkpoints", run / "cache")
            kit = str(folder / "kits/sites" / name)
            plan = SitePlan(name, kit, dict(config.content), str(config.root), list(mine), *map(str, places), consent)
            self.sites[name] = SiteProtocol(plan)
        out, fewest = folder / "server", keys.get("min_sites", len(names))
        clients, places = {name: name for name in self.sites}, (str(out), str(out / "checkpoints"))
        self.plan = JobPlan(dict(self.job.content), str(self.job.root), names, clients, fewest, *places, 60, 60)

    def conduct(self, on_the_way=lambda site, message, reply: None, twice=False, job=None, finish=True):
        def send(message, names, enough):
            replies = {name: self.sites[name].answer(message) for name in names for _ in range(1 + twice)}
            self.wire.append(pickle.dumps(replies))
            replies = pickle.loads(self.wire[-1]).items()
            arrived = {name: reply for name, reply in replies if on_the_way(name, message, reply) is not LOST}
            if len(arrived) < enough:
                raise Interrupted
            return arrived

        try:
            job(self.plan, send) if job else ServerProtocol(replace(self.plan, finish=finish), send).conduct()
        finally:
            for site in self.sites.values():
                site.release()
        return self

    def rounds(self):
        return [json.loads(line) for line in (self.folder / "server/rounds.jsonl").read_text().splitlines()]

    def metrics(self, party="server"):
        return json.loads((self.folder / party / "metrics.json").read_text())


def lose(site, step, number=1):
    """For `on_the_way`: that site's so-manieth reply to this step is lost."""
    count = itertools.count(1)
    return lambda name, message, _: LOST if (name, message["step"]) == (site, step) and next(count) == number else None
