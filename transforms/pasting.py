"""More lesions than a site has: those of one patch are copied into another."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from data_prep.schema import at_least
from transforms.batch import Batch, BatchAugmentation, sent
from transforms.spatial import affine_grid

_PLACES = 8
_REACH = 0.3  # of a side, in either direction
_FEATHER = 1.6  # the greys are the lesion's own up to its edge, and fade outside it


class RandomPaste(BatchAugmentation):
    """Copy the lesions of one image of the batch into another, rotated and shrunk (CarveMix, Zhang et al. 2021).

    Of several random places, it takes the one that most resembles the lesions' original surroundings. With few
    patients, the network then learns what a lesion looks like, and not where theirs happened to lie.

    Args:
        classes: The classes of the lesions, counted from 1, such as [2].
        shrink: A lesion is shrunk by a factor of up to this, such as 2.
        prob: Each image is changed with this probability, such as 0.7.
    """

    in_3d = True

    def __init__(self, classes: list[int], shrink: float = 2.0, prob: float = 0.7) -> None:
        super().__init__(prob)
        at_least(1, shrink=shrink)
        self.classes, self.shrink = classes, shrink

    def change(self, batch: Batch) -> Batch:
        if "label" not in batch:
            return {}
        image, label = batch["image"], batch["label"]
        greys, drawn = self._turned(torch.cat([image, label], 1).roll(1, 0)).split([image.shape[1], label.shape[1]], 1)
        lesions = torch.stack([drawn[:, number - 1 : number] for number in self.classes]).amax(0).clamp_min(0)
        shifts = self._best_shifts(greys, lesions, image)
        feathered = _blurred(lesions).mul_(_FEATHER).clamp_max_(1).maximum(lesions)
        greys, drawn, lesions, feathered = (_rolled(each, shifts) for each in (greys, drawn, lesions, feathered))
        return {"image": image.lerp(greys, feathered), "label": torch.where(lesions > 0.5, drawn, label)}

    def _turned(self, values: Tensor) -> Tensor:
        planes = values.flatten(1, -3)
        angles, scales = self.R.uniform(-np.pi, np.pi, len(values)), self.R.uniform(1, self.shrink, len(values))
        cos, sin, aspect = scales * np.cos(angles), scales * np.sin(angles), values.shape[-2] / values.shape[-1]
        matrices = np.array([[cos, -sin * aspect, 0 * cos], [sin / aspect, cos, 0 * cos]]).transpose(2, 0, 1)
        return functional.grid_sample(planes, affine_grid(matrices, planes), align_corners=False).view_as(values)

    def _best_shifts(self, greys: Tensor, lesions: Tensor, image: Tensor) -> Tensor:
        """Choose each lesion's new place, from every other pixel and on the device, so that a step never waits."""
        greys, lesions, image = (each[..., ::2, ::2].contiguous() for each in (greys, lesions, image))
        rim, axes = _blurred(lesions) * (1 - lesions), tuple(range(2, image.ndim))
        shifts = (self.R.uniform(-_REACH, _REACH, (_PLACES, len(axes))) * image.shape[2:]).astype(int)
        unlike = [(image.roll((-each).tolist(), axes) - greys).abs_().mul_(rim).flatten(1).sum(1) for each in shifts]
        shifts[:, -2:] *= 2
        return sent(torch.from_numpy(shifts), image.device)[torch.stack(unlike).argmin(0)]


def _blurred(mask: Tensor) -> Tensor:
    return functional.avg_pool2d(mask.flatten(1, -3), 3, 1, 1).view_as(mask)


def _rolled(values: Tensor, shifts: Tensor) -> Tensor:
    """Roll each image by its own row of `shifts`."""
    for axis, shift in enumerate(shifts.T, 2):
        shape = [len(values)] + [-1 if each == axis else 1 for each in range(1, values.ndim)]
        places = (torch.arange(values.shape[axis], device=values.device) - shift[:, None]) % values.shape[axis]
        values = values.gather(axis, places.view(shape).expand_as(values))
    return values
