import numpy as np
import pytest
import torch
from torch import nn

from pflfe.algorithms import FedAvg, PFLFEPlus
from pflfe.algorithms.pflfe_plus import Taught
from tests.federations import federate, make_sites, play, same_models, slices


def test_without_momentum_and_teacher_its_common_model_is_fedavgs():
    fedavg = federate(FedAvg(), data={"unlabelled": 3})
    assert same_models(federate(PFLFEPlus(round_momentum=0, teach_after=1), data={"unlabelled": 3}), fedavg)
    assert not same_models(federate(PFLFEPlus(round_momentum=0), data={"unlabelled": 3}), fedavg)


def test_momentum_and_the_personal_mean_by_hand():
    """Each round's one step adds 1 at site a and 3 at site b."""

    class Stepping(torch.optim.SGD):
        def step(self):
            self.param_groups[0]["params"][1].data += self.length

    algorithm = PFLFEPlus(round_momentum=0.5, personal_memory=0.6)
    layer = nn.Conv2d(1, 1, 1)
    nn.init.constant_(layer.bias, 10)
    options = {"network": layer, "recipe": {"optimizer": Stepping}, "steps_per_round": 1, "site_weights": "equal"}
    sites = make_sites(algorithm, "ab", **options)
    for site, length in zip(sites, (1, 3), strict=True):
        site.optimizer("supervise", site.model).length = length
    play(algorithm, sites)
    # The rounds start from 10, 12 + 1 and 15 + 1.5. Site a ends them at 11, 14 and 17.5.
    assert [site.model.bias.item() for site in sites] == [18.5, 18.5]
    personal = [algorithm.deployed(site).bias.item() for site in sites]
    assert personal == pytest.approx([0.6 * 12.5 + 0.4 * 17.5, 0.6 * 14.5 + 0.4 * 19.5])


@pytest.mark.parametrize(("known", "unknown", "repeats"), [(2, 5, 3), (6, 2, 1), (0, 4, 0)])
def test_the_teacher_outlines_only_what_has_no_mask_and_masks_make_up_half(known, unknown, repeats):
    own, cpu = slices("c", known, unlabelled=unknown), torch.device("cpu")
    source = Taught(own, lambda image: 0.5 - image)  # the opposite of the truth
    batch = source.take(np.arange(source.count()), cpu)
    images = own.take(np.arange(known + unknown), cpu, labelled=False)["image"]
    which = [[torch.equal(image, other) for other in images].index(True) for image in batch["image"]]
    assert np.bincount(which).tolist() == [repeats] * known + [1] * unknown
    for index, label in zip(which, batch["label"], strict=True):
        expected = own.take(np.array([index]), cpu)["label"][0] if index < known else images[index] < 0.5
        assert torch.equal(label, expected.float())
