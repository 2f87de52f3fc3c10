"""From probabilities on the scan's grid to labels."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from monai.transforms import MapTransform, get_largest_connected_component_mask
from torch import Tensor

from data_prep.class_maps import Box, BoxedMaps, ClassMaps, box_of
from data_prep.errors import InputError
from data_prep.schema import convert
from data_prep.task import Task
from transforms.samples import Keys, in_place_of, without_metadata


class OnScores(MapTransform):
    """A step of post-processing. The voxels that it keeps hold their probabilities, so classes can still compete."""

    def __init__(self, keys: Keys = "pred") -> None:
        super().__init__(keys)

    def __call__(self, data: Any) -> Any:
        if isinstance(data, Mapping):
            return {**data, **{key: self(data[key]) for key in self.key_iterator(data)}}
        if isinstance(data, Tensor):
            return in_place_of(data, torch.from_numpy(self(without_metadata(data).cpu().numpy())).to(data.device))

        def of_one(index: int, scores: np.ndarray) -> np.ndarray:
            return np.where(self.kept(scores, index, len(data)), scores, 0)

        def boxed(index: int) -> tuple[Box, np.ndarray]:
            box, scores, _ = data.peak(index, self.floor(index))
            return box, of_one(index, scores)

        if isinstance(data, ClassMaps):
            return BoxedMaps(len(data), data.shape[1:], boxed)
        return np.stack([of_one(index, scores) for index, scores in enumerate(data)])

    def floor(self, index: int) -> float:
        """Give the score up to which nothing of a channel is kept. `kept` may be shown only the box around the rest."""
        return -np.inf

    def kept(self, scores: np.ndarray, index: int, count: int) -> np.ndarray:
        """Give what stays of one channel among `count`."""
        raise NotImplementedError


class Threshold(OnScores):
    """Set the probabilities that do not exceed a threshold to zero, so that the others form the mask.

    Args:
        level: The threshold, such as 0.5, or one for each class, such as [0.5, 0.3].
        keys: This key of the data holds the probabilities, such as pred.
    """

    def __init__(self, level: float | list[float] = 0.5, keys: Keys = "pred") -> None:
        super().__init__(keys)
        self.level = convert(level, list[float], "level")

    def floor(self, index: int) -> float:
        return self.level[index % len(self.level)]

    def kept(self, scores: np.ndarray, index: int, count: int) -> np.ndarray:
        if len(self.level) not in (1, count):
            raise InputError(f"Threshold has {len(self.level)} levels for {count} channels. Give one, or one each.")
        return scores > np.array(self.floor(index), scores.dtype)


class KeepLargest(OnScores):
    """Keep only the largest connected component of each class.

    Args:
        keys: This key of the data holds the probabilities, such as pred.
        classes: Apply it only to these classes, counted from 1, such as [1, 3]. With null it applies to all.
    """

    def __init__(self, keys: Keys = "pred", classes: list[int] | None = None) -> None:
        super().__init__(keys)
        self.classes = classes

    def floor(self, index: int) -> float:
        return 0

    def kept(self, scores: np.ndarray, index: int, count: int) -> np.ndarray:
        kept = scores > 0
        if index + 1 in (self.classes or [index + 1]) and (near := kept[box_of(kept)]).size:  # most of a scan is empty
            near[...] = get_largest_connected_component_mask(near, connectivity=1)
        return kept


def with_background(regions: Tensor, task: Task) -> Tensor:
    """Turn (batch, classes, ...) into a softmax's channels: the background, then each class less those inside it."""
    shares = torch.cat([torch.ones_like(regions[:, :1]), regions], 1)
    for index, target in enumerate(task.classes):
        shares[:, task.label_of(target.inside) if target.inside else 0] -= regions[:, index]
    return shares.clamp_min_(0)


def to_labels(scores: np.ndarray, task: Task) -> np.ndarray:
    """Among classes side by side the highest score above zero wins. An inner class counts only inside its outer one."""
    order: Any = "F" if isinstance(scores, ClassMaps) else "C"  # as scans are read
    labels = np.zeros(scores.shape[1:], np.uint8, order)
    for outer in dict.fromkeys(target.inside for target in task.classes):
        best = np.zeros(labels.shape, np.float32, order)
        for label, target in enumerate(task.classes, 1):
            if target.inside == outer:
                box, own = _above_zero(scores, label - 1)
                within = (labels[box] == (task.label_of(outer) if outer else 0)) | (best[box] > 0)
                labels[box][wins := within & (own > best[box])] = label
                np.copyto(best[box], own, where=wins)
                del own  # before the next is made
    return labels


def _above_zero(scores: np.ndarray, index: int) -> tuple[Box, np.ndarray]:
    if isinstance(scores, BoxedMaps):
        return scores.peak(index, 0)[:2]
    box = box_of((own := scores[index]) > 0)
    return box, own[box]
