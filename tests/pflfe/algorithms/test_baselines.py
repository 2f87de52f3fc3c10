"""What each baseline's definition implies, mostly bit for bit."""

import copy
import dataclasses

import pytest
import torch
from monai.transforms import Compose
from torch import nn

from data_prep.errors import InputError
from pflfe.algorithms import APFL, Centralized, Ditto, FedAvg, FedBN, FedProx, FedRep, LGFedAvg, Local, Scaffold
from pflfe.algorithms.adapt import Adapt
from pflfe.algorithms.fedavg import fine_tune
from pflfe.algorithms.fedprox import pull
from pflfe.networks import build_network
from tests.federations import federate, make_sites, play, same, same_models, weights

IMAGES = torch.randn(3, 1, 16, 16, generator=torch.Generator().manual_seed(0))


def test_centralised_training_sees_every_site_and_gives_all_one_model():
    sites = federate(Centralized())
    assert [site.history[0]["steps"] for site in sites] == [6, 0, 0] and same(sites[0].model, sites[2].model)
    pooled = sites[0].pooled.take(torch.arange(20).numpy(), sites[0].device)["image"]
    assert len(pooled.unique(dim=0)) == 6 + 10 + 4
    assert same_models(federate(Centralized(), "a"), federate(Local(), "a"))


def test_fine_tuning_takes_whole_epochs_on_all_weights():
    site = federate(FedAvg(), finetune_epochs=10)[1]
    before = copy.deepcopy(site.model)
    fine_tune(site)
    assert site.history[-1]["steps"] == 10 * 10 / 4
    assert not any(map(torch.equal, before.parameters(), site.model.parameters()))


def test_fedprox_without_mu_is_fedavg():
    assert same_models(federate(FedProx(mu=0)), federate(FedAvg()))
    assert not same_models(federate(FedProx(mu=1)), federate(FedAvg()))


def test_the_proximal_gradient_by_hand():
    layer = nn.PReLU(init=2)
    add_gradient = pull(layer, layer, 0.25)
    layer.weight.data, layer.weight.grad = torch.tensor([10.0]), torch.tensor([1.0])
    add_gradient()
    assert layer.weight.grad.item() == 1 + 0.25 * (10 - 2)


def test_scaffolds_first_round_is_fedavgs_and_its_second_is_not():
    scaffold, fedavg = make_sites(Scaffold()), make_sites(FedAvg())
    assert same_models(play(Scaffold(), scaffold, 1), play(FedAvg(), fedavg, 1))
    assert not same_models(play(Scaffold(), scaffold, 1), play(FedAvg(), fedavg, 1))


class Number(nn.Module):
    def __init__(self):
        super().__init__()
        self.x = nn.Parameter(torch.zeros(1, dtype=torch.float64))

    def forward(self, _):
        return self.x.sum()


@pytest.mark.parametrize(("algorithm", "end"), [(FedAvg(), 0.7780), (Scaffold(), 0.8000)])
def test_scaffold_reaches_the_optimum_that_fedavg_drifts_from(algorithm, end):
    recipe = {"optimizer": torch.optim.SGD, "augmentation": Compose([])}
    settings = {"rounds": 300, "steps_per_round": 10, "decay_power": 0, "site_weights": "equal", "batch_size": 1}
    sites = make_sites(algorithm, "ab", network=Number(), recipe=recipe, **settings)
    for site, loss in zip(sites, (lambda x, _: x**2 / 2, lambda x, _: 2 * (x - 1) ** 2), strict=True):
        site.recipe = dataclasses.replace(site.recipe, loss=loss)
    assert play(algorithm, sites)[0].model.x.item() == pytest.approx(end, abs=5e-5)


