import copy

import pytest
import torch

from pflfe.networks import Muon
from pflfe.networks.muon import orthogonalised


@pytest.mark.parametrize(("rows", "columns", "rank"), [(16, 144, 16), (32, 27, 27), (64, 576, 3), (8, 8, 0)])
def test_each_singular_value_goes_through_the_quintic_five_times(rows, columns, rank):
    torch.manual_seed(0)
    matrix = torch.randn(rows, rank) @ torch.randn(rank, columns)
    left, values, right = torch.linalg.svd(matrix.double(), full_matrices=False)
    values = values / values.norm().clamp_min(1e-12)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    _, found, _ = orthogonalised([torch.randn(rows, columns), matrix, torch.randn(5, 7)])
    torch.testing.assert_close(found, (left * values @ right).float(), atol=2e-3, rtol=0)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_kernels_step_as_under_pytorchs_muon_and_the_rest_as_under_adamw(layout):
    torch.manual_seed(0)
    layer = torch.nn.Conv2d(4, 8, 3).to(memory_format=layout)
    matrix, bias = layer.weight.detach().flatten(1).clone().requires_grad_(), copy.deepcopy(layer.bias)
    rates = {"lr": 0.1, "weight_decay": 0.5}
    optimizers = [
        Muon(layer.parameters(), **rates),
        torch.optim.Muon([matrix], momentum=0.9, adjust_lr_fn="match_rms_adamw", **rates),
        torch.optim.AdamW([bias], **rates),
    ]
    for _ in range(3):
        layer.weight.grad, layer.bias.grad = torch.randn_like(layer.weight), torch.randn(8)
        matrix.grad, bias.grad = layer.weight.grad.flatten(1).clone(), layer.bias.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(layer.weight.flatten(1), matrix, atol=3e-3, rtol=0)  # theirs works in bfloat16
    assert torch.equal(layer.bias, bias)
