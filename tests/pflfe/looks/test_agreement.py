"""What inference shows the network is something that training could have drawn.

A scan's channels are its mask and each voxel's own place, so a view tells where it was cut, and at what scale. The
network outlines that mask, as a perfect one would.
"""

import numpy as np
import pytest
import torch
from monai.inferers import SlidingWindowInferer

from data_prep.errors import InputError
from data_prep.scan import Scan
from pflfe.clinic.segmenter import Segmenter
from pflfe.looks import CropToCandidates, CropToRegion, FindThenOutline, Patches, WholeImage, way_of_looking
from pflfe.networks import ViewInferer
from pflfe.site.slices import SliceFile, Slices
from tests.support import POLYP, PROSTATE
from transforms import RandomAffine, Resize, Threshold, ToSlices
from transforms.samples import as_sample

SIDE, SEEDS = 96, range(3)


def gap(reason):
    return pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True)


class Perfect(torch.nn.Module):
    def __init__(self, dims, channel=0):
        super().__init__()
        self.weight, self.channel, self.shown = torch.nn.Parameter(torch.zeros([1] * (2 + dims))), channel, []

    def forward(self, image):
        self.shown += list(image)
        return (image[:, self.channel, None] - 0.5) * 20


def case(seed, task, widths=(18, 30)):
    """A box anywhere near the middle. Places count from 1, so that padding is told from them."""
    rng, shape = np.random.default_rng(seed), (SIDE, SIDE, 12)
    (top, left), (height, width) = rng.integers(20, 40, 2), rng.integers(*widths, 2)
    mask = np.zeros(shape, bool)
    mask[top : top + height, left : left + width, 3:9] = True
    places = np.indices(shape) + 1.0
    if task is POLYP:
        return Scan(np.stack([255 * mask, *places[:2]], -1)[:, :, 5].astype(np.uint8), None), mask[..., 5]
    return Scan(mask.astype(np.float32), np.diag([-2, -2, 3, 1.0]), other_channels=list(places)), mask


def shown_and_drawn(folder, look, task, scan, mask, *, size=SIDE, patch=None, inferer=None, neighbours=0, draws=0):
    """Without `draws`, each item is taken once."""
    network = Perfect(3 if patch else 2, neighbours * (1 + len(scan.other_channels)))
    steps = [ToSlices(), Resize(size)], inferer or ViewInferer(patch), Threshold()
    segmenter = Segmenter(task, *steps, look, neighbours)
    assert (segmenter.segment(network, scan) > 0)[mask].mean() > 0.8
    files = SliceFile(folder / "images", np.float32), SliceFile(folder / "labels", np.uint8)
    examples = list(map(segmenter.preprocessing, look.examples(as_sample(scan, mask[None]), mask)))
    slices = Slices(*files, neighbours, look, patch, 2 / 3).fill([examples])
    index = np.resize(np.arange(slices.count()), draws or slices.count())
    return network.shown, slices.take(index, torch.device("cpu"), rng=np.random.default_rng(0))["image"]


def all_among(shown, drawn):
    return all((drawn - view).flatten(1).abs().amax(1).min() < 1e-4 for view in shown)


def framing(view):
    """The middle of a view and its side, in the scan's pixels, from a line through the places that it shows."""
    middle, steps = [], []
    for places in view[1:3].reshape(2, -1, *view.shape[-2:])[:, 0].numpy():
        inside = np.argwhere((places > 3) & (places < SIDE - 3))
        inside = inside[np.all((inside > inside.min(0) + 1) & (inside < inside.max(0) - 1), 1)]  # edges are blurred
        terms = np.c_[inside - (view.shape[-1] - 1) / 2, np.ones(len(inside))]
        *slope, centre = np.linalg.lstsq(terms, places[tuple(inside.T)], rcond=None)[0]
        middle, steps = [*middle, centre], [*steps, np.hypot(*slope)]
    return np.array([*middle, np.mean(steps) * view.shape[-1]])


