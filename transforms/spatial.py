"""Augmentations that move image and label together."""

from typing import Literal

import numpy as np
from torch import Tensor
from torch.nn import functional

from transforms.batch import Batch, BatchAugmentation, on_device

_KNOTS = np.linspace(-1, 1, 7)


class RandomFlip(BatchAugmentation):
    """A horizontal flip swaps left and right; a vertical one reverses the rows."""

    def __init__(self, direction: Literal["horizontal", "vertical"], prob: float = 0.5) -> None:
        super().__init__(prob)
        self.axis = {"horizontal": -1, "vertical": -2}[direction]

    def change(self, batch: Batch) -> Batch:
        return {key: tensor.flip(self.axis) for key, tensor in batch.items()}


class RandomAffine(BatchAugmentation):
    """Rotate by up to `degrees`, zoom in or out by up to a factor of `zoom`, shift by up to `shift` of the side.

    `bend` also moves each knot of a coarse net over the image by up to that share of the side, in the same warp.
    """

    def __init__(
        self, degrees: float = 0.0, zoom: float = 1.0, shift: float = 0.0, prob: float = 1.0, bend: float = 0.0
    ) -> None:
        super().__init__(prob)
        self.degrees, self.zoom, self.shift, self.bend = degrees, zoom, shift, bend

    def change(self, batch: Batch) -> Batch:
        image = batch["image"]
        turn, grow, right, down = self.R.uniform(-1, 1, (4, len(image)))
        angle, scale = np.radians(self.degrees) * turn, self.zoom**grow
        cos, sin = scale * np.cos(angle), scale * np.sin(angle)
        matrices = np.array([[cos, -sin, 2 * self.shift * right], [sin, cos, 2 * self.shift * down]])
        knots = affine_knots(matrices.transpose(2, 0, 1))
        if self.bend:
            knots += 2 * self.bend * self.R.uniform(-1, 1, knots.shape)
        grid = between_knots(knots, image)
        return {key: functional.grid_sample(tensor, grid, align_corners=False) for key, tensor in batch.items()}


def affine_knots(matrices: np.ndarray) -> np.ndarray:
    """Where each knot takes its value from: (images, x or y, rows, columns)."""
    return np.tensordot(matrices, np.stack([*np.meshgrid(_KNOTS, _KNOTS), np.ones((len(_KNOTS),) * 2)]), 1)


def between_knots(knots: np.ndarray, image: Tensor) -> Tensor:
    """The same for each pixel, in the form that grid_sample takes. It is several times quicker than affine_grid."""
    centres = ((2 * np.arange(length) + 1) / length - 1 for length in image.shape[-2:])
    down, across = (1 - abs(places[:, None] - _KNOTS) / (_KNOTS[1] - _KNOTS[0]) for places in centres)
    return (on_device(down.clip(0) @ knots, image) @ on_device(across.clip(0).T, image)).permute(0, 2, 3, 1)
