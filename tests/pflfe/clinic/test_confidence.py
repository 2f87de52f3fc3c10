"""The confidence is of the outline, and not of the scan's spacing."""

import json
import shutil

import numpy as np
import pytest
import torch
from monai.inferers import SimpleInferer
from torch import nn

from data_prep.scan import Scan
from data_prep.task import TargetClass, Task
from pflfe.clinic.segmenter import Segmenter
from pflfe.clinic.site_model import open_model
from transforms import KeepLargest, Rescale, Threshold, ToSlices

TASK = Task("cord", "volume", [TargetClass("cord")])


class Sure(nn.Conv3d):
    """Gives a bright voxel a probability of 0.95, and any other one of 0."""

    def __init__(self):
        super().__init__(1, 1, 1)

    def forward(self, image):
        return torch.where(image > 0.5, np.log(0.95 / 0.05), -30.0)


def confidence(pixel_mm, *, stray=False, undoes_blur=True):
    """Of a rod of 4 x 4 mm, which the network sees in pixels of 1 mm. A stray rod is half as thick."""
    voxels = np.zeros((32, 32, 6), np.float32)
    voxels[4:8, 4:8], voxels[20:24, 20:22] = 1, stray
    voxels = voxels.repeat(round(1 / pixel_mm), 0).repeat(round(1 / pixel_mm), 1)
    segmenter = Segmenter(TASK, [ToSlices(), Rescale(32, 32)], SimpleInferer(), [Threshold(), KeepLargest()])
    segmenter.undoes_blur = undoes_blur
    return segmenter.predict(Sure(), Scan(voxels, np.diag([pixel_mm, pixel_mm, 1, 1]))).confidences(TASK)["cord"]


@pytest.mark.parametrize("pixel_mm", [1, 0.5, 0.25])
def test_a_resampled_scan_gets_the_confidence_of_one_on_the_networks_grid(pixel_mm):
    assert confidence(pixel_mm) == pytest.approx(2 * 0.95 / (0.95 + 1), abs=1e-4)
    assert confidence(pixel_mm, stray=True) == pytest.approx(2 * 0.95 / (1.5 * 0.95 + 1), abs=0.04)


def test_a_model_that_an_earlier_release_calibrated_keeps_the_confidence_that_it_was_calibrated_on(run, tmp_path):
    assert confidence(0.25, undoes_blur=False) < 0.9
    model = shutil.copytree(run / "sites/synthetic-b", tmp_path / "model")
    assert open_model(model).segmenter.undoes_blur
    reference = json.loads((path := model / "models/reference.json").read_text())
    path.write_text(json.dumps({key: value for key, value in reference.items() if key != "padded"}))
    assert not open_model(model).segmenter.undoes_blur
