import copy

import torch
from monai.transforms import Compose
from torch.nn import functional

from pflfe.algorithms import FedAvg, Local
from pflfe.networks import build_network
from tests.federations import federate, make_sites, play, same, same_models, weights


def test_with_one_site_it_is_local_training():
    assert same_models(federate(FedAvg(), "a"), federate(Local(), "a"))


def test_a_local_site_is_untouched_by_the_others():
    assert same(federate(Local())[1].model, federate(Local(), "b")[0].model)


def test_statistics_are_averaged_by_images_and_the_counter_is_left():
    alone, together = (play(algorithm, make_sites(algorithm), 1) for algorithm in (Local(), FedAvg()))
    a, b, c = (weights(site.model) for site in alone)
    expected = {name: 0.3 * a[name] + 0.5 * b[name] + 0.2 * c[name] for name in a}
    torch.testing.assert_close(weights(together[0].model), expected)
    assert any("running_var" in name for name in expected)
    assert not any("num_batches" in name for name in FedAvg().shared(together[0]))


def test_one_full_batch_step_per_site_is_one_centralised_step():
    network = build_network(in_channels=1, classes=1, widths=[4, 8], norm="group")
    loss = functional.binary_cross_entropy_with_logits
    recipe = {"optimizer": torch.optim.SGD, "loss": loss, "augmentation": Compose([])}
    # 60 is a whole number of passes over 6, 10 and 4 images.
    sites = federate(FedAvg(), network=network, recipe=recipe, rounds=1, steps_per_round=1, batch_size=60)
    batches = [site.training.take(torch.arange(site.training.count()).numpy(), site.device) for site in sites]
    image, label = (torch.cat([batch[key] for batch in batches]) for key in ("image", "label"))
    pooled = copy.deepcopy(network)
    loss(pooled(image), label).backward()
    torch.optim.SGD(pooled.parameters(), lr=0.01).step()
    torch.testing.assert_close(weights(sites[0].model), weights(pooled), rtol=1e-5, atol=1e-7)
