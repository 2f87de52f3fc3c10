"""Signs that a volume is mirrored, which a wrong header causes and nothing else shows."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

Network = Callable[[Tensor], Tensor]  # from a batch of slices to each class's logits
_DIRECTIONS = ("left to right", "front to back", "head to foot")


@torch.no_grad()
def upright_gain(network: Network, slices: Tensor) -> float:
    """How much surer the model is of these slices than of the same upside down. Being sure is expecting a high Dice."""

    def sureness(batch: Tensor) -> float:
        chances = network(batch.contiguous(memory_format=torch.channels_last)).sigmoid()
        marked = chances > 0.5
        return float(2 * chances[marked].sum() / (chances.sum() + marked.sum()).clamp_min(1e-6))

    return sureness(slices) - sureness(slices.flip(-2))


def trend(features: Tensor) -> Tensor:
    """How the standardised features of evenly spread slices change from the first to the last, as a unit vector."""
    return torch.nn.functional.normalize(torch.linspace(-1, 1, len(features)) @ features, dim=0)


def describe_orientation(gains: Sequence[float], trends: Sequence[Tensor]) -> dict[str, Any]:
    """Means over the training scans. A sign in which they do not agree, as after flips in training, is not used."""
    mean = torch.stack(list(trends)).mean(0) if trends else None
    return {
        "surer_upright": bool(gains) and bool(np.mean(np.greater(gains, 0)) >= 0.9),
        "trend": mean.tolist() if mean is not None and float(mean.norm()) > 0.6 else None,
    }


def mirror_flags(
    network: Network, slices: Tensor, features: Tensor, affine: Tensor, reference: dict[str, Any]
) -> list[str]:
    """`affine` is that of the preprocessed scan, whose axes are slices, rows and columns."""
    suspects = []
    if reference.get("trend") and float(trend(features) @ torch.tensor(reference["trend"])) < 0:
        suspects.append(0)
    if reference.get("surer_upright") and upright_gain(network, slices) < 0:
        suspects.append(1)
    directions = [_DIRECTIONS[int(affine[:3, axis].abs().argmax())] for axis in suspects]
    return [
        f"The scan may be mirrored {direction}: its mirror image fits the model better." for direction in directions
    ]
