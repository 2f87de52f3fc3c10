"""Where bfloat16 cannot be trusted."""

import torch
from torch import Tensor, nn


class _GuardedConv3d(nn.Conv3d):
    """On processors with AVX-512 BF16, an input that is two slices deep gets wrong gradients, or NaN.

    The other axes are treated alike: such maps are small, so single precision costs nothing.
    Inference is left as it is, so that a run scores exactly what its bundle outlines.
    """

    def forward(self, inputs: Tensor) -> Tensor:
        learning = self.training or torch.is_grad_enabled()
        if 2 not in inputs.shape[-3:] or not (learning and inputs.is_cpu and torch.is_autocast_enabled("cpu")):
            return super().forward(inputs)
        with torch.autocast("cpu", enabled=False):
            return super().forward(inputs.float()).to(torch.get_autocast_dtype("cpu"))


def guard_convolutions(network: nn.Module) -> nn.Module:
    """In place. The weights and their names stay, so the exported bundle runs on the plain layers."""
    for layer in network.modules():
        if type(layer) is nn.Conv3d:
            layer.__class__ = _GuardedConv3d
    return network
