"""The same files of slices, drawn from as 3D patches."""

from dataclasses import dataclass, field

import numpy as np
import torch

from pflfe.networks.patches import cut_patch, tiles
from pflfe.site.slices import Random, SliceFile, Slices
from transforms.samples import Sample, without_metadata

_PLACES_KEPT = 256  # for each scan and class


@dataclass(kw_only=True)
class Patches(Slices):
    """The items are the tiles that cover each scan. In training, each stands for a random patch of its scan."""

    size: list[int]
    foreground_share: float  # of those patches are centred on a class, each class of the scan equally often
    places: dict[int, list[np.ndarray]] = field(default_factory=dict)  # by a scan's first slice

    def _items(self, view: Sample) -> np.ndarray:
        first, shape = self.images.count, view["image"].shape[1:]
        found = (
            [np.argwhere(region) for region in (without_metadata(view["label"]) > 0.5).numpy()]
            if "label" in view
            else []
        )
        self.places[first] = [each[:: -(-len(each) // _PLACES_KEPT)].copy() for each in found if len(each)]
        return np.array([(first, shape[0], *corner) for corner in tiles(shape, self.size)])

    def _read(self, index: np.ndarray, labelled: bool, rng: Random) -> tuple[torch.Tensor, torch.Tensor | None]:
        patches = [
            (first, count, self._corner(first, count, labelled, rng) if rng else corner)
            for first, count, *corner in self.context[index]
        ]

        def read(file: SliceFile) -> torch.Tensor:
            return torch.stack([self._patch(file, *patch) for patch in patches])

        return read(self.images), read(self.labels) if labelled else None

    def _corner(self, first: int, count: int, labelled: bool, rng: np.random.Generator) -> list[int]:
        slack = np.array([count, *self.images.shape[1:]]) - self.size
        low, high = np.minimum(slack, 0), np.maximum(slack, 0)
        if labelled and (places := self.places[first]) and rng.random() < self.foreground_share:
            centre = rng.choice(places[rng.integers(len(places))])
            return np.clip(centre - np.array(self.size) // 2, low, high).tolist()
        return rng.integers(low, high + 1).tolist()

    def _patch(self, file: SliceFile, first: int, count: int, corner: list[int]) -> torch.Tensor:
        start = max(corner[0], 0)
        slab = file[first + np.arange(start, min(corner[0] + self.size[0], count))]
        return cut_patch(slab.transpose(0, 1), [corner[0] - start, *corner[1:]], self.size)
