import copy

import pytest
import torch
from monai.networks.nets import UNet

from pflfe.networks import DiceCrossEntropy, NeighbourInferer, build_network
from pflfe.networks.fast_layers import use_fast_layers
from tests.support import TINY


@pytest.mark.parametrize("encoder", ["plain", "resnet18"])
@pytest.mark.parametrize("architecture", ["unet", "fcn", "res_unet", "unetpp"])
def test_any_size_comes_back_and_every_weight_takes_part(architecture, encoder):
    network = build_network(in_channels=3, classes=2, widths=[4, 8, 8, 16], architecture=architecture, encoder=encoder)
    image = torch.randn(2, 3, 45, 70)
    assert [feature.shape[1] for feature in network.encoder(image)] == network.encoder.channels
    logits = network(image)
    logits.square().sum().backward()
    assert logits.shape == (2, 2, 45, 70)
    assert all(parameter.grad is not None and parameter.grad.any() for parameter in network.parameters())


def test_the_loss_by_hand():
    target = torch.tensor([1.0, 0, 0, 0]).view(1, 1, 2, 2)
    expected = 1 - (2 * 0.5 + 1) / (2 + 1 + 1) + torch.log(torch.tensor(2.0))
    torch.testing.assert_close(DiceCrossEntropy()(torch.zeros(1, 1, 2, 2), target), expected)


def test_mirrored_passes_are_turned_back():
    slices = torch.randn(1, 5, 4, 6)
    probabilities = NeighbourInferer(neighbours=1, mirror="both")(slices, lambda batch: batch[:, 1:2])
    torch.testing.assert_close(probabilities, slices.sigmoid())


def test_the_fast_layers_compute_what_the_plain_ones_do():
    plain = UNet(2, 1, 1, (4, 8, 8), (2, 2), num_res_units=2, norm="batch").double()
    fast = use_fast_layers(copy.deepcopy(plain)).to(memory_format=torch.channels_last)
    assert "FastPReLU" in str(fast) and "OneChannelConv2d" in str(fast)
    image = torch.randn(2, 1, 16, 16, dtype=torch.float64)
    outputs = [network(image) for network in (plain, fast)]
    torch.testing.assert_close(*outputs)
    sum(output.square().sum() for output in outputs).backward()
    torch.testing.assert_close(*([parameter.grad for parameter in network.parameters()] for network in (plain, fast)))


def test_an_unknown_network_in_one_piece_serves_algorithms_that_do_not_split_it(pflfe, data, tmp_path):
    network = "{_target_: torch.nn.Conv2d, in_channels: 3, out_channels: 1, kernel_size: 1}"
    pflfe("train", "prostate", data, tmp_path / "whole", algorithm="fedavg", network_def=network, **TINY)
    assert (tmp_path / "whole/metrics.json").is_file()
    with pytest.raises(SystemExit, match="--personal_layers"):
        pflfe("train", "prostate", data, tmp_path / "split", algorithm="pflfe", network_def=network, **TINY)
