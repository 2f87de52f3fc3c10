"""The same files of slices, drawn from as the two views of a `CloserLook`."""

from dataclasses import dataclass, field

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from pflfe.networks.patches import tiles
from pflfe.site.slices import Random, Slices
from transforms.closer_look import CloserLook, Square
from transforms.grid import spacing_of
from transforms.samples import Sample, without_metadata

_OFF_CENTRE = {"close": 0.08, "first": 0.35}  # of a view's side, at most
_ZOOM = 1.2
_ANYWHERE = 0.1  # of first looks, as the search also sees places with nothing to find
_PAST_THE_ENDS = 2  # slices
_SLAB, _SLICES_TAKEN = 16, 4  # a 2D network gets so many of so many
Box = tuple[slice, ...]


@dataclass(kw_only=True)
class Looks(Slices):
    """The items cover each scan's close view. In training, each stands for a random view of its scan."""

    look: CloserLook
    depth: int | None  # of a 3D network's patches
    close_share: float
    # By a scan's first slice: the size of its pixels, and the boxes of its parts with their shares of the volume.
    parts: dict[int, tuple[float, list[Box], np.ndarray]] = field(default_factory=dict)

    def _items(self, view: Sample) -> np.ndarray:
        first, (count, *shape) = self.images.count, view["image"].shape[1:]
        pixel = float(np.mean(spacing_of(view["image"])))
        if "label" in view and (mask := (without_metadata(view["label"]) > 0.5).any(0).numpy()).any():
            numbered = ndimage.label(mask)[0]
            boxes, sizes = ndimage.find_objects(numbered), np.bincount(numbered[mask])[1:]
        else:  # scans are usually aimed at their subject
            reach = round(self.look.field_mm / pixel / 6)
            boxes, sizes = [(slice(0, count), *(slice(n // 2 - reach, n // 2 + reach) for n in shape))], np.ones(1, int)
        self.parts[first] = pixel, boxes, sizes / sizes.sum()
        return np.array([(first, count, start) for (start,) in tiles([count], [self.depth or 1])])

    def _read(self, index: np.ndarray, labelled: bool, rng: Random) -> tuple[Tensor, Tensor | None]:
        # Each batch holds both views in their shares, which keeps the statistics of batch normalisation steady.
        closer = np.diff(np.floor(np.arange(len(index) + 1) * self.close_share + (rng.random() if rng else 0))) > 0
        images, labels = [], []
        for (first, count, start), close in zip(self.context[index], closer, strict=True):
            square, slices = self._random(first, count, close, rng) if rng else self._fixed(first, start)
            offsets = np.arange(-self.neighbours, self.neighbours + 1)
            around = first + (slices.clip(0, count - 1)[:, None] + offsets).clip(0, count - 1)
            images.append(square.view(self.images[around].flatten(1, 2), self.look.size))
            if labelled:
                labels.append(square.view(self.labels[around[:, self.neighbours]], self.look.size))
        return self._joined(images), self._joined(labels) if labelled else None

    def _joined(self, views: list[Tensor]) -> Tensor:
        """Each is (slices, channels, rows, columns)."""
        return torch.stack(views).transpose(1, 2).contiguous() if self.depth else torch.cat(views)

    def _fixed(self, first: int, start: int) -> tuple[Square, np.ndarray]:
        pixel, boxes, shares = self.parts[first]
        return self.look.around(boxes[shares.argmax()], pixel), start + np.arange(self.depth or 1)

    def _random(self, first: int, count: int, close: bool, rng: np.random.Generator) -> tuple[Square, np.ndarray]:
        pixel, boxes, shares = self.parts[first]
        box, shape = boxes[rng.choice(len(boxes), p=shares)], np.array(self.images.shape[1:])
        own = self.look.around(box, pixel)
        scale = self.look.enlarge ** rng.uniform(-1, 0.5) if rng.random() < 0.5 else 1.0  # under 1, all seems larger
        side = own.side if close else min(scale * self.look.field_mm / pixel, 4 * shape.max())
        side *= _ZOOM ** rng.uniform(-1, 1)
        centre = own.centre + rng.uniform(-1, 1, 2) * side * _OFF_CENTRE["close" if close else "first"]
        span = scale * (depth := self.depth or _SLAB)
        # A window runs through every slice, so it must also know the patches that hold little but a neighbour.
        middle = rng.uniform(box[0].start - span / 2, box[0].stop + span / 2)
        if not close and rng.random() < _ANYWHERE:
            centre, middle = rng.uniform(0, shape), rng.uniform(0, count)
        slack = count - span
        start = np.clip(middle - span / 2, min(-_PAST_THE_ENDS, slack), max(slack, 0) + _PAST_THE_ENDS)
        slices = np.floor(start + scale * np.arange(depth)).astype(int)
        taken = slices if self.depth else rng.choice(slices, _SLICES_TAKEN, replace=False)
        return Square.centred(centre.clip(0, shape), side), taken
