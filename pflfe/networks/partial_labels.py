"""Labels of classes that a case did not draw. They are known only as far as the drawn classes imply."""

import torch
from torch import Tensor

from data_prep.task import Task
from pflfe.networks.layout import over_places

UNKNOWN = -1.0
_ROUNDING = 0.05  # of a pixel: resizing and augmentation leave soft edges
_CERTAINLY_NOT = -30.0  # a logit


def with_unknown(regions: Tensor, drawn: Tensor, task: Task) -> Tensor:
    """`drawn` is (batch, classes). An undrawn class holds its inner ones, lies in its outer one, and in no other."""
    own = dict(zip(task.class_names, regions.split(1, 1), strict=True))
    at_most: dict[str | None, Tensor] = {None: torch.ones_like(regions[:, :1])}
    for target, known in zip(task.classes, over_places(drawn, regions).split(1, 1), strict=True):
        beside = sum(own[other.name] for other in task.classes if other.inside == target.inside and other != target)
        at_most[target.name] = torch.where(known, own[target.name], at_most[target.inside] - beside)
    doubt = torch.cat([at_most[name] for name in task.class_names], 1) - regions
    return regions.masked_fill(doubt > _ROUNDING, UNKNOWN)


def where_known(logits: Tensor, regions: Tensor) -> tuple[Tensor, Tensor]:
    """For a logit per class: what is unknown becomes a certain and correct 'no'."""
    if regions.shape[1] == 1:
        return logits, regions
    return torch.where(regions < 0, _CERTAINLY_NOT, logits), regions.clamp_min(0)


def merged_where_unknown(logits: Tensor, regions: Tensor, task: Task) -> Tensor:
    """For a softmax: an image's undrawn classes count as what lies around them (Shi et al., Med Image Anal 2021)."""
    if regions.shape[1] == 1:
        return logits
    channels = list(logits.split(1, 1))
    undrawn = over_places((regions < 0).flatten(2).any(2), regions).split(1, 1)
    for label, target in reversed(list(enumerate(task.classes, 1))):
        outer, own = task.label_of(target.inside) if target.inside else 0, channels[label]
        channels[outer] = torch.where(undrawn[label - 1], torch.logaddexp(channels[outer], own), channels[outer])
        channels[label] = torch.where(undrawn[label - 1], _CERTAINLY_NOT, own)
    return torch.cat(channels, 1)
