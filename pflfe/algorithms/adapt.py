"""What a hospital that joins later can do alone with a finished federation's weights."""

import itertools

from torch.optim.swa_utils import update_bn

from data_prep.errors import InputError
from pflfe.algorithms.base import fit_masks
from pflfe.algorithms.local import Local
from pflfe.site.site import Site

_BATCHES = 20


class Adapt(Local):
    """The paper's way: a decoder is fitted to the frozen encoder. With no weights given, that is an untrained one."""

    splits_network = True

    def setup(self, site: Site) -> None:
        if not (site.settings.encoder_weights or site.settings.pretrained or site.settings.start_from):
            # Blank statistics would shrink the features layer by layer, and make the control needlessly weak.
            update_bn(
                (batch["image"] for batch in itertools.islice(site.batches("statistics"), _BATCHES)), site.encoder
            )

    def supervise(self, site: Site) -> None:
        fit_masks(site, site.model, frozen=[site.encoder])


class Unadapted(Local):
    """The model as it is. It is scored at the site, and its checks get to know the site's scans."""

    needs_masks = False

    def setup(self, site: Site) -> None:
        if not site.settings.start_from:
            raise InputError(f"{site.settings.algorithm} needs a trained model. Give --start_from, or use pflfe adapt.")

    def works_without_masks(self, site: Site) -> bool:
        return bool(site.inherited)

    def supervise(self, site: Site) -> None:
        pass


class FineTune(Unadapted):
    """The whole model is fitted to the site's masks. A site without any keeps it as it is, and gains its own checks."""

    def supervise(self, site: Site) -> None:
        if site.has_masks:
            fit_masks(site, site.model)
