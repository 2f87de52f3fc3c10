"""From a scan to labels on its own grid. Test scores and clinical results both come this way."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from data_prep.scan import Scan
from data_prep.task import Task
from pflfe.config import Config
from transforms.closer_look import CloserLook
from transforms.grid import Sample, as_sample, to_scan_grid
from transforms.regions import to_labels


@dataclass(frozen=True)
class Prediction:
    labels: np.ndarray
    probabilities: np.ndarray  # a channel per class on the scan's grid, before post-processing
    sample: Sample  # what the network saw

    def field_of_view(self) -> np.ndarray:
        """True where the network looked."""
        return to_scan_grid(torch.ones_like(self.sample["image"][:1]), self.sample)[0].numpy() > 0.5


@dataclass(frozen=True)
class Segmenter:
    task: Task
    preprocessing: Callable[[Sample], Sample]
    inferer: Callable[[Tensor, nn.Module], Tensor]
    postprocessing: Callable[[np.ndarray], np.ndarray]
    closer_look: CloserLook | None

    @classmethod
    def from_config(cls, config: Config, task: Task) -> "Segmenter":
        steps = (config.get(key) for key in ("preprocessing", "inferer", "postprocessing"))
        preprocessing, inferer, postprocessing = steps
        return cls(task, preprocessing, inferer, postprocessing, config.get("closer_look", required=False))

    def segment(self, network: nn.Module, scan: Scan) -> np.ndarray:
        return self.predict(network, scan).labels

    def predict(self, network: nn.Module, scan: Scan) -> Prediction:
        whole = as_sample(scan)
        first = self._one_pass(network, whole)
        if self.closer_look and (closer := self.closer_look(whole, torch.from_numpy(first.labels > 0))):
            return self._one_pass(network, closer)
        return first

    def _one_pass(self, network: nn.Module, sample: Sample) -> Prediction:
        sample = self.preprocessing(sample)
        coarse = self.inferer(sample["image"].to(next(network.parameters()).device), network.eval())
        # Back to the scan's grid first, and only then a threshold: the outline keeps the scan's resolution.
        probabilities = to_scan_grid(coarse, sample).cpu().numpy()
        return Prediction(to_labels(self.postprocessing(probabilities), self.task), probabilities, sample)
