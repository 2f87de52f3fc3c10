"""Finding a structure and outlining it. At first a stand-in takes the scan's own values for probabilities."""

import dataclasses

import nibabel as nib
import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from monai.inferers import SimpleInferer
from scipy import ndimage

import pflfe as api
from data_prep.phantoms import SCANNERS, make_phantom
from data_prep.scan import Scan
from data_prep.task import TargetClass, Task
from pflfe.clinic.held_out import confidence
from pflfe.clinic.segmenter import Segmenter
from pflfe.evaluation.metrics import dice
from pflfe.looks import CropToCandidates, FindThenOutline
from pflfe.looks.search import Search
from pflfe.looks.viewer import Seen, Viewer
from pflfe.networks import NeighbourInferer, ViewInferer
from pflfe.site.slices import SliceFile, Slices
from tests.support import POLYP, PROSTATE, TINY, oblique_affine
from transforms import KeepLargest, Resize, Threshold, ToSlices
from transforms.samples import placed

SHAPE = (150, 150, 24)
SMALL, LARGE = np.s_[8:28, 120:142, 2:8], np.s_[70:110, 40:80, 6:16]


class Echo(torch.nn.Conv3d):
    """With two classes, values under 0 are the second one's."""

    def __init__(self, classes):
        super().__init__(1, classes, 1)

    def forward(self, image):
        return torch.cat([image, -image], 1)[:, : self.out_channels].logit(1e-6)


def scan_of(*boxes):
    voxels = np.zeros(SHAPE, np.float32)
    for box, value in boxes:
        voxels[box] = value
    return Scan(voxels, oblique_affine(spacing=(2, 2, 3)))


def predicted(scan, task=PROSTATE, single=True, candidates=3):
    look = FindThenOutline(48, 1.6, candidates=candidates)
    steps = [Threshold(), *[KeepLargest()] * single]
    return Segmenter(task, [ToSlices(), Resize(150)], SimpleInferer(), steps, look).predict(
        Echo(len(task.classes)), scan
    )


def searched(look, grid, task, infer, single):
    viewer = Viewer({}, task, None, lambda view, mirror: infer(view), torch.clone, None, confidence, single)
    return Search(look, grid, viewer)()


def fits(labels, box):
    return dice(labels > 0, scan_of((box, 1)).voxels > 0) > 0.97


def test_the_surest_candidate_wins_and_not_the_largest():
    scan = scan_of((SMALL, 0.99), (LARGE, 0.7))
    prediction = predicted(scan)
    assert fits(prediction.labels, SMALL) and prediction.confidences(PROSTATE)["prostate"] > 0.9
    assert prediction.field_of_view()[SMALL].all() and not prediction.field_of_view()[LARGE].any()
    assert fits(predicted(scan, candidates=1).labels, LARGE)


def test_of_two_places_that_look_alike_closely_the_first_look_chooses():
    grid = MetaTensor(torch.zeros(1, 8, 200, 200))
    gland, balloon = np.s_[0, 2:6, 20:50, 20:50], np.s_[0, 2:6, 130:170, 130:170]
    grid[gland], grid[balloon] = 0.9, 0.94

    def infer(view):
        """Only the first look, whose view is wider, doubts the balloon."""
        return view if view.shape[-1] == 80 else torch.where(view > 0.92, 0.35, view)

    found = searched(FindThenOutline(80, 1.6), grid, PROSTATE, infer, single=True)
    assert found.squares[0].centre == pytest.approx([35, 35], abs=1)
    assert found.passed_over[balloon].mean() > 0.9  # and so the result is flagged


@pytest.mark.parametrize("bfloat16", [False, True])
def test_only_the_close_looks_are_mirrored_and_all_are_in_the_inferers_precision(bfloat16, monkeypatch):
    monkeypatch.setattr("pflfe.devices.has_bfloat16", lambda _: True)
    network, calls = Echo(1), []
    network.register_forward_pre_hook(lambda _, given: calls.append((len(given[0]), torch.is_autocast_enabled("cpu"))))
    parts = [ToSlices(), Resize(150)], ViewInferer(None, bfloat16=bfloat16), [Threshold()], FindThenOutline(48, 1.6)
    labels = Segmenter(PROSTATE, *parts, mirror="horizontal").segment(network, scan_of((SMALL, 0.99)))
    assert fits(labels, SMALL) and calls[0] == (1, bfloat16) and set(calls[1:]) == {(2, bfloat16)}


def test_something_larger_in_other_slices_of_the_window_is_passed_over():
    above = np.s_[4:32, 116:146, 12:22]
    prediction = predicted(scan_of((SMALL, 0.99), (above, 0.55)))
    assert fits(prediction.labels, SMALL) and prediction.probabilities[0][above].max() > 0.5


