import itertools

import nibabel as nib
import numpy as np
import pytest
import torch
from monai.transforms import Compose

from data_prep.scan import Scan
from pflfe.evaluation.metrics import dice
from pflfe.looks import CropToRegion
from tests.support import FUNDUS, disc, oblique_affine, photograph, volume
from transforms import CentreCrop, KeepLargest, PadToSquare, Resize, Standardise, ToSlices
from transforms.grid import Window
from transforms.regions import to_labels
from transforms.samples import as_sample


def test_all_48_axis_orders_reach_the_network_alike_and_come_back():
    scan = volume()
    expected, step = ToSlices()(as_sample(scan))["image"], ToSlices()
    for order, signs in itertools.product(itertools.permutations(range(3)), itertools.product((1, -1), repeat=3)):
        turned = nib.Nifti1Image(scan.voxels, scan.affine).as_reoriented(np.array([order, signs]).T)
        sample = step(as_sample(Scan(np.asarray(turned.dataobj), turned.affine)))
        assert torch.equal(sample["image"], expected)
        np.testing.assert_allclose(sample["image"].affine, expected.affine, atol=1e-9)
        assert sample["image"].pixdim.tolist() == pytest.approx((3, 0.6, 0.8))
        assert np.array_equal(step.inverse(sample)["image"][0], turned.dataobj)


def test_slices_have_the_front_at_the_top_and_the_patients_right_on_the_left():
    voxels = np.zeros((4, 5, 3))
    voxels[-1, -1, 0] = 1  # right, anterior, inferior
    assert ToSlices()(as_sample(Scan(voxels, np.eye(4))))["image"][0].nonzero().tolist() == [[0, 0, 0]]


@pytest.mark.parametrize("seed", range(15))
def test_a_region_survives_the_way_there_and_back(seed):
    rng = np.random.default_rng(seed)
    shape, spacing = (*rng.integers(50, 130, 2), 3), (*rng.uniform(0.6, 1.2, 2), 4)
    region = np.zeros(shape, bool)
    top, left = np.array(shape[:2]) // 2 - rng.integers(5, 15, 2)
    region[top : top + 18, left : left + 12, 1] = True
    scan = Scan(rng.random(shape), oblique_affine(rng.uniform(-20, 20, 3), spacing))
    steps = Compose([ToSlices(), CentreCrop(70), Standardise(), PadToSquare(70), Resize(int(rng.integers(96, 200)))])
    sample = steps(as_sample(scan, region[None]))
    assert dice(steps.inverse(sample)["label"][0].numpy() > 0.5, region) > 0.98


def test_standardising_removes_the_scanners_units():
    first, second = (Standardise()(as_sample(Scan(volume().voxels * gain, np.eye(4))))["image"] for gain in (1, 37.0))
    torch.testing.assert_close(first, second, atol=1e-4, rtol=0)
    assert (first.mean().item(), first.std(correction=0).item()) == pytest.approx((0, 1), abs=1e-4)


def test_a_closer_look_holds_the_region_and_goes_back_in_place():
    region = disc(5, centre=(6, 48))
    sample = (crop := Window()).apply(as_sample(Scan(photograph()), region[None]), CropToRegion(2).around(region))
    assert sample["image"].shape == (3, 18, 18)
    assert np.array_equal(crop.inverse(sample)["label"][0], region)


def test_the_largest_part_is_kept_and_the_cup_stays_in_the_disc():
    scores = np.array([[[0.9, 0, 0.8, 0.8, 0]], [[0, 0, 0, 0.7, 0.7]]])
    assert to_labels(KeepLargest()(scores), FUNDUS).tolist() == [[0, 0, 1, 2, 0]]
