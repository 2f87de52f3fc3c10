"""Augmentations that imitate other scanners and leave the label alone."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from data_prep.schema import at_least
from transforms.batch import Batch, BatchAugmentation, on_device


class RandomBlur(BatchAugmentation):
    """Gaussian blur with a sigma, in pixels, between the two bounds."""

    def __init__(self, min_sigma: float = 0.1, max_sigma: float = 2.0, prob: float = 0.5) -> None:
        super().__init__(prob)
        at_least(0.01, min_sigma=min_sigma, max_sigma=max_sigma)
        self.min_sigma, self.max_sigma = min_sigma, max_sigma

    def change(self, batch: Batch) -> Batch:
        image = batch["image"]
        count, channels, rows, columns = image.shape
        radius = math.ceil(3 * self.max_sigma)
        sigmas = self.R.uniform(self.min_sigma, self.max_sigma, (count, 1)).repeat(channels, axis=0)
        weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigmas) ** 2)
        kernels = on_device(weights / weights.sum(axis=1, keepdims=True), image)
        planes = functional.pad(image.reshape(1, -1, rows, columns), [radius] * 4, mode="replicate")
        planes = functional.conv2d(planes, kernels[:, None, None, :], groups=len(kernels))
        planes = functional.conv2d(planes, kernels[:, None, :, None], groups=len(kernels))
        return {"image": planes.reshape(image.shape)}


class RandomIntensity(BatchAugmentation):
    """Multiply by up to 1 +- `scale`, and add up to +- `shift`."""

    def __init__(self, scale: float = 0.0, shift: float = 0.0, prob: float = 1.0) -> None:
        super().__init__(prob)
        self.scale, self.shift = scale, shift

    def change(self, batch: Batch) -> Batch:
        image = batch["image"]
        factor = self.uniform(1 - self.scale, 1 + self.scale, image)
        return {"image": torch.addcmul(self.uniform(-self.shift, self.shift, image), image, factor)}


class RandomGamma(BatchAugmentation):
    """Raise each image, over its own range, to a power between 1 / `gamma` and `gamma`."""

    def __init__(self, gamma: float = 1.5, prob: float = 0.3) -> None:
        super().__init__(prob)
        self.gamma = gamma

    def change(self, batch: Batch) -> Batch:
        image = batch["image"]
        low = image.amin((1, 2, 3), keepdim=True)
        span = (image.amax((1, 2, 3), keepdim=True) - low).clamp_min(1e-6)
        power = self.gamma ** self.uniform(-1, 1, image)
        # Through the logarithm, which is several times quicker than a power of tensors.
        return {"image": (image - low).div_(span).log_().mul_(power).exp_().mul_(span).add_(low)}


class RandomBiasField(BatchAugmentation):
    """Multiply the signal by a smooth field, as a receive coil does. Its logarithm stays near +- `strength`."""

    def __init__(self, strength: float = 0.4, prob: float = 0.3) -> None:
        super().__init__(prob)
        self.strength = strength

    def change(self, batch: Batch) -> Batch:
        image = batch["image"]
        field = smooth_field(self.R, self.strength, 4, image).exp()
        low = image.amin((1, 2, 3), keepdim=True)
        return {"image": (image - low) * field + low}


class RandomNoise(BatchAugmentation):
    """Add Gaussian noise with a standard deviation of up to `std`."""

    def __init__(self, std: float = 0.1, prob: float = 0.2) -> None:
        super().__init__(prob)
        self.std = std

    def change(self, batch: Batch) -> Batch:
        image = batch["image"]
        return {"image": torch.addcmul(image, self.noise(image), self.uniform(0, self.std, image))}


def smooth_field(random: np.random.RandomState, reach: float, knots: int, image: Tensor) -> Tensor:
    """One channel for each image, through a square of `knots` a side that lie within +- `reach`."""
    values = on_device(random.uniform(-reach, reach, (len(image), 1, knots, knots)), image)
    return functional.interpolate(values, size=image.shape[-2:], mode="bilinear", align_corners=True)
