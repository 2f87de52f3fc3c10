import numpy as np
import pytest
import torch

from pflfe.clinic.features import describe, noting
from pflfe.clinic.trust import FLAT_PATCH, _inner_items, inner_indices
from pflfe.looks import Patches, WholeImage
from pflfe.networks import build_network
from pflfe.site.slices import SliceFile, Slices


def test_only_the_very_image_that_was_outlined_is_described_without_another_pass():
    torch.manual_seed(0)
    network, images = build_network(in_channels=3, classes=1, widths=[4, 8]).eval(), torch.rand(2, 3, 16, 16)
    alone = [describe(network, image[None]) for image in images]
    with torch.no_grad(), noting(network) as noted:
        network(images)
        network(images.flip(0))
    passes = []
    network.encoder.register_forward_pre_hook(lambda *_: passes.append(1))
    assert not network.encoder._forward_hooks
    for image, expected, count in zip(images, alone, (0, 1), strict=True):
        assert torch.allclose(describe(network, image[None], noted), expected, atol=1e-6) and len(passes) == count


@pytest.mark.parametrize("size", [None, [1, 16, 24]], ids=["whole slices", "patches"])
def test_a_scan_is_compared_in_the_items_that_a_2d_network_trained_on(tmp_path, size):
    image = torch.rand(2, 5, 40, 50, generator=torch.Generator().manual_seed(0))
    files = (SliceFile(tmp_path / name, np.float32) for name in "ab")
    slices = Slices(*files, 1, Patches(size) if size else WholeImage()).fill([[{"image": image}]])
    trained_on = slices.take(inner_indices(slices.count(labelled=False)), torch.device("cpu"), labelled=False)["image"]
    assert torch.equal(_inner_items(image, {"neighbours": 1, FLAT_PATCH: size and size[1:]}), trained_on)
