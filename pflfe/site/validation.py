"""Quick figures on a site's validation slices, on the network's grid."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pflfe.networks.layout import channels_last, spatial_axes
from pflfe.networks.outputs import class_logits
from pflfe.networks.pooling import area_mean
from pflfe.site.site import Site
from transforms.batch import drawn_in

_MOST_SLICES = 48


@torch.no_grad()
def validation_dice(network: nn.Module, site: Site) -> float:
    """The mean over scans and their drawn classes, from one plain pass: no mirroring and no post-processing."""
    network.eval()
    index = np.concatenate(site.validation.scans)
    counts = []
    for start in range(0, len(index), site.settings.batch_size):
        batch = site.validation.take(index[start : start + site.settings.batch_size], site.device)
        with site.autocast():
            logits = network(channels_last(batch["image"])).float()
        predicted = class_logits(logits, site.settings.task) > 0
        predicted &= batch["label"] > -0.5  # not where it is ignored
        truth, axes = batch["label"] > 0.5, spatial_axes(logits)
        counts.append(torch.stack([2 * (predicted & truth).sum(axes), predicted.sum(axes) + truth.sum(axes)], 1))
    scans = torch.cat(counts).cpu().split([len(scan) for scan in site.validation.scans])
    overlap, total = torch.stack([scan.sum(0) for scan in scans]).unbind(1)
    drawn = torch.from_numpy(site.validation.drawn[[scan[0] for scan in site.validation.scans]])
    return float(((torch.where(total > 0, overlap / total, 1.0) * drawn).sum(1) / drawn.sum(1)).mean())


def fisher_ratio(features: Tensor, foreground: Tensor) -> float:
    """The squared distance between the two means of the unit-length features, over the sum of the two variances.

    `features` is (places, channels), and `foreground` the share of each place that the mask covers.
    """
    vectors = functional.normalize(features.float(), dim=1)
    weights = torch.stack([foreground, 1 - foreground])
    weights = weights / weights.sum(1, keepdim=True).clamp_min(1e-8)
    means = weights @ vectors
    variances = weights @ vectors.square().sum(1) - means.square().sum(1)
    return float((means[0] - means[1]).square().sum() / variances.sum().clamp_min(1e-8))


@torch.no_grad()
def separation(site: Site) -> float:
    """How far the encoder's deepest feature holds foreground and background apart. The measure is ours."""
    count = site.validation.count()
    index = np.linspace(0, count - 1, min(count, _MOST_SLICES)).astype(int)
    features, shares = [], []
    site.model.eval()
    for part in np.array_split(index, -(-len(index) // site.settings.batch_size)):
        batch = site.validation.take(part, site.device)
        with site.autocast():
            deepest = site.encoder(channels_last(batch["image"]))[-1]
        features.append(deepest.movedim(1, -1).flatten(0, -2))
        shares.append(area_mean(drawn_in(batch), deepest.shape[2:]).flatten())
    return fisher_ratio(torch.cat(features), torch.cat(shares))