def test_what_only_a_close_look_tells_apart_is_a_candidate_too():
    above, bridge = np.s_[4:32, 116:146, 12:20], np.s_[12:24, 126:136, 8:12]
    assert fits(predicted(scan_of((SMALL, 0.99), (above, 0.6), (bridge, 0.4))).labels, SMALL)


def test_a_second_place_that_is_as_sure_lowers_the_confidence():
    prediction = predicted(scan_of((SMALL, 0.99), (np.s_[100:120, 20:42, 2:8], 0.99)))
    assert ndimage.label(prediction.labels)[1] == 1
    assert prediction.confidences(PROSTATE)["prostate"] == pytest.approx(2 / 3, abs=0.05)


@pytest.mark.parametrize("candidates", [1, 3])
def test_where_postprocessing_keeps_every_part_so_does_the_search(candidates):
    scan = scan_of((SMALL, 0.99), (LARGE, 0.9))
    assert dice(predicted(scan, single=False, candidates=candidates).labels > 0, scan.voxels > 0) > 0.95


def test_classes_side_by_side_are_each_found():
    task = Task("two", "volume", [TargetClass("a"), TargetClass("b")])
    labels = predicted(scan_of((SMALL, 0.99), (LARGE, -0.9)), task).labels
    assert fits(labels == 1, SMALL) and fits(labels == 2, LARGE)


@pytest.mark.parametrize("single", [True, False])
@pytest.mark.parametrize("seed", range(4))
def test_the_search_frames_classes_that_touch_as_training_does(seed, single, tmp_path):
    rng, task = np.random.default_rng(seed), Task("three", "volume", [TargetClass(name) for name in "abc"])
    grid, left, top = torch.zeros(3, 8, 160, 160), rng.integers(10, 50), rng.integers(30, 90)
    for channel, (width, height) in zip(grid, rng.integers(10, 32, (3, 2)), strict=True):
        channel[2:6, top : top + height, left : left + width] = 0.95
        left += width
    look, scan = FindThenOutline(160, 1.6), placed(grid, np.diag([3, 1, 1, 1.0]))
    files = SliceFile(tmp_path / "images", np.float16), SliceFile(tmp_path / "labels", np.uint8)
    training = Slices(*files, 0, look, [8, 160, 160], 1).fill([[{"image": scan, "label": scan}]])
    close_view = training.take(np.zeros(1, int), torch.device("cpu"))["image"][0]
    found = searched(look, scan, task, torch.clone, single)
    assert found.squares and dice(found.probabilities > 0.5, grid.numpy() > 0.5) > 0.98
    for square in found.squares:
        torch.testing.assert_close(square.view(grid, look.size), close_view, atol=1e-3, rtol=0)


@pytest.mark.parametrize("value", [0.1, 0.4], ids=["no candidate", "one that the close look rejects"])
def test_nothing_is_outlined_where_nothing_is_likely(value):
    prediction = predicted(scan_of((LARGE, value)))
    assert not prediction.labels.any() and prediction.image.shape == (1, 24, 48, 48)


@pytest.fixture(scope="module")
def model(data, tmp_path_factory):
    """The prostate's recipe, on phantoms."""
    keys = {"image_size": 128, "widths": [8, 16, 16], "rounds": 10, "steps_per_round": 15, "batch_size": 3}
    run = tmp_path_factory.mktemp("two-looks")
    api.train("prostate", data, run, sites=["synthetic-b"], **TINY | keys | {"learning_rate": 0.02})
    return api.load(run / "sites/synthetic-b")


def test_a_phantom_in_the_corner_of_a_wide_oblique_scan_is_found_beside_a_decoy(model):
    scan, truth = make_phantom(
        dataclasses.replace(SCANNERS["synthetic-b"], size=(72, 72, 16)), np.random.default_rng(5)
    )
    centred = dice(model.segment(nib.Nifti1Image(scan.voxels, scan.affine)).labels > 0, truth > 0)
    margins = [(0, 128), (128, 0), (0, 0)]
    voxels, truth = np.pad(scan.voxels, margins), np.pad(truth, margins)
    rng, rim = np.random.default_rng(0), np.median(scan.voxels[:8])
    voxels = np.where(voxels, voxels, rng.normal(rim, rim / 8, voxels.shape).clip(1))
    decoy = np.hypot(*(np.indices(voxels.shape[:2]) - np.array([100, 100])[:, None, None])) < 20
    voxels[decoy] = voxels[truth > 0].mean()  # wider than the gland, as grey, and in the middle
    # Stored in another order of axes, and with one reversed.
    turned, expected = (each.transpose(2, 0, 1)[:, ::-1].astype(np.float32) for each in (voxels, truth))
    affine = (oblique_affine((12, -8, 10), SCANNERS["synthetic-b"].spacing) * (-1, 1, 1, 1))[:, [2, 0, 1, 3]]
    found = dice(model.segment(nib.Nifti1Image(turned, affine)).labels > 0, expected > 0)
    assert centred > 0.8 and found > centred - 0.05


