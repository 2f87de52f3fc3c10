"""The two steps that stronger.yaml adds to the prostate's augmentation."""

import torch

from data_prep.schema import at_least
from transforms import RandomTissue
from transforms.batch import Batch, BatchAugmentation, on_device

__all__ = ["RandomCurve", "RandomTissue"]


class RandomCurve(BatchAugmentation):
    """Pass each image's range through a rising curve of four pieces, whose slopes differ by up to `contrast` times."""

    _PIECES = 4

    def __init__(self, contrast: float = 8.0, prob: float = 0.5) -> None:
        super().__init__(prob)
        at_least(1, contrast=contrast)
        self.contrast = contrast

    def change(self, batch: Batch) -> Batch:
        image = batch["image"]
        low = image.amin((1, 2, 3), keepdim=True)
        span = (image.amax((1, 2, 3), keepdim=True) - low).clamp_min(1e-6)
        rises = self.contrast ** self.R.random_sample((self._PIECES, len(image), 1, 1, 1))
        place, result = (image - low) * (self._PIECES / span), low.expand_as(image)
        for piece, rise in enumerate(on_device(rises / rises.sum(0), image)):
            result = torch.addcmul(result, (place - piece).clamp_(0, 1), rise * span)
        return {"image": result}
