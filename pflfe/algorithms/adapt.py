"""A hospital that joins later: a finished federation's encoder stays frozen, and the site fits a decoder to it."""

import itertools

from torch.optim.swa_utils import update_bn

from pflfe.algorithms.base import fit_masks
from pflfe.algorithms.local import Local
from pflfe.site.site import Site


class Adapt(Local):
    """Without `encoder_weights` it is the control with an untrained encoder."""

    splits_network = True

    def setup(self, site: Site) -> None:
        if not (site.settings.encoder_weights or site.settings.pretrained):
            # Blank statistics would shrink the features layer by layer, and make the control needlessly weak.
            update_bn((batch["image"] for batch in itertools.islice(site.batches("statistics"), 20)), site.encoder)

    def supervise(self, site: Site) -> None:
        fit_masks(site, site.model, frozen=[site.encoder])
