"""MONAI's own transforms, inferers and conventions, among ours."""

import numpy as np
import pytest
import torch
from monai import transforms as stock
from monai.inferers import SlidingWindowInferer
from scipy import ndimage
from torch import nn

from data_prep.errors import InputError
from data_prep.scan import Scan
from pflfe.clinic.segmenter import Segmenter
from pflfe.evaluation.metrics import dice
from pflfe.networks import NeighbourInferer
from pflfe.networks.outputs import class_logits
from tests.support import FUNDUS, POLYP, PROSTATE, oblique_affine, save_volume
from transforms import CentreCrop, KeepLargest, PadToSquare, RandomFlip, Resize, Threshold, ToSlices
from transforms.augmentation import Augmentation
from transforms.preprocessing import Preprocessing
from transforms.regions import with_background
from transforms.samples import as_sample

BOTH = ["image", "label"]
MOVES = {
    "Flipd": lambda: stock.Flipd(BOTH, spatial_axis=1),
    "Orientationd": lambda: stock.Orientationd(BOTH, axcodes="IRA", labels=None),
    "Spacingd": lambda: stock.Spacingd(BOTH, pixdim=(1.1, 0.7, 0.9), mode=("bilinear", "nearest")),
    "CropForegroundd": lambda: stock.CropForegroundd(BOTH, source_key="image"),
    "Rotate90d": lambda: stock.Rotate90d(BOTH, spatial_axes=(1, 2)),
    "Resized": lambda: stock.Resized(BOTH, (24, 50, 44), mode=("trilinear", "nearest")),
    "DivisiblePadd": lambda: stock.DivisiblePadd(BOTH, 16),
    "lazy Flipd": lambda: stock.Flipd(BOTH, spatial_axis=2, lazy=True),
}


class Bright(nn.Module):
    """Outlines what is brighter than `level` in one channel. With `background` it is a softmax network."""

    def __init__(self, level=0.6, channel=0, background=False):
        super().__init__()
        self.level, self.channel, self.background = nn.Parameter(torch.tensor(level)), channel, background

    def forward(self, images):
        logits = 10 * (images[:, self.channel, None] - self.level)
        return torch.cat([torch.full_like(logits, 3), logits + 3], 1) if self.background else logits


def lopsided_scan(seed=0):
    """An L in one corner of a dim body, with air around it."""
    rng = np.random.default_rng(seed)
    shape = np.zeros((48, 40, 12), bool)
    shape[8:26, 6:14, 2:7] = shape[8:14, 14:24, 2:7] = True
    voxels = np.zeros(shape.shape, np.float32)
    voxels[4:40, 3:36, 1:11] = 0.2
    voxels[shape] = 1
    return Scan(voxels, oblique_affine(rng.uniform(-20, 20, 3), (*rng.uniform(0.8, 1.2, 2), 2.5))), shape


def segment(steps, scan, network=None, inferer=None, post=None, task=PROSTATE, **keys):
    segmenter = Segmenter(task, stock.Compose(steps), inferer or NeighbourInferer(), post or Threshold(), **keys)
    return segmenter.segment(network or Bright(), scan)


@pytest.mark.parametrize("place", [0, 1, 3])
@pytest.mark.parametrize("name", MOVES)
def test_a_lopsided_shape_comes_back_in_place(name, place):
    scan, shape = lopsided_scan(place)
    steps = [ToSlices(), PadToSquare(60), Resize(96)]
    steps.insert(place, MOVES[name]())
    found = segment(steps, scan) > 0
    assert dice(found, shape) > 0.93
    assert ndimage.center_of_mass(found) == pytest.approx(ndimage.center_of_mass(shape), abs=0.3)
    Preprocessing(steps).check_round_trip(scan, with_label=True)


def test_it_comes_back_through_all_four_and_none_of_ours():
    scan, shape = lopsided_scan()
    steps = [MOVES[name]() for name in ("CropForegroundd", "Orientationd", "Spacingd", "Flipd")]
    assert dice(segment([stock.LoadImaged(BOTH), stock.EnsureChannelFirstd(BOTH), *steps], scan) > 0, shape) > 0.95


def test_a_picture_comes_back_through_two_dimensional_steps():
    shape = lopsided_scan()[1][..., 3]
    picture = Scan(np.stack([255 * shape.astype(np.uint8)] * 3, -1))
    steps = [stock.Flipd(BOTH, 0), stock.Resized(BOTH, (64, 96), mode="bilinear"), stock.ToTensord(BOTH)]
    assert dice(segment(steps, picture, task=POLYP) > 0, shape) > 0.98


def test_a_change_of_brightness_is_not_undone_on_probabilities():
    scan, shape = lopsided_scan()
    scan.voxels = scan.voxels * 1000 + 5000
    assert np.array_equal(segment([ToSlices(), stock.NormalizeIntensityd("image")], scan, Bright(2.0)) > 0, shape)


@pytest.mark.parametrize("seed", range(5))
def test_our_steps_keep_the_affine_true(seed):
    scan, shape = lopsided_scan(seed)
    moved = stock.Compose([ToSlices(), CentreCrop(70), PadToSquare(75), Resize(128)])(as_sample(scan, shape[None]))
    label = moved["label"]
    before, after = ([*ndimage.center_of_mass(np.asarray(each)), 1] for each in (shape, label[0]))
    np.testing.assert_allclose(label.affine.numpy() @ after, scan.affine @ before, atol=0.05)


