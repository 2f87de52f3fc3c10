import numpy as np
import pytest
import torch

from pflfe.algorithms import PFLFE, FedAvg
from pflfe.federation.site import Site
from pflfe.federation.slices import shuffled
from pflfe.networks.inferer import neighbourhoods
from tests.federations import federate, make_sites, play, same_models


def test_sites_side_by_side_compute_what_they_do_in_turn():
    assert same_models(federate(PFLFE()), play(PFLFE(), make_sites(PFLFE()), side_by_side=False))


def test_the_encoder_learns_at_its_own_share_of_the_rate():
    start, (site,) = make_sites(FedAvg(), "a")[0].model, federate(FedAvg(), "a", encoder_rate_factor=0)
    assert all(map(torch.equal, start.encoder.parameters(), site.model.encoder.parameters()))
    assert not any(map(torch.equal, start.decoder.parameters(), site.model.decoder.parameters()))


def test_a_stream_replays_and_differs_by_round_and_stage():
    (site,) = make_sites(FedAvg(), "a")
    first, again, other = (next(site.batches(stream))["image"] for stream in ("one", "one", "two"))
    site.begin_round()
    assert torch.equal(first, again)
    assert not torch.equal(first, other) and not torch.equal(first, next(site.batches("one"))["image"])


@pytest.mark.parametrize("count", [1, 5, 8, 13])
def test_every_slice_is_drawn_before_any_returns(count):
    batches = shuffled(count, 8, np.random.default_rng(0))
    drawn = np.concatenate([next(batches) for _ in range(count)]).reshape(8, count)
    assert (np.sort(drawn) == np.arange(count)).all()


def test_neighbouring_slices_stop_at_the_ends_of_a_scan():
    assert neighbourhoods(3, 1).tolist() == [[0, 0, 1], [0, 1, 2], [1, 2, 2]]


def test_no_step_reads_a_value_back_from_the_device(monkeypatch):
    """The meta device holds no values, so any read, which would stall a GPU, raises."""
    recorded = []
    monkeypatch.setattr(Site, "_record", lambda _, name, total, steps: recorded.append(total.device.type))
    (site,) = make_sites(FedAvg(), "a", device="meta")
    site.begin_round()
    FedAvg().supervise(site)
    assert recorded == ["meta"]
