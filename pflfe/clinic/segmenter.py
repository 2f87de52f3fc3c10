"""From a scan to labels on its own grid. Test scores and clinical results both come this way."""

import copy
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from monai.inferers import PatchInferer, SimpleInferer, SlidingWindowInferer
from torch import Tensor, nn

from data_prep.errors import InputError, explained
from data_prep.scan import Scan
from data_prep.schema import convert
from data_prep.task import Task
from pflfe.clinic.large_volumes import coarsened
from pflfe.networks.inferer import Mirror, NeighbourInferer, VolumeInferer
from pflfe.networks.layout import spatial_dims
from pflfe.networks.outputs import ClassLogits
from transforms.closer_look import CloserLook
from transforms.postprocessing import Postprocessing
from transforms.preprocessing import Preprocessing
from transforms.samples import Sample, as_sample, without_metadata


@dataclass(frozen=True)
class Prediction:
    labels: np.ndarray
    probabilities: np.ndarray  # a channel per class on the scan's grid, before post-processing
    sample: Sample  # what the network saw
    to_scan_grid: Callable[[Tensor], np.ndarray]
    missing: Collection[str] = ()  # the classes that the model lacks
    by_a_person: bool = False

    @classmethod
    def drawn(cls, labels: np.ndarray, task: Task, missing: Collection[str]) -> "Prediction":
        """By a person, who saw the whole scan."""
        return cls(labels, task.regions(labels), {"image": torch.empty(0, *labels.shape)}, np.asarray, missing, True)

    def field_of_view(self) -> np.ndarray:
        """True where the network looked."""
        return self.to_scan_grid(torch.ones(1, *self.sample["image"].shape[1:]))[0] > 0.5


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
        if isinstance(inferer, SimpleInferer | SlidingWindowInferer | PatchInferer):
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
        sample = self.preprocessing(sample)

        def to_scan_grid(values: Tensor) -> np.ndarray:
            back = self.preprocessing.inverse(values, sample["image"])
            back = crop.inverse({"image": back})["image"] if crop else back
            if back.shape[1:] != scan.shape:
                raise InputError("'preprocessing' changes the grid in a step that cannot be undone. Remove that step.")
            return without_metadata(back).float().cpu().numpy()

        with explained(
            "'inferer' failed", "It must fit the network: for a 3D one, a SlidingWindowInferer of 'patch_size'."
        ):
            image = without_metadata(sample["image"]).to(next(network.parameters()).device).float()
            coarse = self.inferers[spatial_dims(network)](image, network)
        # Back to the scan's grid first, and only then a threshold: the outline keeps the scan's resolution.
        probabilities = to_scan_grid(coarse)
        for name in (name for name in reversed(self.task.class_names) if name in self.missing):
            inner = [self.task.label_of(target.name) - 1 for target in self.task.inner(name)]
            probabilities[self.task.label_of(name) - 1] = probabilities[inner].max(0, initial=0)
        labels = self.postprocessing(probabilities, scan.affine, background=network.background)
        return Prediction(labels, probabilities, sample, to_scan_grid, self.missing)
