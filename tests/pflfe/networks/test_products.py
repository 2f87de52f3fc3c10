import copy

import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from torch.nn import functional

from pflfe.networks.products import QuickLinear, attention


@pytest.mark.parametrize("frozen", [False, True])
def test_the_quick_linear_layer_and_its_gradients_are_the_matrix_products(frozen):
    torch.manual_seed(0)
    layer, tokens = QuickLinear(24, 40).requires_grad_(not frozen), torch.randn(2, 24, 7).mT.requires_grad_()
    (output := layer(tokens)).backward(slope := torch.randn(2, 7, 40))
    weight, bias, given = (each.detach().double().numpy() for each in (layer.weight, layer.bias, tokens))
    assert np.allclose(output.detach(), given @ weight.T + bias, atol=1e-5)
    assert np.allclose(tokens.grad, slope.numpy() @ weight, atol=1e-5)
    assert frozen or np.allclose(layer.weight.grad, np.einsum("bto,bti->oi", slope, given), atol=1e-5)


def test_the_quick_linear_layer_takes_monais_tensors():
    layer, tokens = QuickLinear(24, 40), torch.randn(2, 7, 24, requires_grad=True)
    (output := layer(MetaTensor(tokens))).sum().backward()
    torch.testing.assert_close(output, functional.linear(tokens, layer.weight, layer.bias))
    torch.testing.assert_close(tokens.grad, layer.weight.sum(0).expand(2, 7, 24))


def test_attention_in_bfloat16_is_pytorchs_to_its_rounding():
    torch.manual_seed(0)
    parts = torch.randn(3, 2, 6, 17, 64).bfloat16()
    exact = functional.scaled_dot_product_attention(*parts.double())
    assert (attention(*parts) - exact).norm() < 0.01 * exact.norm()


def test_a_frozen_layer_in_bfloat16_follows_the_weights_that_it_is_given_later():
    torch.manual_seed(0)
    layer, other, tokens = QuickLinear(24, 40).requires_grad_(False), torch.nn.Linear(24, 40), torch.randn(7, 24)
    with torch.autocast("cpu", torch.bfloat16):
        first, copied = layer(tokens), copy.deepcopy(layer)
        layer.load_state_dict(other.state_dict())
        assert torch.equal(layer(tokens), other(tokens)) and torch.equal(copied(tokens), first)
        with torch.inference_mode():
            assert torch.equal(copy.deepcopy(layer)(tokens), other(tokens))
