"""FedPer (Arivazhagan et al., 2019): a shared encoder and a private decoder. It is pFLFE without enhancement."""

from pflfe.algorithms.base import Algorithm
from pflfe.site.site import Site


class FedPer(Algorithm):
    splits_network = True

    def shared(self, site: Site) -> set[str]:
        return site.encoder_names()
