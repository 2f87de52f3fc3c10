"""Colour augmentations of RGB images whose values run from 0 to 1."""

import torch
from torch import Tensor

from transforms.batch import Batch, BatchAugmentation, on_device


def grey(image: Tensor) -> Tensor:
    red, green, blue = image.split(1, dim=-3)
    return 0.299 * red + 0.587 * green + 0.114 * blue


def shift_hue(image: Tensor, turns: float) -> Tensor:
    """Turn the hue of HSV; saturation and value stay."""
    red, green, blue = image.split(1, dim=-3)
    value = image.amax(-3, keepdim=True)
    chroma = value - image.amin(-3, keepdim=True)
    safe = chroma.clamp_min(1e-8)
    others = torch.where(value == green, (blue - red) / safe + 2, (red - green) / safe + 4)
    sixths = torch.where(value == red, (green - blue) / safe, others) + 6 * turns
    phase = (sixths + on_device([5, 3, 1], image).view(3, 1, 1)) % 6
    return value - chroma * torch.minimum(phase, 4 - phase).clamp(0, 1)


class RandomColourJitter(BatchAugmentation):
    """Change brightness, contrast, saturation and hue, in an order drawn for each image.

    The first three are factors of up to 1 +- their setting; `hue` is a share of the colour circle.
    """

    def __init__(
        self,
        brightness: float = 0.4,
        contrast: float = 0.4,
        saturation: float = 0.2,
        hue: float = 0.1,
        prob: float = 0.8,
    ) -> None:
        super().__init__(prob)
        self.reach = {"brightness": brightness, "contrast": contrast, "saturation": saturation, "hue": hue}

    def change(self, batch: Batch) -> Batch:
        return {"image": torch.stack([self._jitter(image) for image in batch["image"]])}

    def _jitter(self, image: Tensor) -> Tensor:
        for name in self.R.permutation(list(self.reach)):
            amount = self.R.uniform(-1, 1) * self.reach[name]
            if name == "hue":
                image = shift_hue(image, amount)
            elif name == "brightness":
                image = (image * (1 + amount)).clamp_(0, 1)
            else:
                anchor = grey(image).mean() if name == "contrast" else grey(image)
                image = torch.lerp(anchor, image, 1 + amount).clamp_(0, 1)
        return image


class RandomGrey(BatchAugmentation):
    def __init__(self, prob: float = 0.2) -> None:
        super().__init__(prob)

    def change(self, batch: Batch) -> Batch:
        return {"image": grey(batch["image"]).expand_as(batch["image"])}
