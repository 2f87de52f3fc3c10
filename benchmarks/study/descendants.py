"""`pflfe_plus` with the two things that the paper's method has and it lacks: private layers, and a projector."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from pflfe.algorithms import PFLFEPlus
from pflfe.networks.blocks import enlarged
from pflfe.site.site import Site
from transforms.batch import Batch

_HIDDEN, _OUTPUTS, _TEMPERATURE = 64, 32, 0.1


class PixelProjector(nn.Module):
    """Projects each place of the encoder's features, and scores it against a prototype of each side of the outline."""

    def __init__(self, channels: list[int]) -> None:
        super().__init__()
        self.levels = nn.ModuleList(nn.Conv2d(width, _HIDDEN, 1, bias=False) for width in channels[1:])
        self.layers = nn.Sequential(nn.BatchNorm2d(_HIDDEN), nn.ReLU(), nn.Conv2d(_HIDDEN, _OUTPUTS, 1))
        self.prototypes = nn.Parameter(torch.randn(2, _OUTPUTS) / _OUTPUTS**0.5)

    def forward(self, features: list[Tensor], label: Tensor) -> Tensor:
        """The contrastive loss, for a task of one class."""
        maps = [level(feature) for level, feature in zip(self.levels, features[1:], strict=True)]
        summed = sum((enlarged(each, maps[0], smooth=True) for each in maps[1:]), maps[0])
        vectors, prototypes = (functional.normalize(each, dim=1) for each in (self.layers(summed), self.prototypes))
        logits = torch.einsum("bchw,c->bhw", vectors, prototypes[1] - prototypes[0]) / _TEMPERATURE
        inside = functional.interpolate(label.float(), logits.shape[1:], mode="area")[:, 0]
        return functional.binary_cross_entropy_with_logits(logits, inside)


@dataclass(frozen=True)
class Private(PFLFEPlus):
    """The `personal_layers` stay at the site."""

    def shared(self, site: Site) -> set[str]:
        return site.encoder_names() if site.settings.personal_layers else site.names("model")


@dataclass(frozen=True)
class Projected(Private):
    """A shared projector adds its loss to each supervised step."""

    def setup(self, site: Site) -> None:
        super().setup(site)
        channels = site.model.encoder.channels
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(site.settings.seed)  # the same start at every site
            site.add("projector", PixelProjector(channels))

    def shared(self, site: Site) -> set[str]:
        return super().shared(site) | site.names("projector")

    def _fit(self, site: Site, **options: Any) -> None:
        model, projector = site.model, site.parts["projector"]

        def objective(batch: Batch) -> Tensor:
            features = model.encoder(batch["image"])
            logits = enlarged(model.decoder(features), batch["image"], smooth=True)
            return site.recipe.loss(logits, batch["label"]) + projector(features, batch["label"])

        site.fit("supervise", nn.ModuleList([model, projector]), objective, **options)
