import pytest
import torch
from torch import nn

from pflfe.algorithms import FCPFLFE, PFLFE, FedPer
from pflfe.algorithms.pflfe import follow
from pflfe.federation import rounds
from pflfe.networks.enhancement_loss import CosineDistance, spread
from tests.federations import federate, make_sites, same, same_models, weights


def test_without_enhancement_both_forms_are_fedper():
    fedper = federate(FedPer())
    assert same_models(federate(PFLFE(enhance_steps=0)), fedper)
    assert same_models(federate(FCPFLFE(enhance_steps=0)), fedper)
    assert not same_models(federate(PFLFE()), fedper)


def test_the_two_forms_agree_for_one_site_only():
    assert same_models(federate(PFLFE(), "a"), federate(FCPFLFE(), "a"))
    assert not same_models(federate(PFLFE()), federate(FCPFLFE()))


def enhanced(**data):
    (site,) = make_sites(algorithm := PFLFE(enhance_steps=3), "a", data=data)
    site.begin_round()
    algorithm.enhance(site)
    return site.model


def test_enhancement_moves_the_encoder_alone():
    start, model = make_sites(PFLFE(), "a")[0].model, enhanced()
    assert same(model.decoder, start.decoder)
    assert not any(map(torch.equal, model.encoder.parameters(), start.encoder.parameters()))


def test_enhancement_ignores_masks_and_uses_scans_without_them():
    assert same(enhanced(), enhanced(invert_labels=True))
    (site,) = make_sites(PFLFE(), "a", data={"unlabelled": 2}, batch_size=8)
    assert len(next(site.batches("enhance", labelled=False))["image"].unique(dim=0)) == 6 + 2


@pytest.mark.parametrize(("algorithm", "uploads"), [(PFLFE(), 2), (FCPFLFE(), 1)])
def test_uploads_hold_the_encoder_and_nothing_else(algorithm, uploads, monkeypatch):
    replies, work = [], rounds.work
    monkeypatch.setattr("pflfe.federation.engine.work", lambda *given: replies.append(reply := work(*given)) or reply)
    sites = federate(algorithm)
    assert len(replies) == 3 * 3 * uploads
    encoder = weights(sites[0].model.encoder)
    private = {tensor.data_ptr() for site in sites for tensor in site.model.decoder.state_dict().values()}
    for reply in replies:
        assert set(reply.tensors) == {f"model.encoder.{name}" for name in encoder}
        assert not private & {tensor.data_ptr() for tensor in reply.tensors.values()}
    assert same(encoder, sites[1].model.encoder) and not same(sites[0].model.decoder, sites[1].model.decoder)


def test_distance_and_spread_by_hand():
    first, second = torch.tensor([[1.0, 0], [1, 0], [0, 0]]), torch.tensor([[5.0, 0], [0, 3], [1, 1]])
    assert CosineDistance()(first, second).tolist() == [0, 2, 2]
    assert spread(second[:2]) == 0.5 and spread(first[:2]) == 0


@pytest.mark.parametrize(("tau", "expected"), [(1, 2), (0, 6), (0.75, 3)])
def test_the_target_follows_at_the_rate_tau(tau, expected):
    target, online = nn.PReLU(init=2), nn.PReLU(init=6)
    follow(target, online, tau)
    assert target.weight.item() == expected


def test_the_projector_is_the_papers():
    layers = make_sites(PFLFE(), "a")[0].parts["projector"].layers
    assert list(map(type, layers)) == [nn.Linear, nn.BatchNorm1d, nn.ReLU, nn.Linear, nn.ReLU]
    assert layers[3].out_features == 256
