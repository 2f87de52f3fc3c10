"""The views that a site draws for two looks."""

import numpy as np
import pytest
import torch

from pflfe.looks import FindThenOutline
from pflfe.site.slices import SliceFile, Slices
from transforms.samples import placed

CPU = torch.device("cpu")


def looks(folder, depth=16, neighbours=0, enlarge=1.0):
    """A box of 40 mm and 8 slices, off the centre of 240 mm; then the same scan without a mask."""
    box = torch.zeros(1, 24, 120, 120)
    box[:, 8:16, 30:50, 60:80] = 1
    scan = placed(box, np.diag([3, 2, 2, 1.0]))
    files = SliceFile(folder / "images", np.float16), SliceFile(folder / "labels", np.uint8)
    look = FindThenOutline(32, 1.6, field_mm=160, enlarge=enlarge)
    slices = Slices(*files, neighbours, look, depth and [depth, 32, 32], 2 / 3)
    return slices.fill([[{"image": scan, "label": scan}], [{"image": scan}]])


def widths(batch):
    return batch["label"].amax((1, 2, 3)).sum(1)


def test_each_batch_has_a_first_look_and_two_close_ones_whose_labels_fit(tmp_path):
    slices, rng = looks(tmp_path), np.random.default_rng(0)
    for _ in range(20):
        batch = slices.take(np.zeros(3, int), CPU, rng=rng)
        torch.testing.assert_close(batch["image"], batch["label"])
        first, *close = widths(batch).sort().values  # 40 mm of 160, and of 64, in 32 pixels; zoomed by up to 1.2
        assert first < 8 * 1.25 and all(20 / 1.25 < each < 20 * 1.25 for each in close)


def test_enlarging_stretches_the_structure_across_the_slices_too(tmp_path):
    def longest(enlarge):
        batch = looks(tmp_path, enlarge=enlarge).take(np.zeros(120, int), CPU, rng=np.random.default_rng(0))
        return int((batch["label"].amax((1, 3, 4)) > 0.5).sum(1).max())

    assert (longest(1), longest(1.5)) == (8, 12)


def test_validation_covers_the_close_view_and_a_scan_without_a_mask_is_seen_in_its_middle(tmp_path):
    slices = looks(tmp_path)
    assert (slices.count(), slices.count(labelled=False)) == (2, 4)
    assert widths(slices.take(np.arange(2), CPU)).tolist() == pytest.approx([20, 20])
    middle = slices.take(np.array([2]), CPU, labelled=False)["image"][0, 0, 10]
    assert middle[0, 20] == 1 and middle[16:].max() == middle[:, :15].max() == 0


def test_a_2d_network_gets_several_slices_of_each_view_with_their_neighbours(tmp_path):
    batch = looks(tmp_path, depth=None, neighbours=1).take(np.zeros(6, int), CPU, rng=np.random.default_rng(0))
    assert batch["image"].shape == (24, 3, 32, 32) and len(batch["drawn"]) == 24
    torch.testing.assert_close(batch["image"][:, 1:2], batch["label"])
    assert not torch.equal(batch["image"][:, 0], batch["image"][:, 2])
