"""The plainest way of looking. The others change how it draws, how it infers, or both."""

from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np
from torch import Tensor

from data_prep.errors import InputError
from pflfe.looks.viewer import Points, Seen, Viewer
from pflfe.networks.inferer import neighbourhoods
from transforms.samples import Sample

Random = np.random.Generator | None  # in training, for items that can vary
Views = tuple[Tensor, Tensor | None]  # a batch of images, and their labels if asked for


class Cache(Protocol):
    """A site's preprocessed slices, one after another, and the keys by which views are drawn from them."""

    images: Any
    labels: Any
    neighbours: int
    patch_size: Any
    foreground_share: float
    notes: dict[int, Any]  # what the way of looking keeps of each scan, by its first slice


@dataclass(frozen=True)
class WholeImage:
    """A 2D network sees each preprocessed slice or picture whole, with its `neighbours`."""

    looks_twice: ClassVar = False
    spatial_dims: ClassVar[tuple[int, ...]] = (2,)  # of the networks that it serves
    kinds: ClassVar[tuple[str, ...]] = ("picture", "volume")  # of the tasks

    def examples(self, sample: Sample, region: np.ndarray) -> list[Sample]:
        """Give what is preprocessed and trained on of a case whose mask covers `region`."""
        return [sample]

    def items(self, cache: Cache, view: Sample) -> np.ndarray:
        """Give a row for each item of a preprocessed example that is about to join the cache."""
        if cache.images.count and cache.images.shapes[0][1:] != view["image"].shape[2:]:
            raise InputError("'preprocessing' must give every slice one size. End it with transforms.Resize.")
        return cache.images.count + neighbourhoods(view["image"].shape[1], cache.neighbours)

    def draw(self, cache: Cache, items: np.ndarray, labelled: bool, rng: Random) -> Views:
        """Read a batch of these items. Without `rng` it is the same each time, as validation needs."""
        return cache.images[items].flatten(1, 2), cache.labels[items[:, cache.neighbours]] if labelled else None

    def infer(self, viewer: Viewer, at: Points) -> Seen:
        """Segment the viewer's scan. A way that looks twice also looks `at` these voxels."""
        return viewer.one_pass()
