"""Imitate hospitals that suppress fat in other MR sequences than the training sites do."""

import numpy as np
import torch

from data_prep.schema import at_least
from transforms.batch import Batch, BatchAugmentation, drawn_in, on_device

_KNEE, _RAMP = (0.0, 0.6), 0.6  # fat begins so many standard deviations above the structures' mean, and fades in
_DARK, _BRIGHTER = (-1.4, 0.2), (0.0, 1.5)  # its grey where it is suppressed, and what it gains in the other sequences
_GAIN = (1.0, 1.4)  # without bright fat, standardisation leaves the other tissue brighter


class RandomSuppression(BatchAugmentation):
    """Imitate fat suppression: darken the brightest tissue of one MR sequence, and brighten it in the others.

    Hospitals suppress fat in different sequences. A network that has seen only one choice tells fat from a lesion by
    comparing the sequences, and outlines the fat of another hospital. Tissue counts as fat if it lies outside the
    structures and is brighter than they are, so an enhancing lesion stays bright.

    Args:
        sequences: The number of sequences, such as 2. Each must be standardised, as `ScaleChannels` does.
        prob: Each image is changed with this probability, such as 0.5.
    """

    in_3d = True

    def __init__(self, sequences: int, prob: float = 0.5) -> None:
        super().__init__(prob)
        at_least(1, sequences=sequences)
        self.sequences = sequences

    def change(self, batch: Batch) -> Batch:
        image = batch["image"]
        axes = tuple(range(2, image.ndim))
        # A 2D network's channels repeat the sequences for each neighbouring slice.
        chosen = np.arange(image.shape[1]) % self.sequences == self.R.randint(self.sequences, size=(len(image), 1))
        chosen = on_device(np.expand_dims(chosen, axes), image)
        knee, dark, brighter, gain = (self.uniform(*bounds, image) for bounds in (_KNEE, _DARK, _BRIGHTER, _GAIN))
        drawn = drawn_in(batch) if "label" in batch else torch.zeros_like(image[:, :1])
        grey = (image * drawn).sum(axes, keepdim=True) / drawn.sum(axes, keepdim=True).clamp_min(1)
        fat = (image - grey.clamp_min(0) - knee).div_(_RAMP).clamp_(0, 1) * (1 - drawn)
        air = image.amin(axes, keepdim=True)
        suppressed = (image.lerp(dark, fat) - air).clamp_min_(0) * gain + air
        others = image + brighter * (fat * chosen).amax(1, keepdim=True)
        return {"image": others.lerp(suppressed, chosen)}
