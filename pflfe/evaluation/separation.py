"""How far an encoder holds foreground and background apart. The measure is ours, not the paper's."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pflfe.federation.site import Site

_MOST_SLICES = 48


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
    """The Fisher ratio of the encoder's deepest feature, on validation slices."""
    count = site.validation.count()
    index = np.linspace(0, count - 1, min(count, _MOST_SLICES)).astype(int)
    features, shares = [], []
    for part in np.array_split(index, -(-len(index) // site.settings.batch_size)):
        batch = site.validation.take(part, site.device)
        deepest = site.model.eval().encoder(batch["image"].contiguous(memory_format=torch.channels_last))[-1]
        features.append(deepest.movedim(1, -1).flatten(0, 2))
        shares.append(functional.adaptive_avg_pool2d(batch["label"].amax(1), deepest.shape[-2:]).flatten())
    return fisher_ratio(torch.cat(features), torch.cat(shares))
