import pytest
import torch

from pflfe.algorithms import FedAvg, FedSM, Local
from pflfe.algorithms.fedsm import soft_pull
from tests.federations import federate, same

IMAGES = torch.randn(3, 1, 16, 16, generator=torch.Generator().manual_seed(0))


def test_without_pull_each_personal_model_is_local_training_and_all_sites_hold_it():
    experts = FedSM().deployed(federate(FedSM(softpull_lambda=1))[0]).experts
    assert [same(expert, site.model) for expert, site in zip(experts, federate(Local()), strict=True)] == [True] * 3


def test_softpull_by_hand_and_it_keeps_the_mean():
    assert soft_pull(torch.tensor([0.0, 10, 20]), 0.7) == pytest.approx([4.5, 10, 15.5])
    values = torch.randn(5, 20, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(torch.stack(soft_pull(values, 0.3)).mean(0), values.mean(0))


def test_threshold_one_predicts_as_fedavg():
    routed = FedSM().deployed(federate(FedSM(selector_threshold=1))[0])
    assert torch.equal(routed.eval()(IMAGES), federate(FedAvg())[0].model.eval()(IMAGES))


def test_the_selector_learns_the_sites_and_routes_to_them():
    sites = federate(FedSM(), rounds=60, steps_per_round=1)
    routed = FedSM().deployed(sites[0]).eval()
    images = torch.cat([site.example() for site in sites])
    assert (routed.selector(images).softmax(1).diagonal() > 0.9).all()
    expected = [expert(images)[index] for index, expert in enumerate(routed.experts)]
    torch.testing.assert_close(routed(images), torch.stack(expected))
    assert all(same(sites[0].parts[name], sites[1].parts[name]) for name in ("first_moment", "second_moment"))
