"""A volume, seen as 3D patches."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from pflfe.looks.whole import Cache, Random, Views, WholeImage
from pflfe.networks.patches import cut_patch, tiles
from transforms.samples import Sample, without_metadata

_PLACES_KEPT = 256  # for each scan and class


@dataclass(frozen=True)
class Patches(WholeImage):
    """A 3D network trains on random patches of `patch_size`, and the `inferer` slides that window over the scan.

    The `foreground_share` of the patches are centred on a class, each class of the scan equally often.
    """

    spatial_dims = (3,)

    def items(self, cache: Cache, view: Sample) -> np.ndarray:
        """The items are the tiles that cover the scan. In training, each stands for a random patch of it."""
        first, shape = cache.images.count, view["image"].shape[1:]
        found = map(np.argwhere, (without_metadata(view["label"]) > 0.5).numpy() if "label" in view else [])
        cache.notes[first] = [each[:: -(-len(each) // _PLACES_KEPT)].copy() for each in found if len(each)]
        return np.array([(first, shape[0], *corner) for corner in tiles(shape, cache.patch_size)])

    def draw(self, cache: Cache, items: np.ndarray, labelled: bool, rng: Random) -> Views:
        patches = [
            (first, count, _corner(cache, first, count, labelled, rng) if rng else corner)
            for first, count, *corner in items
        ]

        def read(file: Any) -> torch.Tensor:
            return torch.stack([_patch(file, cache.patch_size, *patch) for patch in patches])

        return read(cache.images), read(cache.labels) if labelled else None


def _corner(cache: Cache, first: int, count: int, labelled: bool, rng: np.random.Generator) -> list[int]:
    slack = np.array([count, *cache.images.shapes[first][1:]]) - cache.patch_size
    low, high = np.minimum(slack, 0), np.maximum(slack, 0)
    if labelled and (places := cache.notes[first]) and rng.random() < cache.foreground_share:
        centre = rng.choice(places[rng.integers(len(places))])
        return np.clip(centre - np.array(cache.patch_size) // 2, low, high).tolist()
    return rng.integers(low, high + 1).tolist()


def _patch(file: Any, size: list[int], first: int, count: int, corner: list[int]) -> torch.Tensor:
    start = max(corner[0], 0)
    slab = file[first + np.arange(start, min(corner[0] + size[0], count))]
    return cut_patch(slab.transpose(0, 1), [corner[0] - start, *corner[1:]], size)
