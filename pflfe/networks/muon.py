"""Muon (Jordan et al., 2024) for convolutions. PyTorch's own takes only matrices, in a precision that CPUs lack."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_QUINTIC, _ITERATIONS = (3.4445, -4.775, 2.0315), 5
_SIZE_OF_AN_ADAM_STEP = 0.2  # root mean square, per unit of learning rate
_FEWEST_FILTERS = 5  # a head's few rows have nothing to be orthogonal to


class Muon(torch.optim.AdamW):
    """A kernel steps along its momentum made orthogonal, as far as under AdamW. All else is left to AdamW."""

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        taken = []
        for group in self.param_groups:
            beta = group["betas"][0]
            for kernel in group["params"]:
                if kernel.grad is None or kernel.ndim != 4 or len(kernel) < _FEWEST_FILTERS:
                    continue
                if not (state := self.state[kernel]):
                    state.update(step=torch.zeros(()), momentum=torch.zeros_like(kernel))  # AdamW loads none without
                ahead = kernel.grad.lerp(state["momentum"].lerp_(kernel.grad, 1 - beta), beta).movedim(1, -1)
                direction = orthogonalised(ahead.flatten(1))
                length = group["lr"] * _SIZE_OF_AN_ADAM_STEP * max(direction.shape) ** 0.5
                kernel.mul_(1 - group["lr"] * group["weight_decay"])
                kernel.movedim(1, -1).sub_(direction.reshape(ahead.shape), alpha=length)
                taken.append((kernel, kernel.grad))
                kernel.grad = None
        result = super().step(closure)
        for kernel, gradient in taken:
            kernel.grad = gradient
        return result


def orthogonalised(matrix: Tensor) -> Tensor:
    """The same singular vectors, with singular values near 1. Newton-Schulz, worked on the small Gram matrix."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    matrix = matrix / matrix.norm().clamp_min(1e-12)
    gram, (a, b, c) = matrix @ matrix.T, _QUINTIC
    total = torch.eye(len(gram), dtype=gram.dtype, device=gram.device)
    for remaining in reversed(range(_ITERATIONS)):
        factor = torch.addmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal().add_(a)
        total = factor @ total
        if remaining:
            gram = factor @ gram @ factor
    return total @ matrix
