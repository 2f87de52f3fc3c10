"""The projector's loss in pFLFE's feature enhancement."""

from torch import Tensor, nn
from torch.nn import functional


class CosineDistance(nn.Module):
    """2 - 2 cos for each row. A zero vector, which the projector's last ReLU can give, counts as orthogonal."""

    def forward(self, online: Tensor, target: Tensor) -> Tensor:
        return 2 - 2 * (_unit(online) * _unit(target)).sum(1)


def spread(projections: Tensor) -> Tensor:
    """The variance of the unit-length projections, summed over dimensions: 0 when they have collapsed."""
    return _unit(projections).var(0, correction=0).sum()


def _unit(vectors: Tensor) -> Tensor:
    return functional.normalize(vectors.float(), dim=1, eps=1e-6)
