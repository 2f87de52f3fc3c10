"""Augmentations that put something like the structure beside it, so that a network learns to tell the two apart."""

from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from transforms.appearance import smooth_field
from transforms.batch import Batch, BatchAugmentation, drawn_in, on_device


class RandomBalloon(BatchAugmentation):
    """Paint a false rectal balloon, as of an endorectal coil, so that the network learns to ignore one.

    It is a smooth disc with a dark rim that runs through all slices, and it never covers a label. Its grey values suit
    standardised images.

    Args:
        min_radius: The smallest radius, as a share of the image's side, such as 0.075.
        max_radius: The largest radius, such as 0.16.
        prob: Each image is changed with this probability, such as 0.4.
    """

    def __init__(self, min_radius: float = 0.075, max_radius: float = 0.16, prob: float = 0.4) -> None:
        super().__init__(prob)
        self.radii = min_radius, max_radius

    def change(self, batch: Batch) -> Batch:
        if "label" not in batch:
            return {}
        image, labelled = batch["image"], drawn_in(batch)
        rows, columns = (on_device(np.linspace(-0.5, 0.5, length), image) for length in image.shape[-2:])
        down, across = rows[:, None] - self.uniform(-0.25, 0.3, image), columns - self.uniform(-0.1, 0.1, image)
        distance = torch.hypot(down, across * self.uniform(0.85, 1.15, image)) / self.uniform(*self.radii, image)
        body = ((1 - distance) * 10).clamp(0, 1) * (1 - functional.max_pool2d(labelled, 3, 1, 1))
        rim = ((0.12 - (distance - 1).abs()) * 20).clamp(0, 1) * (1 - labelled) * self.uniform(0, 1, image)
        filled = image.lerp(self.uniform(-1, 1.5, image) + smooth_field(self.R, 0.4, 12, image), body)
        return {"image": filled.lerp(image.amin((1, 2, 3), keepdim=True), rim)}


class RandomBladder(BatchAugmentation):
    """Paint a false bladder beside the labelled structure, so that the network learns to ignore one.

    It is a smooth ball of a random grey with a dark wall, which rests on the last labelled slice and is about as wide
    as the structure. Its grey values suit standardised images. 2D images are not changed.

    Args:
        slices: The ball's usual radius, counted in slices, such as 7.5.
        prob: Each image is changed with this probability, such as 0.4.
    """

    in_3d = True

    def __init__(self, slices: float = 7.5, prob: float = 0.4) -> None:
        super().__init__(prob)
        self.slices = slices

    def change(self, batch: Batch) -> Batch:
        if "label" not in batch or batch["image"].ndim != 5:
            return {}
        image, labelled = batch["image"], drawn_in(batch)
        draw = partial(self.uniform, image=image)
        places = torch.meshgrid([on_device(np.arange(length), image) for length in image.shape[2:]], indexing="ij")
        total = _summed(labelled)
        rows, columns = (axis - _summed(axis * labelled) / total.clamp_min(1) for axis in places[1:])
        own_radius = (5 * _summed(columns.square() * labelled) / total.clamp_min(1)).sqrt().clamp_min(1)  # a ball's
        radius, last = draw(0.7, 1.4), (places[0] * (labelled > 0.5)).amax((2, 3, 4), keepdim=True)
        up = (places[0] - last) / self.slices - radius * draw(0.6, 1)
        within = torch.hypot(rows / own_radius + draw(0, 0.6), columns / own_radius)
        depth = radius - torch.hypot(up, within)
        free = (1 - functional.max_pool2d(labelled[:, 0], 3, 1, 1))[:, None] * (total > 1)
        urine = draw(-0.5, 1.5) + self.noise(image) * draw(0, 0.15)
        walled = image.lerp(draw(-1.5, -0.5), (depth * 16).clamp(0, 1) * free)
        return {"image": walled.lerp(urine, ((depth - draw(0.08, 0.2)) * 16).clamp(0, 1) * free)}


def _summed(values: Tensor) -> Tensor:
    return values.sum((2, 3, 4), keepdim=True)