def test_ours_work_in_a_pipeline_that_is_all_monais(tmp_path):
    scan, shape = lopsided_scan()
    steps = [stock.LoadImaged("image", ensure_channel_first=True), ToSlices(), PadToSquare(60), Resize(96)]
    sample = (pre := stock.Compose(steps))({"image": save_volume(scan.voxels, tmp_path / "a.nii", scan.affine)})
    sample["pred"] = sample["image"].clone()
    post = [stock.Invertd("pred", pre, "image", nearest_interp=False), Threshold(0.6), KeepLargest()]
    back = stock.Compose(post)(sample)["pred"]
    assert dice(back[0].numpy() > 0, shape) > 0.98
    np.testing.assert_allclose(back.affine, scan.affine, atol=1e-4)


@pytest.mark.parametrize(
    "step",
    [
        stock.Lambdad(BOTH, lambda image: image.flip(2)),
        lambda sample: {key: value.as_tensor().flip(3) for key, value in sample.items()},
        lambda sample: {key: value[..., ::2] for key, value in sample.items()},
        stock.GridDistortiond(BOTH, 2, [[1.1] * 3] * 3),
    ],
)
def test_what_cannot_be_undone_is_refused(step):
    with pytest.raises(InputError, match="cannot be undone"):
        segment([ToSlices(), step], lopsided_scan()[0])


def test_stock_augmentation_works_on_rows_and_columns_with_a_draw_for_each_image():
    images = torch.rand(12, 3, 6, 5)
    (augment := Augmentation([stock.RandFlipd(BOTH, 0.5, spatial_axis=0)])).set_random_state(0)
    batch = augment({"image": images, "label": images[:, 1:2]})
    flipped = [torch.equal(new, old.flip(1)) for new, old in zip(batch["image"], images, strict=True)]
    assert 2 < sum(flipped) < 10 and sum(map(torch.equal, batch["image"], images)) == 12 - sum(flipped)
    assert torch.equal(batch["label"], batch["image"][:, 1:2]) and type(batch["image"]) is torch.Tensor


@pytest.mark.parametrize(
    "step",
    [
        stock.RandAffined(BOTH, prob=1, rotate_range=0.5),
        stock.Rand2DElasticd(BOTH, (4, 4), (0.5, 1), prob=1),
        stock.OneOf([stock.RandRotate90d(BOTH, 1), RandomFlip("vertical", 1)]),
    ],
)
def test_it_moves_image_and_label_together_replays_and_needs_no_label(step):
    images, augment = torch.rand(4, 3, 16, 16), Augmentation([step])
    augment.set_random_state(1)
    batch = augment({"image": images, "label": images[:, :1]})
    augment.set_random_state(1)
    assert augment({"image": images}).keys() == {"image"} and not torch.equal(batch["image"], images)
    torch.testing.assert_close(batch["label"], batch["image"][:, :1])
    augment.set_random_state(1)
    assert torch.equal(augment({"image": images})["image"], batch["image"])


@pytest.mark.parametrize(("step", "words"), [(stock.RandFlipd("image"), "apart"), (stock.RandFlip(), "RandFlipd")])
def test_augmentation_that_would_leave_the_label_behind_is_refused(step, words):
    with pytest.raises(InputError, match=words):
        Augmentation([step])


@pytest.mark.parametrize(
    ("background", "post"),
    [
        (False, [stock.AsDiscreted("pred", threshold=0.5)]),
        (False, [stock.Activationsd("pred", sigmoid=True), stock.AsDiscrete(threshold=0.5)]),
        (True, [Threshold()]),
        (True, [stock.Activationsd("pred", softmax=True), stock.AsDiscreted("pred", argmax=True)]),
        (True, [stock.AsDiscreted("pred", argmax=True, to_onehot=2)]),
        (True, [stock.AsDiscreted("pred", argmax=True), stock.KeepLargestConnectedComponentd("pred")]),
    ],
)
def test_stock_postprocessing_and_softmax_networks_give_the_shape(background, post):
    scan, shape = lopsided_scan()
    steps = [MOVES["CropForegroundd"](), ToSlices()]
    assert np.array_equal(segment(steps, scan, Bright(background=background), post=post), shape)


@pytest.mark.parametrize(
    "post", [[stock.AsDiscreted("pred", argmax=True)], [KeepLargest()], [Threshold(), stock.Flipd("pred", 0)]]
)
def test_postprocessing_that_would_give_a_wrong_mask_is_refused(post):
    with pytest.raises(InputError, match="does not turn a sure prediction into its own mask"):
        segment([ToSlices()], lopsided_scan()[0], post=post)


def test_a_sliding_window_sees_each_slice_with_its_neighbours():
    (scan, shape), network, sizes = lopsided_scan(), Bright(channel=1), set()
    network.register_forward_pre_hook(lambda _, inputs: sizes.add(inputs[0].shape[1:]))
    window = SlidingWindowInferer((16, 16), sw_batch_size=8)
    assert np.array_equal(segment([ToSlices()], scan, network, window, neighbours=1, mirror="both"), shape)
    assert sizes == {(3, 16, 16)}


def test_a_softmax_over_nested_classes_by_hand():
    shares = torch.tensor([[0.1, 0.3, 0.6]])  # background, the disc's rim, the cup
    regions = class_logits(shares.log(), FUNDUS).sigmoid()
    torch.testing.assert_close(regions, torch.tensor([[0.9, 0.6]]))
    torch.testing.assert_close(with_background(regions, FUNDUS), shares)