def test_its_checks_know_a_usual_scan_from_a_mirrored_one(model):
    scan, _ = make_phantom(SCANNERS["synthetic-b"], np.random.default_rng(5))
    usual, mirrored = (
        model.segment(nib.Nifti1Image(voxels, scan.affine)).flags for voxels in (scan.voxels, scan.voxels[..., ::-1])
    )
    assert not [flag for flag in usual if "unsure" not in flag] and "mirrored head to foot" in " ".join(mirrored)


def confirmed(look, first, closely, at=()):
    seen = look.confirmed(Seen(first, None, None), closely, at)
    return seen.probabilities, seen.passed_over, seen.unconfirmed


def test_a_pictures_looks_are_averaged_and_a_part_that_is_lost_is_flagged_unless_it_is_pointed_to():
    first = np.zeros((1, 40, 40), np.float32)
    first[0, 2:10, 2:10], first[0, 25:35, 25:35] = 0.9, 0.8

    def closely(part):
        own = np.zeros((40, 40), np.float32)
        own[np.s_[2:10, 2:10] if part[5, 5] else np.s_[25:35, 25:35]] = 1
        return Seen(own[None] * (1.0 if part[5, 5] else 0.1 if part.sum() == 100 else 0.7), None, lambda: own)

    look = CropToCandidates(candidates=2)
    probabilities, _, unconfirmed = confirmed(look, first, closely)
    assert probabilities[0, [5, 30], [5, 30]] == pytest.approx([0.95, 0.45]) and unconfirmed
    probabilities, _, unconfirmed = confirmed(look, first, closely, at=[(30, 30)])
    assert probabilities[0, 30, 30] == pytest.approx(0.7) and not unconfirmed


@pytest.mark.parametrize(
    ("chance", "at", "passed_over", "flagged"),
    [(0.8, [], 0, False), (0.7, [], 64, True), (0.7, [(5, 5)], 0, False), (0.1, [], 0, True), (0.005, [], 0, False)],
)
def test_a_region_under_the_peak_is_flagged_and_not_outlined_unless_it_is_pointed_to(chance, at, passed_over, flagged):
    first = np.zeros((1, 40, 40), np.float32)
    first[0, 2:10, 2:10] = chance
    _, passed, unconfirmed = confirmed(CropToCandidates(candidates=2, peak=0.75), first, lambda part: None, at)
    assert (passed.sum(), unconfirmed) == (passed_over, flagged)


class Lopsided(torch.nn.Conv2d):
    """Sees the red channel, at half its value in the right half of its view."""

    def __init__(self):
        super().__init__(3, 1, 1)

    def forward(self, image):
        return (image[:, :1] * torch.where(torch.arange(image.shape[-1]) < image.shape[-1] / 2, 1, 0.5)).logit(1e-6)


@pytest.mark.parametrize("half_width", [6, 24], ids=["in a crop", "too large for one"])
@pytest.mark.parametrize(("mirrored", "left_and_right"), [(False, [1, 0.5]), (True, [0.75, 0.75])])
def test_a_second_look_in_the_mirror_evens_out_a_networks_leaning(half_width, mirrored, left_and_right):
    pixels = np.zeros((3, 64, 64), np.uint8)
    pixels[:, 26:38, 32 - half_width : 32 + half_width] = 255
    look = CropToCandidates(2.5, candidates=2, mirrored=mirrored)
    segmenter = Segmenter(POLYP, [ToSlices(), Resize(64)], NeighbourInferer(), [Threshold()], look)
    chances = segmenter.predict(Lopsided(), Scan(np.moveaxis(pixels, 0, -1), None)).probabilities[0]
    assert chances[32, [29, 35]] == pytest.approx(left_and_right, abs=0.01)


@pytest.mark.parametrize(("asked", "able"), [(True, True), (True, False), (False, True)])
def test_bfloat16_is_used_where_asked_and_able_and_changes_only_the_rounding(monkeypatch, asked, able):
    monkeypatch.setattr("pflfe.devices.has_bfloat16", lambda _: able)
    torch.manual_seed(0)
    network, image = torch.nn.Conv2d(3, 1, 3, padding=1), torch.rand(3, 1, 16, 16)
    chances = NeighbourInferer(bfloat16=asked)(image, network)
    error = (chances - network(image[:, 0]).sigmoid()).abs().max()
    assert chances.dtype == torch.float32 and (1e-5 < error < 1e-2 if asked and able else error < 1e-6)
