"""From a scan to labels on its own grid. Test scores and clinical results both come this way."""

import copy
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.inferers import PatchInferer, SimpleInferer, SlidingWindowInferer
from torch import Tensor, nn

from data_prep.errors import InputError, explained
from data_prep.scan import Scan
from data_prep.schema import convert
from data_prep.task import Task
from pflfe.clinic.large_volumes import coarsened
from pflfe.clinic.search import Search, covered
from pflfe.networks.inferer import Mirror, NeighbourInferer, ViewInferer, VolumeInferer
from pflfe.networks.layout import spatial_dims
from pflfe.networks.outputs import ClassLogits
from transforms.closer_look import CloserLook
from transforms.postprocessing import Postprocessing
from transforms.preprocessing import Preprocessing
from transforms.samples import Sample, as_sample, in_place_of, without_metadata


@dataclass(frozen=True)
class Prediction:
    labels: np.ndarray
    probabilities: np.ndarray  # a channel per class on the scan's grid, before post-processing
    image: MetaTensor  # what the network saw last
    field_of_view: Callable[[], np.ndarray]  # true where it looked
    missing: Collection[str] = ()  # the classes that the model lacks
    by_a_person: bool = False

    @classmethod
    def drawn(cls, labels: np.ndarray, task: Task, missing: Collection[str]) -> "Prediction":
        """By a person, who saw the whole scan."""
        return cls(labels, task.regions(labels), MetaTensor([]), lambda: np.ones(labels.shape, bool), missing, True)


class Segmenter:
    def __init__(
        self,
        task: Task,
        preprocessing: Any,
        inferer: Any,
        postprocessing: Any,
        closer_look: CloserLook | None = None,
        neighbours: int | None = None,
        mirror: str | None = None,
    ) -> None:
        """An inferer of MONAI's takes batches, so ours feeds it, with `neighbours` and `mirror`."""
        self.task, self.closer_look = task, closer_look
        self.preprocessing = Preprocessing(preprocessing, pictures=task.kind == "picture")
        self.postprocessing = Postprocessing(postprocessing, task)
        self.inferers, self.window = {2: inferer, 3: inferer}, None  # by the network's dimensions
        if isinstance(inferer, SimpleInferer | SlidingWindowInferer | PatchInferer | ViewInferer):
            passes = convert(mirror or "none", Mirror, "mirror")
            self.inferers, self.window = (
                {2: NeighbourInferer(neighbours or 0, passes), 3: VolumeInferer(passes)},
                inferer,
            )
        self.missing: Collection[str] = ()
        self._checked = False

    def without(self, classes: Collection[str]) -> "Segmenter":
        """For a network that never learned these classes."""
        narrowed = copy.copy(self)
        narrowed.missing = classes
        return narrowed

    def segment(self, network: nn.Module, scan: Scan) -> np.ndarray:
        working = coarsened(scan)
        return working.restored(self.predict(network, working.scan).labels)

    def predict(self, network: nn.Module, scan: Scan) -> Prediction:
        whole, logits = as_sample(scan), ClassLogits(network, self.task, self.window).eval()
        prediction = self._one_pass(logits, scan, whole)
        if not self._checked:
            self.preprocessing.check_round_trip(scan, with_label=False)
            self.postprocessing.check(scan.shape, scan.affine, background=logits.background)
            self._checked = True
        if self.closer_look and (closer := self.closer_look(whole, torch.from_numpy(prediction.labels > 0))):
            return self._one_pass(logits, scan, closer, self.closer_look)
        return prediction

    def _one_pass(self, network: ClassLogits, scan: Scan, sample: Sample, crop: CloserLook | None = None) -> Prediction:
        image = self.preprocessing(sample)["image"]

        def to_scan_grid(values: Tensor) -> np.ndarray:
            back = self.preprocessing.inverse(values, image)
            back = crop.inverse({"image": back})["image"] if crop else back
            if back.shape[1:] != scan.shape:
                raise InputError("'preprocessing' changes the grid in a step that cannot be undone. Remove that step.")
            return without_metadata(back).float().cpu().numpy()

        seen, looked, passed_over = image, torch.ones(()).expand(1, *image.shape[1:]), None
        if (look := self.closer_look) and look.size:
            search = Search(look, image, lambda view: self._completed(self._infer(network, view).float().cpu()))
            found = search(self.task, single=self.postprocessing.keeps_one_part)
            on_grid = torch.from_numpy(found.probabilities)
            seen = in_place_of(image, (found.squares or [search.middle()])[0].view(search.grid, look.size))
            if found.squares and self.postprocessing.keeps_one_part:
                looked = covered(found.squares, image.shape[1:])
            if found.passed_over.any():
                passed_over = to_scan_grid(torch.from_numpy(found.passed_over).float()) > 0
        else:
            on_grid = self._infer(network, without_metadata(image))
        # Back to the scan's grid first, and only then a threshold: the outline keeps the scan's resolution.
        probabilities = self._completed(torch.from_numpy(to_scan_grid(on_grid))).numpy()
        chosen = probabilities if passed_over is None else np.where(passed_over, 0, probabilities)
        labels = self.postprocessing(chosen, scan.affine, background=network.background)
        return Prediction(labels, probabilities, seen, lambda: to_scan_grid(looked.contiguous())[0] > 0.5, self.missing)

    def _infer(self, network: ClassLogits, image: Tensor) -> Tensor:
        with explained(
            "'inferer' failed", "It must fit the network: for a 3D one, a SlidingWindowInferer of 'patch_size'."
        ):
            return self.inferers[spatial_dims(network)](image.to(next(network.parameters()).device).float(), network)

    def _completed(self, probabilities: Tensor) -> Tensor:
        """In place. A class that the network never learned is made of those inside it."""
        for name in (name for name in reversed(self.task.class_names) if name in self.missing):
            inner = [self.task.label_of(target.name) - 1 for target in self.task.inner(name)]
            probabilities[self.task.label_of(name) - 1] = probabilities[inner].amax(0) if inner else 0
        return probabilities