def test_scaffold_with_2_and_50_steps_stays_finite_and_learns():
    sites = make_sites(Scaffold(), "ab", rounds=4)
    sites[1].settings = dataclasses.replace(sites[1].settings, steps_per_round=50)
    losses = [row["supervise_loss"] for row in play(Scaffold(), sites)[1].history]
    assert all(tensor.isfinite().all() for tensor in weights(sites[0].parts).values()) and losses[-1] < losses[0]


def test_fedbn_finds_normalisation_by_type():
    layers = {"bn_in_name_only": nn.Conv2d(1, 4, 1), "x": nn.BatchNorm2d(4), "y": nn.GroupNorm(2, 4)}
    network = nn.Sequential()
    for name, layer in layers.items():
        network.add_module(name, layer)
    (site,) = make_sites(FedBN(), "a", network=network)
    assert FedBN().shared(site) == {"model.bn_in_name_only.weight", "model.bn_in_name_only.bias"}
    with pytest.raises(InputError, match="would be fedavg"):
        make_sites(FedBN(), network=nn.Sequential(nn.Conv2d(1, 1, 1), nn.InstanceNorm2d(1)))


@pytest.mark.parametrize(("head", "prefix"), [("decoder", "decoder."), ("last_layer", "decoder.head.")])
def test_each_phase_of_fedrep_leaves_the_other_part_alone_buffers_included(head, prefix):
    algorithm = FedRep(head=head)
    (site,) = federate(algorithm, "a", rounds=9)
    site.history.pop()
    for phase, moves_head in ((algorithm.fit_head, True), (algorithm.fit_body, False)):
        before = weights(site.model)
        phase(site)
        moved = {name for name, tensor in weights(site.model).items() if not torch.equal(tensor, before[name])}
        assert moved == {name for name in before if name.startswith(prefix) == moves_head}
    assert algorithm.shared(site) == {f"model.{name}" for name in moved}


def test_lg_fedavg_is_fedavg_while_it_warms_up_and_then_shares_the_decoder():
    assert same_models(federate(LGFedAvg(warmup_rounds=3)), federate(FedAvg()))
    first, second, _ = (site.model for site in federate(LGFedAvg(warmup_rounds=2)))
    assert same(first.decoder, second.decoder) and not same(first.encoder, second.encoder)


def test_apfls_common_model_follows_fedavg_and_alpha_is_learned_within_bounds():
    assert same_models(federate(APFL(alpha=0.3)), federate(FedAvg()))
    alphas = [row["alpha"] for site in federate(APFL(), learning_rate=0.4) for row in site.history]
    assert all(0 <= alpha <= 1 for alpha in alphas) and {0, 1} & set(alphas)


@pytest.mark.parametrize(("alpha", "twin"), [(0, FedAvg()), (1, Local())])
def test_apfl_with_a_fixed_alpha_predicts_as_fedavg_or_local(alpha, twin):
    algorithm = APFL(alpha=alpha, learn_alpha=False)
    for ours, theirs in zip(federate(algorithm), federate(twin), strict=True):
        assert torch.equal(algorithm.deployed(ours).eval()(IMAGES), theirs.model.eval()(IMAGES))


def test_ditto_is_fedavg_beside_a_private_model_that_lambda_pulls():
    free, pulled, local = federate(Ditto(ditto_lambda=0)), federate(Ditto(ditto_lambda=2)), federate(Local())
    assert same_models(pulled, federate(FedAvg()))
    assert same(Ditto().deployed(free[0]), local[0].model)
    gaps = [
        nn.utils.get_total_norm(
            [v - w for v, w in zip(site.parts["personal"].parameters(), site.model.parameters(), strict=True)]
        )
        for site in (pulled[0], free[0])
    ]
    assert gaps[0] < gaps[1]


def test_adapting_freezes_the_encoder_with_its_statistics():
    network = build_network(in_channels=1, classes=1, widths=[4, 8])
    (site,) = federate(Adapt(), "a", network=network, encoder_weights="given")
    assert same(site.model.encoder, network.encoder) and not same(site.model.decoder, network.decoder)
