"""The two steps that stronger.yaml adds to the prostate's augmentation."""

import torch
from torch.nn import functional

from data_prep.schema import at_least
from transforms.batch import Batch, BatchAugmentation, on_device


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


class RandomTissue(BatchAugmentation):
    """Brighten or darken what the first class covers, by a smooth field of up to +- `shift`. Needs a label."""

    in_3d = True

    def __init__(self, shift: float = 0.8, prob: float = 0.5) -> None:
        super().__init__(prob)
        self.shift = shift

    def change(self, batch: Batch) -> Batch:
        if "label" not in batch:
            return {}
        image = batch["image"]
        knots = on_device(self.R.uniform(-self.shift, self.shift, (len(image), 1, 6, 6)), image)
        field = functional.interpolate(knots, size=image.shape[-2:], mode="bilinear", align_corners=True)
        inside = batch["label"][:, :1]
        return {"image": torch.addcmul(image, field[:, :, None] if image.ndim == 5 else field, inside)}
