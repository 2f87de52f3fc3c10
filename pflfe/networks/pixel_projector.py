"""The projector of `pflfe_plus`, which works per pixel and is guided by masks (after Chaitanya et al., MedIA 2023)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from pflfe.networks.blocks import enlarged
from pflfe.networks.pooling import area_mean

_HIDDEN, _OUTPUTS, _TEMPERATURE = 64, 32, 0.1


class PixelProjector(nn.Module):
    """Each class has a prototype for its inside and one for its outside. `channels` are of the feature maps."""

    def __init__(self, channels: Sequence[int], classes: int, dims: int) -> None:
        super().__init__()
        convolution, norm = (nn.Conv3d, nn.BatchNorm3d) if dims == 3 else (nn.Conv2d, nn.BatchNorm2d)
        self.levels = nn.ModuleList(convolution(width, _HIDDEN, 1, bias=False) for width in channels)
        self.layers = nn.Sequential(norm(_HIDDEN), nn.ReLU(), convolution(_HIDDEN, _OUTPUTS, 1))
        self.prototypes = nn.Parameter(torch.randn(2, classes, _OUTPUTS) / _OUTPUTS**0.5)

    def forward(self, features: Sequence[Tensor], label: Tensor) -> Tensor:
        """The contrastive loss, on the grid of the first feature map."""
        *finer, summed = (level(feature) for level, feature in zip(self.levels, features, strict=True))
        for projected in reversed(finer):
            summed = projected + enlarged(summed, projected, smooth=True)
        return prototype_contrast(self.layers(summed).float(), self.prototypes, label)


def prototype_contrast(vectors: Tensor, prototypes: Tensor, label: Tensor) -> Tensor:
    """InfoNCE: each place is drawn to the prototype of its side and away from the other.

    A place counts as 0 where any class is unknown: to draw all of a liver together would erase its undrawn tumours.
    """
    outside, inside = functional.normalize(prototypes, dim=2)
    logits = torch.einsum("bd...,cd->bc...", functional.normalize(vectors, dim=1), inside - outside) / _TEMPERATURE
    maps = label.clamp_min(0), (label < 0).any(1, keepdim=True)
    share, unknown = (area_mean(each.float(), logits.shape[2:]) for each in maps)
    return functional.binary_cross_entropy_with_logits(logits, share, weight=(unknown == 0).float())
