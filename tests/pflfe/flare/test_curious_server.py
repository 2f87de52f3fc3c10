"""A server that keeps to the protocol, and compares the means of two runs to find the one site that differs."""

import shutil

import pytest
import torch

from pflfe.flare import site_protocol
from pflfe.flare.kits import Parties
from pflfe.flare.provisioning import provision
from pflfe.flare.server_protocol import ServerProtocol
from tests.flare import FOUR, Wired

pytestmark = pytest.mark.usefixtures("one_thread")


@pytest.fixture
def first_round(four_sites, tmp_path, monkeypatch):
    """Runs one round with the same kits and seed, in new folders. Returns the mean, and what the last site trained."""
    provision(Parties("localhost", FOUR), tmp_path / "kits")
    seen, deliver, work = {}, ServerProtocol.deliver, site_protocol.work

    def delivered(self, algorithm, tensors):
        seen["mean"] = tensors
        deliver(self, algorithm, tensors)

    def worked(*given):
        reply = work(*given)
        seen["update"] = {name: tensor.clone() for name, tensor in reply.tensors.items()}
        return reply

    monkeypatch.setattr(ServerProtocol, "deliver", delivered)
    monkeypatch.setattr(site_protocol, "work", worked)

    def run(names, **keys):
        for party in (*FOUR, "server"):
            shutil.rmtree(tmp_path / party, ignore_errors=True)
        Wired(four_sites, tmp_path, names=names, rounds=1, **keys).conduct(finish=False)
        return seen["mean"], seen["update"]

    return run


@pytest.mark.parametrize(
    ("pilot", "study"),
    [
        ({"secure_aggregation": False}, {"secure_aggregation": True}),
        ({"secure_aggregation": True, "algorithm": "fedper"}, {"secure_aggregation": True, "algorithm": "fedavg"}),
    ],
    ids=["a plain pilot", "another algorithm"],
)
def test_a_run_of_three_and_one_of_four_do_not_show_the_fourth_site(first_round, pilot, study):
    (of_three, _), (of_four, update) = first_round(FOUR[:3], **pilot), first_round(FOUR, **study)
    kernels = [name for name in of_three if of_three[name].ndim == 5]
    assert len(kernels) > 5
    guesses = {name: 4 * of_four[name] - 3 * of_three[name] for name in kernels}, of_four
    errors, errors_of_the_mean = (
        torch.stack([torch.dist(guess[name], update[name]) for name in kernels]) for guess in guesses
    )
    assert errors.min() > 1e-5  # a repeated update would leave only rounding, under 1e-6
    assert errors.norm() > errors_of_the_mean.norm()  # a worse guess than the mean, which the server is meant to have
