"""Gradients in bfloat16 beside those in single precision."""

import copy

import pytest
import torch
from torch import nn

from pflfe.catalog import BUNDLES, presets_of, training_configs
from pflfe.devices import has_bfloat16
from pflfe.networks.layout import channels_last, laid_out
from pflfe.networks.precision import guard_convolutions
from pflfe.recipe.resolve import load_files
from tests.federations import make_sites
from tests.support import ONE_LOOK

TASKS = [*sorted(path.parents[1] for path in BUNDLES.glob("*/configs/metadata.json")), ONE_LOOK]  # it has the base's 3d
RECIPES = [(str(task), preset) for task in TASKS for preset in (None, *sorted(presets_of(task / "configs/train.yaml")))]


def layers_of(task, preset):
    """Each convolution of the recipe's network, with the shape of one of its inputs."""
    config, found = load_files(training_configs(task, preset)), {}
    network = config.get("network_def")
    size = config.get("patch_size", required=False) or [config.get("image_size")] * 2
    convolutions = [layer for layer in network.modules() if isinstance(layer, nn.Conv2d | nn.Conv3d)]
    shapes = copy.deepcopy(network).to("meta")
    for layer, own in zip(convolutions, (each for each in shapes.modules() if hasattr(each, "groups")), strict=True):
        own.register_forward_pre_hook(lambda _, given, layer=layer: found.update({(str(layer), given[0].shape): layer}))
    shapes(torch.empty(2, convolutions[0].in_channels, *size, device="meta"))
    return found


def gradients(layer, shape, *, bfloat16):
    layer, generator = laid_out(guard_convolutions(copy.deepcopy(layer))), torch.Generator().manual_seed(0)
    inputs = channels_last(torch.randn(shape, generator=generator)).requires_grad_()
    with torch.autocast("cpu", torch.bfloat16, bfloat16):
        output = layer(inputs)
    output.float().backward(torch.randn(output.shape, generator=generator))
    return [inputs.grad, *(weight.grad for weight in layer.parameters())]


def test_they_agree_for_every_layer_shape_of_a_bundled_recipe():
    layers = {key: layer for recipe in RECIPES for key, layer in layers_of(*recipe).items()}
    assert len(layers) > 100 and any(len(shape) == 5 and shape[2] == 2 for _, shape in layers)
    if not has_bfloat16(torch.device("cpu")):
        pytest.skip("the processor has no bfloat16")
    for (name, shape), layer in layers.items():
        for half, single in zip(*(gradients(layer, shape, bfloat16=each) for each in (True, False)), strict=True):
            assert torch.dist(half, single) < 0.03 * single.norm(), (name, shape)


@pytest.mark.parametrize(("depth", "exact"), [(2, True), (3, False)])
def test_an_input_two_slices_deep_is_convolved_in_single_precision(depth, exact):
    """On any processor. With weights that bfloat16 cannot hold, the input's gradient shows which ones were used."""
    layer = nn.Conv3d(1, 1, 3, padding=1, bias=False)
    nn.init.constant_(layer.weight, 1 + 2**-10)
    (site,) = make_sites(type("Nothing", (), {"setup": lambda *_: None})(), "a", network=layer)
    inputs = torch.ones(1, 1, depth, 3, 3, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        site.model(inputs).sum().backward()
    assert (inputs.grad[0, 0, 0, 0, 0] == 8 * (1 + 2**-10)) == exact
