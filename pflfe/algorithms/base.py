"""What an algorithm is. The defaults are FedAvg's."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from pflfe.site.aggregation import Aggregator, Reply, Tensors, WeightedMean
from pflfe.site.site import Site

_MEAN = WeightedMean()


def component(default: Any = None) -> Any:
    """A field that the config builds, where the others are plain values."""
    return field(default=default, kw_only=True, compare=False, repr=False, metadata={"component": True})


@dataclass(frozen=True)
class Algorithm:
    """Its fields are keys of the config. It has no state: all that changes lives in `site.parts`."""

    stages: ClassVar[tuple[str, ...]] = ("supervise",)  # a method each, followed by an aggregation
    splits_network: ClassVar[bool] = False  # needs to know the network's encoder and decoder
    pools_images: ClassVar[bool] = False  # needs `site.pooled`, and so one machine
    reveals_personal_weights: ClassVar[bool] = False  # to other sites, so a hospital must agree to it
    needs_masks: ClassVar[bool] = True  # at one site at least
    needs_every_site: ClassVar[bool] = False  # in every round, so `min_sites` is refused

    aggregator: Aggregator = component(_MEAN)

    def setup(self, site: Site) -> None:
        """Add what the site needs beside its model, with `site.add`."""

    def shared(self, site: Site) -> set[str]:
        """The only tensors that may leave a site."""
        return site.names("model")

    def supervise(self, site: Site) -> None:
        fit_masks(site, site.model)

    def weight(self, site: Site, stage: str) -> float:
        return float(site.has_masks if site.settings.site_weights == "equal" else site.training.count())

    def works_without_masks(self, site: Site) -> bool:
        """True if a site that has none still ends with a trained model."""
        return site.names("model") <= self.shared(site)

    def teaches_undrawn_classes(self, site: Site) -> bool:
        """True if a site's model gets the classes that only other sites drew."""
        return self.works_without_masks(site)

    def has_common_model(self, site: Site) -> bool:
        """True if `site.model` is the same whole model at every site, once a round is over."""
        return self.works_without_masks(site) and site.names("model") <= self.shared(site)

    def aggregate(self, replies: Sequence[Reply]) -> Tensors:
        """A pure function, on the server."""
        return dict(self.aggregator(sorted(replies, key=lambda reply: reply.site)))

    def receive(self, site: Site, tensors: Tensors) -> None:
        site.load(tensors)

    def catch_up(self, site: Site, tensors: Tensors) -> None:
        """In place of `receive`, at a site that has missed rounds."""
        self.receive(site, tensors)

    def deployed(self, site: Site) -> nn.Module:
        """What is scored and exported."""
        return site.model


def fit_masks(site: Site, network: nn.Module, name: str = "supervise", **options: Any) -> None:
    """Supervised training of `network`. `options` are those of `Site.fit`."""
    site.fit(name, network, lambda batch: site.recipe.loss(network(batch["image"]), batch["label"]), **options)


@torch.no_grad()
def example_features(site: Site) -> list[Tensor]:
    site.model.eval()
    return site.encoder(site.example())


class PerParameter(nn.Module):
    """A buffer of zeros for each parameter of a network, in their order: state that can be saved and sent."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        for index, parameter in enumerate(network.parameters()):
            self.register_buffer(str(index), torch.zeros_like(parameter))
