"""FC-pFLFE (Xie et al., MICCAI 2024): pFLFE without the aggregation after enhancement, so half the traffic."""

from pflfe.algorithms.pflfe import PFLFE
from pflfe.site.site import Site


class FCPFLFE(PFLFE):
    stages = ("enhance_and_supervise",)

    def enhance_and_supervise(self, site: Site) -> None:
        self.enhance(site)
        self.supervise(site)
