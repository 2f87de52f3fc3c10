"""FedRep (Collins et al., ICML 2021): fit the private head on a frozen body, then the body under a frozen head."""

from dataclasses import dataclass
from typing import Literal

from torch import nn

from pflfe.algorithms.base import Algorithm, fit_masks
from pflfe.networks.decoders import last_convolution
from pflfe.site.site import Site


@dataclass(frozen=True)
class FedRep(Algorithm):
    splits_network = True

    head: Literal["decoder", "last_layer"] = "decoder"

    def shared(self, site: Site) -> set[str]:
        return site.names("model") - site.names(f"model.{self._head_name(site)}")

    def supervise(self, site: Site) -> None:
        self.fit_head(site)
        self.fit_body(site)

    def fit_head(self, site: Site) -> None:
        fit_masks(site, site.model, "head", frozen=_all_but(site.model, self._head_name(site)))

    def fit_body(self, site: Site) -> None:
        fit_masks(site, site.model, frozen=[site.model.get_submodule(self._head_name(site))])

    def _head_name(self, site: Site) -> str:
        return "decoder" if self.head == "decoder" else f"decoder.{last_convolution(site.model.decoder)}"


def _all_but(module: nn.Module, name: str) -> list[nn.Module]:
    child, _, rest = name.partition(".")
    siblings = [other for other_name, other in module.named_children() if other_name != child]
    return siblings + (_all_but(module.get_submodule(child), rest) if rest else [])
