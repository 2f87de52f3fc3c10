"""A config's `postprocessing` turns each class's probabilities into a mask.

It gets them as `pred`, already on the scan's own grid, so `Activationsd` and `Invertd` are skipped, and so is
`SaveImaged`. It must threshold the probabilities, or for a softmax network take their argmax, as MONAI's `AsDiscreted`
does with `keys: pred` and `argmax: true`. MONAI's steps then see the background channel too, so
`KeepLargestConnectedComponentd` can follow. Post-processing is refused if it does not turn a confident prediction into
the mask that was predicted.
"""

from typing import Any

import numpy as np
import torch
from monai.transforms import (
    Activations,
    Activationsd,
    Invertd,
    KeepLargestConnectedComponent,
    KeepLargestConnectedComponentd,
    MapTransform,
    SaveImaged,
)

from data_prep.errors import InputError
from data_prep.task import Task
from transforms.regions import KeepLargest, Threshold, to_labels, with_background
from transforms.samples import placed, without_metadata
from transforms.steps import is_monais, is_ours, running, steps_of

_KEY = "postprocessing"
_DONE_ELSEWHERE = Activations | Activationsd | Invertd | SaveImaged  # the first three before, and saving after
_KEEPS_ONE_PART = KeepLargest | KeepLargestConnectedComponent | KeepLargestConnectedComponentd


class Postprocessing:
    def __init__(self, declared: Any, task: Task) -> None:
        self.task = task
        self.steps = [step for step in steps_of(declared) if not isinstance(step, _DONE_ELSEWHERE)]
        self.only_ours = all(map(is_ours, self.steps))
        outermost = {task.label_of(each.name) for each in task.classes if not each.inside}
        keeping = (step for step in self.steps if isinstance(step, _KEEPS_ONE_PART))
        self.keeps_one_part = any(outermost <= {*(getattr(step, "classes", None) or outermost)} for step in keeping)

    def __call__(self, probabilities: np.ndarray, affine: np.ndarray | None, *, background: bool) -> np.ndarray:
        """Turn probabilities into labels. With `background`, MONAI's steps see a softmax's channels."""
        scores, background = probabilities, background and not self.only_ours
        if not self.only_ours:  # other steps take all classes at once
            scores = np.asarray(scores)
        if background:
            scores = with_background(torch.from_numpy(scores)[None], self.task)[0].numpy()
        for step in self.steps:
            with running(_KEY, step):
                if is_ours(step):
                    scores = step(scores)
                elif isinstance(step, MapTransform):
                    scores = without_metadata(step({"pred": placed(scores.copy(), affine)})["pred"]).float().numpy()
                else:
                    given = placed(scores.copy(), affine) if is_monais(step, "post", "utility") else scores
                    scores = without_metadata(step(given)).float().numpy()
        count = len(self.task.classes)
        if scores.shape[1:] != probabilities.shape[1:] or len(scores) not in (
            (1, count + 1) if background else [count]
        ):
            raise InputError(
                f"'{_KEY}' turns {probabilities.shape} into {scores.shape}. Keep a channel for each class."
            )
        if not background:
            return to_labels(scores, self.task)
        if len(scores) == 1:
            return scores[0].astype(np.uint8)
        return np.where(scores[1:].max(0) > 0, scores[1:].argmax(0) + 1, 0).astype(np.uint8)

    def check(self, shape: tuple[int, ...], affine: np.ndarray | None, *, background: bool) -> None:
        """Refuse steps that do not turn a sure prediction of an off-centre box into that box."""
        if self.only_ours and any(isinstance(step, Threshold) for step in self.steps):
            return
        box = np.zeros(shape, np.uint8)
        box[tuple(slice(length // 8, max(length // 8 + 1, length * 5 // 8)) for length in shape)] = 1
        sure = np.where(self.task.regions(box), np.float32(0.9999), np.float32(0.0001))
        found = self(sure, affine, background=background) == 1
        if np.count_nonzero(found & (box > 0)) <= 0.7 * np.count_nonzero(found | (box > 0)):
            raise InputError(
                f"'{_KEY}' does not turn a sure prediction into its own mask. It needs a threshold, or an argmax "
                "where the network has a background channel, and must not move pixels."
            )
