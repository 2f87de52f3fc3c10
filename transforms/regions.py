"""From probabilities on the scan's grid to labels."""

import numpy as np
from monai.transforms import Transform
from scipy import ndimage

from data_prep.task import Task


class Threshold(Transform):
    """Set probabilities of `level` or less to zero."""

    def __init__(self, level: float = 0.5) -> None:
        self.level = level

    def __call__(self, data: np.ndarray) -> np.ndarray:
        return np.where(data > self.level, data, 0)


class KeepLargest(Transform):
    """Keep each class's largest connected part."""

    def __call__(self, data: np.ndarray) -> np.ndarray:
        kept = data.copy()
        for channel in kept:
            parts, count = ndimage.label(channel > 0)
            if count > 1:
                channel[parts != np.bincount(parts[parts > 0]).argmax()] = 0
        return kept


def to_labels(scores: np.ndarray, task: Task) -> np.ndarray:
    """Among classes side by side the highest score above zero wins. An inner class counts only inside its outer one."""
    labels = np.zeros(scores.shape[1:], np.uint8)
    for outer in dict.fromkeys(target.inside for target in task.classes):
        best = np.where(labels == (task.label_of(outer) if outer else 0), np.float32(0), np.float32(np.inf))
        for label, target in enumerate(task.classes, 1):
            if target.inside == outer:
                labels[scores[label - 1] > best] = label
                np.maximum(best, scores[label - 1], out=best)
    return labels
