"""A way of looking infers through a `Viewer`, which holds one scan, one network and the steps between them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from torch import Tensor

from data_prep.class_maps import ClassMaps, are_many, remembered
from data_prep.errors import InputError
from data_prep.task import Task
from pflfe.memory import release_memory
from transforms.grid import Window
from transforms.preprocessing import Preprocessing
from transforms.samples import Sample, without_metadata

Points = Sequence[Sequence[float] | np.ndarray]
_CROP = Window()


@dataclass
class Seen:
    """This holds a scan's predicted probabilities, on its own grid and before post-processing."""

    probabilities: np.ndarray
    image: MetaTensor
    where: Callable[[], np.ndarray]
    passed_over: np.ndarray | None = None  # voxels that were predicted, but are to be left out of the outline
    unconfirmed: bool = False
    on_grid: Any = None  # the same probabilities on the grid of `image`


@dataclass(frozen=True)
class Viewer:
    sample: Sample  # the scan, before preprocessing
    task: Task
    preprocessing: Preprocessing
    infer: Callable[..., Tensor]  # the probabilities for a view of any size, optionally with another `mirror`
    completed: Callable[[Any], Any]  # it fills in the classes that the network never learned
    labels: Callable[[Seen], np.ndarray]
    confidence: Callable[[np.ndarray, np.ndarray], float | None]
    keeps_one_part: bool
    infer_whole: Callable[[Tensor], Any] | None = None  # it works like `infer`, but may return `ClassMaps`

    def one_pass(self, window: dict[str, list[int]] | None = None, flip: tuple[int, ...] = ()) -> Seen:
        """Run inference once on the whole scan, or on a `window` of it that is given in the scan's own pixels."""
        image = self.preprocessing(_CROP.apply(self.sample, window) if window else self.sample)["image"]
        if flip or not self.infer_whole:
            on_grid = self.infer(without_metadata(image).flip(flip)).flip(flip)
        else:
            on_grid = self.infer_whole(without_metadata(image))
        return self.seen(image, on_grid, torch.ones(()).expand(1, *image.shape[1:]), cropped=bool(window))

    def seen(self, image: MetaTensor, on_grid: Tensor, looked: Tensor, *, cropped: bool = False) -> Seen:
        # Probabilities return to the scan's grid before any threshold, so the outline keeps the scan's resolution.
        shape = self.sample["image"].shape[1:]

        def of_one(index: int) -> np.ndarray:
            release_memory()
            own = on_grid[index][None]
            return self.on_scan_grid(image, own, cropped=cropped)[0] if own.max() else np.zeros(shape, np.float32, "F")

        if isinstance(on_grid, ClassMaps):  # inferred in blocks, and so exactly 0 away from each class
            probabilities = self.completed(remembered(ClassMaps(len(on_grid), shape, of_one)))
        elif are_many(len(on_grid), shape):
            probabilities = self.completed(ClassMaps(len(on_grid), shape, of_one))
        else:
            probabilities = self.completed(torch.from_numpy(self.on_scan_grid(image, on_grid, cropped=cropped))).numpy()

        def where() -> np.ndarray:
            return self.on_scan_grid(image, looked.contiguous(), cropped=cropped)[0] > 0.5

        return Seen(probabilities, image, where, on_grid=on_grid)

    def on_scan_grid(self, image: MetaTensor, values: Tensor, *, cropped: bool = False) -> np.ndarray:
        back = self.preprocessing.inverse(values, image)
        back = _CROP.inverse({"image": back})["image"] if cropped else back
        if back.shape[1:] != self.sample["image"].shape[1:]:
            raise InputError("'preprocessing' changes the grid in a step that cannot be undone. Remove that step.")
        return without_metadata(back).float().cpu().numpy()
