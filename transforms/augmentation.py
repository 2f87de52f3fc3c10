"""A config's `augmentation` changes each training batch at random.

Our augmentations get the whole batch on its device, as plain tensors of (batch, channels, [slices,] rows, columns).
Each image has its own random draw. In 2D, neighbouring slices are channels.

MONAI's dictionary transforms, and a `MapTransform` of your own, get each image in turn with its channels first, which
is slower. Any other callable gets the whole batch. A spatial transform must move `image` and `label` together.
"""

from typing import Any

import torch
from monai.transforms import Compose, MapTransform, Randomizable

from data_prep.errors import InputError
from transforms.batch import ONE_IMAGE, Batch, BatchAugmentation
from transforms.samples import KEYS, without_metadata
from transforms.steps import Step, leaves, moves_pixels, refuse_leaving_the_label, running, steps_of

_KEY = "augmentation"


class Augmentation:
    def __init__(self, declared: Any) -> None:
        self.declared = declared if isinstance(declared, Randomizable) else Compose(steps_of(declared))
        self.steps = steps_of(self.declared)
        for step in self.steps:
            refuse_leaving_the_label(_KEY, step)
            for leaf in leaves(step):
                if moves_pixels(leaf) and not isinstance(leaf, MapTransform):
                    name = type(leaf).__name__
                    raise InputError(f"{name} in '{_KEY}' takes one array. Use {name}d, with `keys: [image, label]`.")

    def set_random_state(self, seed: int) -> None:
        self.declared.set_random_state(seed)

    def __call__(self, batch: Batch) -> Batch:
        for step in self.steps:
            with running(_KEY, step):
                batch = _image_by_image(step, batch) if _takes_one_image(step) else step(batch)
        return batch


def _takes_one_image(step: Step) -> bool:
    return any(isinstance(leaf, MapTransform) and not isinstance(leaf, BatchAugmentation) for leaf in leaves(step))


def _image_by_image(step: Step, batch: Batch) -> Batch:
    """Apply a step to each image alone. A batch without labels gets empty ones, since steps ask for them."""
    whole = batch if "label" in batch else {**batch, "label": torch.zeros_like(batch["image"][:, :1])}
    samples = []
    for index in range(len(batch["image"])):
        result = step({key: whole[key][index].clone() for key in KEYS} | {ONE_IMAGE: True})  # some write in place
        samples += result if isinstance(result, list) else [result]
    return {key: torch.stack([without_metadata(sample[key]) for sample in samples]).to(batch[key]) for key in batch}
