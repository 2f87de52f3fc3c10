"""A faster PReLU for users' own networks. It is MONAI's default, and PyTorch's gradient for it is slow on a CPU."""

from typing import Any

import torch
from torch import Tensor, nn


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, slope: Tensor) -> Tensor:
        ctx.save_for_backward(inputs, slope)
        return nn.functional.leaky_relu(inputs, float(slope.detach()))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        inputs, slope = ctx.saved_tensors
        scratch = inputs.clamp_max(0).mul_(gradient)
        slope_gradient = scratch.sum().reshape(1)
        torch.ops.aten.leaky_relu_backward.grad_input(
            gradient, inputs, float(slope.detach()), False, grad_input=scratch
        )
        return scratch, slope_gradient


class _FastPReLU(nn.PReLU):
    def forward(self, inputs: Tensor) -> Tensor:
        return _Function.apply(inputs, self.weight) if inputs.is_cpu and self.training else super().forward(inputs)


def use_fast_prelu(network: nn.Module) -> nn.Module:
    """In place. The weights and their names stay, so the exported bundle runs on the plain layer."""
    for layer in network.modules():
        if type(layer) is nn.PReLU and layer.num_parameters == 1:
            layer.__class__ = _FastPReLU
    return network
