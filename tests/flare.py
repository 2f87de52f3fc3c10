"""What the tests of a federation across processes share."""

import pickle

import torch

from pflfe.algorithms import ALGORITHMS
from pflfe.catalog import training_configs
from pflfe.config import Config
from pflfe.flare.server_protocol import JobPlan, ServerProtocol
from pflfe.flare.site_protocol import SitePlan, SiteProtocol
from pflfe.runs.keys import check_training
from tests.support import TINY

FEDERATED = [name for name, kind in ALGORITHMS.items() if not kind.pools_images]
SITES = ["synthetic-a", "synthetic-c"]


def weights(run, site):
    return torch.load(run / "sites" / site / "models/model.pt", weights_only=True)


def assert_same_weights(run, other, site):
    torch.testing.assert_close(weights(run, site), weights(other, site), rtol=0, atol=0)


def config_of(task="prostate", **keys):
    config = Config.load(training_configs(task), keys)
    check_training(config)
    return config


class Wired:
    """`on_the_way(site, message, reply)` may change a reply."""

    def __init__(self, data, folder, own=None, personal=True, task="prostate", names=SITES, **keys):
        self.job, self.folder, self.wire = config_of(task, **TINY | keys), folder, []
        (folder / "server").mkdir(exist_ok=True)
        self.sites = {}
        for name in names:
            mine = (own or {}).get(name, {})
            config, places = config_of(task, **mine), (data / name, folder / name, folder / name / "checkpoints")
            plan = SitePlan(name, config.content, str(config.root), list(mine), *map(str, places), personal)
            self.sites[name] = SiteProtocol(plan)

    def conduct(self, on_the_way=lambda site, message, reply: None, twice=False):
        def ask(message):
            replies = {name: site.answer(message) for name, site in self.sites.items() for _ in range(1 + twice)}
            self.wire.append(pickle.dumps(replies))
            replies = pickle.loads(self.wire[-1])
            for name, reply in replies.items():
                on_the_way(name, message, reply)
            return replies

        clients = {name: name for name in self.sites}
        try:
            ServerProtocol(
                JobPlan(self.job.content, str(self.job.root), clients, str(self.folder / "server"), 60), ask
            ).conduct()
        finally:
            for site in self.sites.values():
                site.release()
