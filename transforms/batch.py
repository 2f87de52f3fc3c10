"""The base of augmentations that treat a whole batch at once, with a draw of their own for each image."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from monai.transforms import MapTransform, RandomizableTransform
from torch import Tensor

from data_prep.schema import fraction
from transforms.samples import KEYS, in_place_of, without_metadata

Batch = dict[str, Tensor]
ONE_IMAGE = "one_image"  # a key that tells one 3D patch from a batch of slices


class BatchAugmentation(RandomizableTransform, MapTransform):
    """An augmentation of a whole batch. It draws on the host, so a training step never waits for the device."""

    in_3d = False  # otherwise all slices of a 3D patch get the same change, as its channels

    def __init__(self, prob: float) -> None:
        fraction(prob=prob)
        RandomizableTransform.__init__(self, prob)
        MapTransform.__init__(self, KEYS, allow_missing_keys=True)

    def __call__(self, data: Batch) -> Batch:
        if data["image"].ndim == 3 or ONE_IMAGE in data:  # one image, as among MONAI's own transforms
            alone = self({key: without_metadata(data[key])[None] for key in KEYS if key in data})
            return {**data, **{key: in_place_of(data[key], tensor[0]) for key, tensor in alone.items()}}
        if data["image"].ndim == 5 and not self.in_3d:
            flat = self({key: tensor.flatten(1, 2) for key, tensor in data.items()})
            return {key: tensor.unflatten(1, data[key].shape[1:3]) for key, tensor in flat.items()}
        chosen = np.flatnonzero(self.R.random_sample(len(data["image"])) < self.prob)
        if len(chosen) == len(data["image"]):
            return {**data, **self.change(data)}
        if not len(chosen):
            return data
        index = sent(torch.from_numpy(chosen), data["image"].device)
        changed = self.change({key: tensor.index_select(0, index) for key, tensor in data.items()})
        return {**data, **{key: data[key].index_copy(0, index, tensor) for key, tensor in changed.items()}}

    def change(self, batch: Batch) -> Batch:
        """Change every image of this batch, and return the entries that changed."""
        raise NotImplementedError

    def uniform(self, low: float, high: float, image: Tensor) -> Tensor:
        """Draw one value for each image, shaped to broadcast over it."""
        return on_device(self.R.uniform(low, high, [len(image)] + [1] * (image.ndim - 1)), image)

    def noise(self, image: Tensor) -> Tensor:
        """Draw standard normal noise of the image's shape, on its device."""
        generator = torch.Generator(image.device).manual_seed(self.R.randint(2**31))
        return torch.randn(image.shape, generator=generator, dtype=image.dtype, device=image.device)


def drawn_in(batch: Batch) -> Tensor:
    """Merge a label's classes into one channel. Ignored voxels are negative in a label, and count as no class."""
    return batch["label"].amax(1, keepdim=True).clamp_min(0)


def sent(tensor: Tensor, device: torch.device) -> Tensor:
    """Send a tensor to the device. From pinned memory the copy is only queued, and the host goes on working."""
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def on_device(values: Any, like: Tensor) -> Tensor:
    return sent(torch.as_tensor(values, dtype=like.dtype), like.device)


def two_views(augment: Callable[[Batch], Batch], images: Tensor) -> tuple[Tensor, Tensor]:
    """Augment the same images twice, independently."""
    return augment({"image": images})["image"], augment({"image": images})["image"]
