from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from data_prep.task import TargetClass, Task
from pflfe.site.slices import SliceFile, Slices
from pflfe.site.validation import validate

TASK = Task("liver", "volume", [TargetClass("liver"), TargetClass("lesion")])


def figures(folder, *scans):
    """A scan is its outline and its label, each as the values of two classes along a row."""
    samples = [
        [{"image": torch.tensor(outline)[:, None, None] - 0.5, "label": torch.tensor(label)[:, None, None].float()}]
        for outline, label in scans
    ]
    slices = Slices(SliceFile(folder / "images", "float16"), SliceFile(folder / "labels", "int16"), 0).fill(samples)
    settings = SimpleNamespace(batch_size=2, task=TASK)
    site = SimpleNamespace(validation=slices, settings=settings, device=torch.device("cpu"), autocast=nullcontext)
    return validate(nn.Identity(), site).figures(TASK.class_names)


NONE, ONE, THREE, FAINT = [0, 0, 0], [1, 0, 0], [1, 1, 1], [0.3, 0, 0]


def test_only_what_a_mask_holds_has_a_dice(tmp_path):
    found = figures(tmp_path, ([ONE, NONE], [THREE, NONE]), ([ONE, NONE], [ONE, ONE]), ([NONE, ONE], [NONE, NONE]))
    expected = {"dice": 0.5, "dice_liver": 0.75, "dice_lesion": 0, "found": 2, "missed": 1, "falsely_outlined": 1}
    assert found == {f"validation_{key}": value for key, value in expected.items()}


@pytest.mark.parametrize(("label", "dice"), [([ONE, NONE], 0), ([FAINT, FAINT], 0), ([NONE, NONE], None)])
def test_a_model_that_finds_nothing_earns_nothing_even_where_resampling_erased_the_structure(label, dice, tmp_path):
    assert figures(tmp_path, ([NONE, NONE], label), ([NONE, NONE], [NONE, NONE])).get("validation_dice") == dice
