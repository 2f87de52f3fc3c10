"""What a hospital that joins later can do alone with a finished federation's weights."""

import copy
import itertools
from collections.abc import Iterator

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.optim.swa_utils import update_bn

from data_prep.errors import InputError
from pflfe.algorithms.base import fit_masks
from pflfe.algorithms.local import Local
from pflfe.evaluation.metrics import dice
from pflfe.networks.layout import channels_last
from pflfe.networks.outputs import ClassLogits
from pflfe.site.site import Site
from transforms.batch import Batch

_BATCHES = 20
_LEAST_AGREEMENT = 0.5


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
    """On the site's masks. Without any, only the normalisation statistics change (AdaBN, Li et al., 2016)."""

    def supervise(self, site: Site) -> None:
        if site.has_masks:
            fit_masks(site, site.model)
        elif site.round == 1 and not site.recipe.is_a_trial:
            print(f"Site {site.name}: {_adapt_statistics(site)}", flush=True)


def _adapt_statistics(site: Site) -> str:
    """Returns what became of it."""
    if not any(isinstance(layer, _BatchNorm) for layer in site.model.modules()):
        return "the network has no batch normalisation to adapt, and is kept as it is."
    original = copy.deepcopy(site.model)
    update_bn((site.augment(batch)["image"] for batch in _scans(site)), site.model)
    agreement = f"Its outlines agree with the common model's at a Dice of {(overlap := _agreement(site, original)):.2f}"
    if overlap >= _LEAST_AGREEMENT:
        return f"the model is normalised for its scans. {agreement}."
    if not site.validation.count():  # its bundle would take the site's scans for usual, and flag none as unlike them
        raise InputError(
            f"Site {site.name}: adapting went astray. {agreement}, and without masks nothing can tell which is right. "
            "Outline some of its scans, prepare the site again, and adapt into a new folder."
        )
    site.model.load_state_dict(original.state_dict())
    return f"adapting went astray. {agreement}, so that one is kept as it is, and is scored."


def _scans(site: Site) -> Iterator[Batch]:
    return itertools.islice(site.batches("statistics", labelled=False), _BATCHES)


@torch.no_grad()
def _agreement(site: Site, original: nn.Module) -> float:
    networks = [ClassLogits(network, site.settings.task).eval() for network in (site.model, original)]
    outlines = [[(network(channels_last(batch["image"])) > 0).cpu() for network in networks] for batch in _scans(site)]
    return dice(*(torch.cat(own).numpy() for own in zip(*outlines, strict=True)))
