import torch

from pflfe.clinic.features import describe, noting
from pflfe.networks import build_network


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
