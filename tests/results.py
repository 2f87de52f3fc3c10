"""Results around a mask of the test's own choosing, in place of a network's."""

import numpy as np
import torch

from pflfe.clinic.measures import Prostate
from pflfe.clinic.result import Result
from pflfe.clinic.segmenter import Prediction
from tests.support import PROSTATE
from transforms.grid import ToSlices
from transforms.preprocessing import Preprocessing
from transforms.samples import as_sample

GLAND = Prostate([0, 350])
CARD = {"site": "north", "task": "x", "algorithm": "pflfe", "test_dice": 0.875, "test_cases": 3, "weights": "0123ab"}


def predicted(scan, labels, task=PROSTATE, probabilities=None, crop=None):
    probabilities = task.regions(labels).astype(np.float32) if probabilities is None else probabilities
    steps = Preprocessing([ToSlices(), crop])
    sample = steps(as_sample(scan))
    seen = steps.inverse(torch.ones(sample["image"].shape), sample["image"]).numpy()[0] > 0.5
    return Prediction(labels, probabilities, sample["image"], lambda: seen)


def result_of(scan, labels, task=PROSTATE, measures=GLAND, psa=None):
    findings = measures(scan, predicted(scan, labels, task), task, {} if psa is None else {"psa": psa})
    findings.details |= {"confidence": 0.9, "distance_to_training": 1.0}
    return Result(scan, labels, findings, task, measures, CARD)
