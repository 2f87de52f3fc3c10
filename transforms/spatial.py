"""Augmentations that move image and label together."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from data_prep.errors import InputError
from transforms.batch import Batch, BatchAugmentation, on_device, sent


class RandomFlip(BatchAugmentation):
    """Mirror the image and its label.

    Args:
        direction: Either horizontal, which swaps left and right, or vertical, which reverses the rows.
        prob: Each image is changed with this probability, such as 0.5.
    """

    def __init__(self, direction: Literal["horizontal", "vertical"], prob: float = 0.5) -> None:
        super().__init__(prob)
        self.axis = {"horizontal": -1, "vertical": -2}[direction]

    def change(self, batch: Batch) -> Batch:
        return {key: tensor.flip(self.axis) for key, tensor in batch.items()}


class RandomReflection(BatchAugmentation):
    """Replace one half of a picture by the mirror image of the other half.

    If the lesion lay in the half that is replaced, the network gets a healthy picture to learn from.

    Args:
        prob: Each image is changed with this probability, such as 0.2.
    """

    def change(self, batch: Batch) -> Batch:
        rows, columns = batch["image"].shape[-2:]
        # For each of the four halves that can be kept, where each row and column is then taken from.
        down, across = (np.arange(length) for length in (rows, columns))
        halves = [(fold(down, down[::-1]), across) for fold in (np.minimum, np.maximum)]
        halves += [(down, fold(across, across[::-1])) for fold in (np.minimum, np.maximum)]
        places = np.stack([(row[:, None] * columns + column).ravel() for row, column in halves])
        index = sent(torch.from_numpy(places), batch["image"].device)
        ranks = on_device(self.R.uniform(size=(len(batch["image"]), 4)), batch["image"])
        if "label" in batch:  # a half with nothing in it comes first
            ranks = ranks + (batch["label"].amax(1).flatten(1)[:, index].amax(2) > 0)
        chosen = index[ranks.argmin(1), None]
        return {
            key: tensor.flatten(2).gather(2, chosen.expand(-1, tensor.shape[1], -1)).view_as(tensor)
            for key, tensor in batch.items()
        }


class RandomAffine(BatchAugmentation):
    """Rotate, zoom and shift the image and its label within the slices.

    Args:
        degrees: The greatest rotation either way, such as 15.
        zoom: The greatest factor in or out, such as 1.4.
        shift: The greatest shift, as a share of the side, such as 0.1.
        prob: Each image is changed with this probability, such as 0.8.
    """

    def __init__(self, degrees: float = 0.0, zoom: float = 1.0, shift: float = 0.0, prob: float = 1.0) -> None:
        super().__init__(prob)
        self.degrees, self.zoom, self.shift = degrees, zoom, shift

    def change(self, batch: Batch) -> Batch:
        image = batch["image"]
        turn, grow, right, down = self.R.uniform(-1, 1, (4, len(image)))
        angle, scale = np.radians(self.degrees) * turn, self.zoom**grow
        cos, sin = scale * np.cos(angle), scale * np.sin(angle)
        matrices = np.array([[cos, -sin, 2 * self.shift * right], [sin, cos, 2 * self.shift * down]])
        grid = affine_grid(matrices.transpose(2, 0, 1), image)
        return {key: functional.grid_sample(tensor, grid, align_corners=False) for key, tensor in batch.items()}


class RandomTilt(BatchAugmentation):
    """Tilt and stretch 3D patches across their slices.

    Args:
        slices: The tilt raises an edge of the patch by up to this many slices, such as 2.
        zoom: The patch is stretched or squeezed across its slices by up to this factor, such as 1.2.
        prob: Each image is changed with this probability, such as 0.3.
    """

    in_3d = True

    def __init__(self, slices: float = 2.0, zoom: float = 1.2, prob: float = 0.3) -> None:
        super().__init__(prob)
        self.slices, self.zoom = slices, zoom

    def change(self, batch: Batch) -> Batch:
        image = batch["image"]
        if image.ndim != 5:
            raise InputError("RandomTilt is for 3D patches. Remove it, or set 'patch_size'.")
        matrices = np.tile(np.eye(3, 4), (len(image), 1, 1))
        matrices[:, 2, :2] = self.R.uniform(-2, 2, (len(image), 2)) * self.slices / image.shape[2]
        matrices[:, 2, 2] = self.zoom ** self.R.uniform(-1, 1, len(image))
        grid = functional.affine_grid(on_device(matrices, image), list(image.shape), align_corners=False)
        return {key: functional.grid_sample(tensor, grid, align_corners=False) for key, tensor in batch.items()}


def affine_grid(matrices: np.ndarray, image: Tensor) -> Tensor:
    """Compute PyTorch's affine grid as a sum of two terms, since its own product takes longer than the warp."""
    down, across = ((2 * np.arange(length) + 1) / length - 1 for length in image.shape[-2:])
    by_row = on_device(matrices[..., 1:2] * down + matrices[..., 2:], image)
    by_column = on_device(matrices[..., :1] * across, image)
    return (by_row[..., None] + by_column[..., None, :]).permute(0, 2, 3, 1)
