"""Readings of pFLFE that its paper leaves open, or that others' work suggests. Each changes one thing."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from pflfe.algorithms import PFLFE
from pflfe.networks.projector import OUTPUT_WIDTH, Projector
from pflfe.site.site import Site


@dataclass(frozen=True)
class Predictor(PFLFE):
    """As in BYOL (Grill et al., 2020): the online side alone has a further head."""

    def setup(self, site: Site) -> None:
        super().setup(site)
        predictor = Projector(self.projector_width).layers[:-1]
        predictor.eval()(torch.zeros(1, OUTPUT_WIDTH))
        site.add("predictor", predictor)

    def networks(self, site: Site) -> tuple[nn.Sequential, nn.Module]:
        online, target = super().networks(site)
        return online.append(site.parts["predictor"]), target


@dataclass(frozen=True)
class NoLastReLU(PFLFE):
    def setup(self, site: Site) -> None:
        super().setup(site)
        site.parts.set_submodule("projector.layers.4", nn.Identity())


@dataclass(frozen=True)
class SharedProjector(PFLFE):
    def shared(self, site: Site) -> set[str]:
        return site.names("model.encoder", "projector")


@dataclass(frozen=True)
class EnhanceLast(PFLFE):
    stages = ("supervise", "enhance")


class _MeanOfEach(nn.Module):
    def forward(self, features: list[Tensor]) -> Tensor:
        return torch.cat([feature.mean((2, 3)) for feature in features], 1)


@dataclass(frozen=True)
class AllLevels(PFLFE):
    def pooling(self) -> nn.Module:
        return _MeanOfEach()
