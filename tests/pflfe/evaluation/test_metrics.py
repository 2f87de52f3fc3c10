import numpy as np
import pytest
import torch
from monai.metrics import compute_surface_dice
from scipy import ndimage
from scipy.spatial.distance import cdist

from data_prep.sites.datalist import PreparedCase
from pflfe.evaluation.measures import measured
from pflfe.evaluation.metrics import across_sites, dice, surface_scores
from pflfe.evaluation.scoring import score_site
from tests.support import PROSTATE, save_volume, volume


def test_dice_by_hand():
    empty = np.zeros(4, bool)
    assert dice(np.array([1, 1, 1, 0], bool), np.array([0, 0, 1, 1], bool)) == 0.4
    assert (dice(empty, empty), dice(empty, ~empty)) == (1, 0)


def test_the_papers_three_figures_by_hand():
    figures = across_sites({"a": [0.9, 0.8, 0.7], "b": [0.4]})
    assert figures == pytest.approx({"dice_acli": 0.6, "dice_aimg": 0.7, "vdice_acli": 0.04})


@pytest.mark.parametrize("seed", range(5))
def test_the_surface_measures_are_those_of_all_pairs_of_surface_voxels(seed):
    masks = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(2, 24, 20, 9)), (0, 3, 3, 1)) > 0.05
    distances = cdist(*(np.argwhere(mask & ~ndimage.binary_erosion(mask)) * (0.5, 0.7, 3.0) for mask in masks))
    expected = max(np.percentile(distances.min(axis), 95) for axis in (0, 1))
    near = np.mean(np.concatenate([distances.min(axis) for axis in (0, 1)]) <= 1.9)
    assert surface_scores(*masks, (0.5, 0.7, 3.0), 1.9) == pytest.approx((expected, near), rel=1e-5)
    tensors = [torch.from_numpy(mask)[None, None] for mask in masks]
    assert near == pytest.approx(float(compute_surface_dice(*tensors, [1.9], True, spacing=(0.5, 0.7, 3.0))))


def test_errors_of_size_do_not_cancel_and_a_miss_without_a_distance_leaves_no_mean():
    def case(group, distance, *errors):
        scores = {"dice": 0.5, "surface_dice": 0.5, "hd95_mm": distance}
        return {
            "group": group,
            **scores,
            "classes": {str(each): scores | {"volume_error_percent": each} for each in errors},
        }

    figures = measured({"a": [case("x", 2, 10, -30), case("y", None, -40)], "b": [case("z", 6, 2)]})
    assert figures["absolute_volume_error_percent"] == {"mean": 16, "interval": None, "undefined_cases": 0}
    assert figures["hd95_mm"] == {"mean": None, "interval": None, "undefined_cases": 1}  # as release 0.5.0 stored it


def test_a_false_positive_on_an_empty_slice_counts(tmp_path):
    truth = np.zeros((14, 12, 6), np.uint8)
    truth[:5, :4, 1] = 1
    predicted = truth | np.roll(truth, 3, axis=2)
    files = save_volume(volume().voxels, tmp_path / "image.nii"), save_volume(truth, tmp_path / "label.nii")
    (case,) = score_site(lambda _: predicted, [PreparedCase("x", "x", 0, *files)], PROSTATE, "site")["cases"]
    expected = {"dice": 2 / 3, "dice_on_labelled_slices": 1, "hd95_mm": 9, "volume_error_ml": 20 * 0.8 * 0.6 * 3 / 1000}
    assert {key: case[key] for key in expected} == pytest.approx(expected)
