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
        whole = as_sample(scan)
        labels = self._one_pass(network, whole)
        if self.closer_look and (closer := self.closer_look(whole, torch.from_numpy(labels > 0))):
            return self._one_pass(network, closer)
        return labels

    def _one_pass(self, network: nn.Module, sample: Sample) -> np.ndarray:
        sample = self.preprocessing(sample)
        probabilities = self.inferer(sample["image"].to(next(network.parameters()).device), network.eval())
        # Back to the scan's grid first, and only then a threshold: the outline keeps the scan's resolution.
        return to_labels(self.postprocessing(to_scan_grid(probabilities, sample).cpu().numpy()), self.task)
