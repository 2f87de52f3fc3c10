"""Augmentations that imitate other scanners and leave the label alone."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from data_prep.schema import at_least
from transforms.batch import Batch, BatchAugmentation, on_device


class RandomBlur(BatchAugmentation):
    """Blur each slice with a Gaussian, whose sigma is drawn between two bounds.

    Args:
        min_sigma: The smallest sigma in pixels, such as 0.1.
        max_sigma: The largest sigma in pixels, such as 2.
        prob: Each image is changed with this probability, such as 0.5.
    """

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
    """Multiply each image by a random factor, and add a random amount.

    Args:
        scale: The factor differs from 1 by at most this, such as 0.25.
        shift: At most this much is added or subtracted, such as 0.25.
        prob: Each image is changed with this probability, such as 1.
        each_channel: With true, each sequence or colour has a factor and an amount of its own.
    """

    in_3d = True

    def __init__(self, scale: float = 0.0, shift: float = 0.0, prob: float = 1.0, each_channel: bool = False) -> None:
        super().__init__(prob)
        self.scale, self.shift, self.each_channel = scale, shift, each_channel

    def change(self, batch: Batch) -> Batch:
        image = batch["image"]
        shape = [len(image), image.shape[1] if self.each_channel else 1] + [1] * (image.ndim - 2)
        factor = on_device(self.R.uniform(1 - self.scale, 1 + self.scale, shape), image)
        amount = on_device(self.R.uniform(-self.shift, self.shift, shape), image)
        return {"image": torch.addcmul(amount, image, factor)}


class RandomGamma(BatchAugmentation):
    """Apply a random gamma correction to each image, within its own range of values.

    Args:
        gamma: The exponent lies between this number and its reciprocal, such as 1.5.
        prob: Each image is changed with this probability, such as 0.3.
    """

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
    """Multiply the signal by a smooth random bias field, as an MR receive coil does.

    Args:
        strength: The logarithm of the field stays roughly within this distance of 0, such as 0.4.
        prob: Each image is changed with this probability, such as 0.3.
    """

    def __init__(self, strength: float = 0.4, prob: float = 0.3) -> None:
        super().__init__(prob)
        self.strength = strength

    def change(self, batch: Batch) -> Batch:
        image = batch["image"]
        field = smooth_field(self.R, self.strength, 4, image).exp()
        low = image.amin((1, 2, 3), keepdim=True)
        return {"image": (image - low) * field + low}


class RandomNoise(BatchAugmentation):
    """Add Gaussian noise.

    Args:
        std: The greatest standard deviation, such as 0.1.
        prob: Each image is changed with this probability, such as 0.2.
    """

    def __init__(self, std: float = 0.1, prob: float = 0.2) -> None:
        super().__init__(prob)
        self.std = std

    def change(self, batch: Batch) -> Batch:
        image = batch["image"]
        return {"image": torch.addcmul(image, self.noise(image), self.uniform(0, self.std, image))}


def smooth_field(random: np.random.RandomState, reach: float, knots: int, image: Tensor) -> Tensor:
    """Draw a smooth field for each image, interpolated between `knots` by `knots` values within +- `reach`."""
    values = on_device(random.uniform(-reach, reach, (len(image), 1, knots, knots)), image)
    return functional.interpolate(values, size=image.shape[-2:], mode="bilinear", align_corners=True)
