"""The windows, the shading and the decoys that the two looks rest on."""

import numpy as np
import pytest
import torch

from pflfe.looks import FindThenOutline
from transforms import DivideShading, RandomBalloon, RandomBladder, RandomReflection
from transforms.closer_look import Square
from transforms.samples import placed


@pytest.mark.parametrize("seed", range(8))
def test_a_square_anywhere_cuts_what_numpy_does_and_puts_it_back(seed):
    rng = np.random.default_rng(seed)
    values, side = rng.random((2, 3, 20, 26), np.float32), int(rng.integers(2, 40))
    square = Square.centred(rng.uniform(0, (20, 26)), side)
    window = np.s_[..., 40 + square.top : 40 + square.top + side, 40 + square.left : 40 + square.left + side]
    padded = np.pad(values, [(0, 0), (0, 0), (40, 40), (40, 40)])
    view = square.view(torch.from_numpy(values), side)
    np.testing.assert_array_equal(view, padded[window])
    kept = np.zeros_like(padded)
    kept[window] = padded[window]
    np.testing.assert_array_equal(square.put_back(view, values.shape), kept[..., 40:-40, 40:-40])


def test_a_window_is_sized_to_the_structure_and_never_narrower_than_a_third_of_the_field():
    look = FindThenOutline(32, 1.6, field_mm=150)
    assert look.around(np.s_[10:60, 30:50], pixel_mm=1) == Square(-5, 0, 80)
    assert look.around(np.s_[49:51, 49:51], pixel_mm=0.5) == Square(0, 0, 100)


def divided(values):
    return DivideShading()({"image": placed(torch.tensor(values).float()[None], np.diag([3, 2, 2, 1.0]))})["image"][0]


def test_shading_and_gain_are_divided_out_and_the_detail_stays():
    stripes = np.tile(np.where(np.arange(120) % 4 < 2, 100.0, 160.0), (2, 120, 1))
    coil = np.exp(np.linspace(-1, 1, 120))[:, None]
    plain, shaded = (divided(each)[:, 30:90, 30:90] for each in (stripes, 40 * stripes * coil))
    # The floor under the divisor leaves the dark end a little darker.
    assert (plain - shaded).abs().max() < 0.3 and float(plain.std()) == pytest.approx(30 / 143 / 0.45, rel=0.05)


def test_a_border_of_zeros_stays_zero_and_changes_no_grey():
    scan = np.random.default_rng(0).uniform(50, 200, (2, 60, 60))
    wide = divided(np.pad(scan, [(0, 0), (70, 10), (5, 75)])).numpy()
    np.testing.assert_allclose(wide[:, 70:130, 5:65], divided(scan), atol=0.03)
    assert np.count_nonzero(wide) == scan.size


def test_a_scan_that_was_standardised_already_gives_the_same_greys():
    scan = np.random.default_rng(0).uniform(0, 200, (2, 60, 60))
    np.testing.assert_allclose(divided((scan - 100) / 50), divided(scan), atol=0.02)


def changed_by(step):
    label = torch.zeros(20, 2, 16, 32, 32)
    label[:, 0, 2:8, 10:22, 10:22] = 1
    image = torch.linspace(-1, 1, 32).expand(20, 1, 16, 32, 32)
    result = step.set_random_state(0)({"image": image, "label": label})
    assert torch.equal(result["label"], label)
    return (result["image"] - image).abs()[:, 0] > 1e-6, label[:, 0] > 0


def test_a_balloon_runs_through_all_slices_and_spares_the_label():
    changed, label = changed_by(RandomBalloon(prob=1))
    assert changed.any() and not changed[label].any() and torch.equal(changed[:, 0], changed[:, -1])


def test_a_bladder_rests_on_the_label_and_spares_it():
    changed, label = changed_by(RandomBladder(prob=1))
    assert changed[:, 9, 14, 16].all() and not changed[label].any() and not changed[:, :2].any()


def test_a_reflection_keeps_the_half_without_the_lesion():
    label = torch.zeros(3, 1, 8, 8)
    label[..., 1:3, 1:7] = 1
    image = torch.arange(64.0).view(8, 8).expand(3, 3, 8, 8)
    changed = RandomReflection(prob=1)({"image": image.clone(), "label": label})
    assert not changed["label"].any()
    assert torch.equal(changed["image"], torch.cat([image[..., 4:, :].flip(2), image[..., 4:, :]], 2))