def is_near_one(view, framings):
    """Within an eighth of its side in place, and a twentieth in scale."""
    own = framing(view)
    return bool((np.abs(framings - own) < own[2] * np.array([1 / 8, 1 / 8, 1 / 20])).all(1).any())


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("task", "neighbours"), [(POLYP, 0), (PROSTATE, 0), (PROSTATE, 1)])
def test_the_whole_image(task, neighbours, seed, tmp_path):
    shown, drawn = shown_and_drawn(tmp_path, WholeImage(), task, *case(seed, task), neighbours=neighbours)
    assert len(shown) == len(drawn) and all_among(shown, drawn)


@pytest.mark.parametrize(
    ("patch", "inferer"),
    [
        ([8, 30, 30], None),
        ([14, 30, 30], SlidingWindowInferer([14, 30, 30])),
        ([14, 30, 30], ViewInferer([14, 30, 30], repeat_ends=False)),
    ],
)
def test_patches(patch, inferer, tmp_path):
    keys = {"size": 32, "patch": patch, "inferer": inferer, "draws": 1000}
    shown, drawn = shown_and_drawn(tmp_path, Patches(), PROSTATE, *case(0, PROSTATE), **keys)
    assert len(shown) >= 4 and all_among(shown, drawn)


@pytest.mark.parametrize(("task", "neighbours"), [(POLYP, 0), (PROSTATE, 1)])
def test_patches_of_a_2d_network(task, neighbours, tmp_path):
    keys = {"size": 32, "inferer": ViewInferer([1, 31, 31]), "neighbours": neighbours, "draws": 1200}
    shown, drawn = shown_and_drawn(tmp_path, Patches([1, 31, 31]), task, *case(0, task), **keys)
    assert len(shown) >= 4 and all_among(shown, drawn)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("dims", [2, 3])
def test_find_then_outline(dims, seed, tmp_path):
    look, inferer = FindThenOutline(32, margin=1.6, field_mm=160), ViewInferer([8, 32, 32])
    keys = {"patch": [8, 32, 32] if dims == 3 else None, "inferer": inferer, "draws": 600}
    shown, drawn = shown_and_drawn(tmp_path, look, PROSTATE, *case(seed, PROSTATE), **keys)
    framings = np.array([framing(view) for view in drawn[:: len(drawn) // 600]])
    sides = [framing(view)[2] for view in shown]
    assert max(sides) == pytest.approx(80, rel=0.05) and min(sides) < 50  # both looks are among them
    assert {view.shape for view in shown} == {drawn.shape[1:]} and all(is_near_one(view, framings) for view in shown)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_crop_to_the_region(seed, tmp_path):
    shown, drawn = shown_and_drawn(tmp_path, CropToRegion(1.8), POLYP, *case(seed, POLYP))
    assert len(shown) == len(drawn) == 2 and all_among(shown, drawn) and not all_among(shown, drawn[:1])


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    "widths", [(29, 34), pytest.param((8, 14), marks=gap("a small region's crop is closer than the zoom reaches"))]
)
def test_crops_to_candidates_rely_on_the_augmentation(widths, seed, tmp_path):
    """The margin and the zoom are the polyp bundle's."""
    shown, drawn = shown_and_drawn(tmp_path, CropToCandidates(2.5), POLYP, *case(seed, POLYP, widths), draws=300)
    moved = RandomAffine(zoom=1.4, shift=0.1).set_random_state(seed)({"image": drawn})["image"]
    framings = np.array([framing(255 * view) for view in moved])
    whole, crop = shown
    assert all_among([whole], drawn) and is_near_one(255 * crop, framings)


@pytest.mark.parametrize(
    ("look", "task", "dims"),
    [(WholeImage(), PROSTATE, 3), (CropToRegion(), PROSTATE, 2), (Threshold(), POLYP, 2)],
)
def test_a_way_that_does_not_fit_is_refused_and_null_gives_one_that_does(look, task, dims):
    with pytest.raises(InputError, match=f"{type(look).__name__} in 'closer_look'.*null"):
        steps = [ToSlices()], ViewInferer(None), Threshold()
        Segmenter(task, *steps, look).segment(Perfect(dims), case(0, task)[0])
    assert way_of_looking(None, task, dims) == {2: WholeImage(), 3: Patches()}[dims]
