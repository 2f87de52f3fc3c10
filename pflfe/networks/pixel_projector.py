"""The projector of `pflfe_plus`, which works per pixel and is guided by masks (after Chaitanya et al., MedIA 2023)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from data_prep.schema import Count, at_least
from pflfe.networks.blocks import enlarged
from pflfe.networks.pooling import area_mean


class PixelProjector(nn.Module):
    """Turns a network's coarser feature maps into a vector for each place, and holds the prototypes of the classes.

    A config names it with `_mode_: callable`, as the algorithm gives it the first three arguments.

    Args:
        channels: The channels of each feature map, such as [32, 48, 64].
        classes: The number of classes, such as 1. Each has a prototype for its inside and one for its outside.
        dims: Either 2 or 3, as the network.
        hidden: The channels in which the feature maps are summed, such as 64.
        outputs: The length of a vector, such as 32.
    """

    def __init__(
        self, channels: Sequence[int], classes: int, dims: int, hidden: Count = 64, outputs: Count = 32
    ) -> None:
        super().__init__()
        convolution, norm = (nn.Conv3d, nn.BatchNorm3d) if dims == 3 else (nn.Conv2d, nn.BatchNorm2d)
        self.levels = nn.ModuleList(convolution(width, hidden, 1, bias=False) for width in channels)
        self.layers = nn.Sequential(norm(hidden), nn.ReLU(), convolution(hidden, outputs, 1))
        self.prototypes = nn.Parameter(torch.randn(2, classes, outputs) / outputs**0.5)

    def forward(self, features: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Give the vectors, on the grid of the first feature map, and the prototypes."""
        *finer, summed = (level(feature) for level, feature in zip(self.levels, features, strict=True))
        for projected in reversed(finer):
            summed = projected + enlarged(summed, projected, smooth=True)
        return self.layers(summed).float(), self.prototypes


class PrototypeContrast:
    """InfoNCE: each place is drawn to the prototype of its side and away from the other.

    A place counts as 0 where any class is unknown: to draw all of a liver together would erase its undrawn tumours.

    Args:
        temperature: What the cosines are divided by, such as 0.1. A lower one presses harder on wrong places.
    """

    def __init__(self, temperature: float = 0.1) -> None:
        at_least(0.001, temperature=temperature)
        self.temperature = temperature

    def __call__(self, vectors: Tensor, prototypes: Tensor, label: Tensor) -> Tensor:
        outside, inside = functional.normalize(prototypes, dim=2)
        cosines = torch.einsum("bd...,cd->bc...", functional.normalize(vectors, dim=1), inside - outside)
        maps = label.clamp_min(0), (label < 0).any(1, keepdim=True)
        share, unknown = (area_mean(each.float(), cosines.shape[2:]) for each in maps)
        return functional.binary_cross_entropy_with_logits(
            cosines / self.temperature, share, weight=(unknown == 0).float()
        )
