"""Many classes are taken one at a time. Each result is compared with that of all classes at once."""

import gc
import json
import tracemalloc
import weakref
from dataclasses import replace

import highdicom as hd
import numpy as np
import pytest
import torch
from monai import transforms as stock
from torch import nn

from benchmarks.many_classes import cost, write_task
from data_prep import class_maps
from data_prep.class_maps import ClassMaps, any_above, box_of
from data_prep.phantoms import write_dicom_series
from data_prep.readers.scans import read_scan
from data_prep.scan import Scan
from data_prep.sites.datalist import PreparedCase
from data_prep.task import ReadOptions, TargetClass, Task
from data_prep.writers import write_image
from pflfe.clinic.measures import Regions
from pflfe.clinic.result_folder import write_result
from pflfe.clinic.segmenter import Segmenter
from pflfe.looks import CropToCandidates, CropToRegion, FindThenOutline
from pflfe.memory import scan_gigabytes
from pflfe.networks import blocks_of_a_view
from pflfe.networks.inferer import ViewInferer
from pflfe.runs.assembly import views_of
from pflfe.site.packed import PackedFile
from pflfe.site.slices import SliceFile
from tests.results import CARD, result_of
from tests.support import oblique_affine
from transforms import (
    CropToBody,
    KeepLargest,
    PadToSquare,
    Rescale,
    Resize,
    ScaleChannels,
    SpaceSlices,
    Standardise,
    Threshold,
    ToSlices,
)

TASK = Task("many", "volume", [TargetClass(f"c{n}", {1: "c0", 2: "c1"}.get(n)) for n in range(12)])
OURS = [ToSlices(), PadToSquare(), Resize(48), SpaceSlices(2.0)]
BOTH = ["image", "label"]


@pytest.fixture
def one_at_a_time(monkeypatch):
    """Calling it makes any scan count as large."""
    return lambda: monkeypatch.setattr(class_maps, "_FEW_VALUES", 0)


def organs():
    """A box for each class, whose voxels hold its label. The first three lie one within another."""
    labels = np.zeros((50, 40, 14), np.uint8)
    labels[2:20, 2:18, 1:13], labels[5:17, 5:15, 3:11], labels[8:14, 8:12, 5:9] = 1, 2, 3
    for place in range(9):
        row, column = 22 + 9 * (place // 3), 3 + 12 * (place % 3)
        labels[row : row + 7, column : column + 9, 2:12] = place + 4
    return Scan(labels.astype(np.float32), oblique_affine()), labels


class Reader(nn.Module):
    """Outlines each class where a voxel's value is its label, or that of a class inside it."""

    def __init__(self, dims=3):
        super().__init__()
        self.layer, self.dims, self.seen = (nn.Conv3d if dims == 3 else nn.Conv2d)(1, 1, 1), dims, 0

    def forward(self, image):
        self.seen += len(image)
        values = image[:, image.shape[1] // 2]
        holds = [(n + 1, 3 if n < 3 else n + 1) for n in range(12)]
        return torch.stack([16 * torch.minimum(values - low + 0.5, high + 0.5 - values) for low, high in holds], 1)


def test_regions_are_made_when_asked_for_and_work_as_an_array(one_at_a_time):
    labels = organs()[1]
    whole = TASK.regions(labels)
    one_at_a_time()
    lazy = TASK.regions(labels)
    assert isinstance(lazy, ClassMaps) and lazy.shape == whole.shape and np.array_equal(list(lazy), whole)
    assert [int(own.sum()) for own in lazy][:3] == [18 * 16 * 12, 12 * 10 * 8, 6 * 4 * 4]
    for use in (lambda x: x[-1], lambda x: x[1:], lambda x: (x > 0.5).any(0), lambda x: x.max(0), lambda x: ~x):
        assert np.array_equal(use(lazy), use(whole))
    assert lazy.sum() == whole.sum()


def test_the_box_of_a_mask():
    mask = np.zeros((5, 6, 7), bool, "F")
    assert not mask[box_of(mask)].size
    mask[1, 4, 2] = mask[3, 4, 6] = True
    assert box_of(mask) == (slice(1, 4), slice(4, 5), slice(2, 7))


@pytest.mark.parametrize(
    ("steps", "stays_lazy"),
    [
        ([*OURS, Standardise()], True),
        ([ToSlices(), CropToBody(), Rescale(48, 50), SpaceSlices(2.0), ScaleChannels()], True),
        ([stock.CropForegroundd(BOTH, "image"), stock.Spacingd(BOTH, [1.0] * 3), ToSlices()], True),
        ([ToSlices(), stock.Lambdad("label", lambda label: label.roll(1, 0))], False),
    ],
    ids=["ours", "planned", "MONAI's", "one that mixes the classes"],
)
def test_labels_are_preprocessed_alike(one_at_a_time, tmp_path, steps, stays_lazy):
    scan, labels = organs()
    arrays = {"image": scan.voxels, "label": labels, "ignored": np.roll(labels == 5, 3).astype(np.uint8)}
    files = {name: write_image(values, scan.affine, tmp_path, name) for name, values in arrays.items()}
    case, segmenter = PreparedCase("a", "a", 0, **files), Segmenter(TASK, steps, ViewInferer(None), Threshold())
    (whole,) = views_of(segmenter, case)
    one_at_a_time()
    (lazy,) = views_of(segmenter, case)
    assert isinstance(lazy["label"], ClassMaps) == stays_lazy and whole["label"].min() < -0.5
    assert all(np.array_equal(np.asarray(lazy[key]), whole[key].numpy()) for key in BOTH)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
def test_the_packed_cache_reads_as_the_plain_one_in_a_fraction_of_its_room(tmp_path, dtype):
    label = torch.from_numpy(TASK.regions(organs()[1])).permute(0, 3, 1, 2) * 255.0
    label[4, 3, 30:, 20:] = 77 if dtype is np.uint8 else -255
    plain, packed = SliceFile(tmp_path / "plain", dtype), PackedFile(tmp_path / "packed", dtype)
    for file in (plain, packed):
        file.append(label)
        file.append(label[:, :5, 7:, :31])
    assert packed.shapes == plain.shapes and packed.path.stat().st_size < plain.path.stat().st_size / 50
    for index in (np.array([0, 3, 3, 13]), np.array([[14, 15], [18, 17]])):
        assert torch.equal(packed[index], plain[index])
        for window in ((slice(6, 25), slice(10, 99)), (slice(0, 1), slice(0, 1))):
            assert torch.equal(packed.window(index, *window), plain.window(index, *window))


@pytest.mark.parametrize(
    "post",
    [[Threshold([0.5] * 11 + [0.9]), KeepLargest(classes=[1, 5])], [stock.AsDiscreted("pred", threshold=0.5)]],
    ids=["ours", "MONAI's"],
)
def test_a_scan_is_segmented_alike(one_at_a_time, post):
    scan = organs()[0]
    segmenter = Segmenter(TASK, OURS, ViewInferer([8, 32, 32]), post, mirror="horizontal").without(["c0", "c7"])
    segmenter.drops_padding = True
    whole = segmenter.predict(Reader(), scan)
    one_at_a_time()
    lazy = segmenter.predict(Reader(), scan)
    assert isinstance(lazy.probabilities, ClassMaps) and len(np.unique(whole.labels)) > 9
    assert np.array_equal(lazy.labels, whole.labels) and np.array_equal(lazy.probabilities, whole.probabilities)
    assert lazy.confidences(TASK) == pytest.approx(whole.confidences(TASK))


@pytest.mark.parametrize("level", [0.5, 0.01, 0.9])
def test_a_large_scan_is_measured_alike(one_at_a_time, level):
    scan, segmenter = organs()[0], Segmenter(TASK, OURS, ViewInferer(None), [Threshold(level), KeepLargest()])
    whole = segmenter.predict(Reader(), scan)
    one_at_a_time()
    lazy = segmenter.predict(Reader(), scan)
    pairs = zip(whole.probabilities.astype(float), TASK.regions(whole.labels), strict=True)
    expected = [2 * own[mask].sum() / (own.sum() + mask.sum()) if mask.any() else None for own, mask in pairs]
    assert np.array_equal(lazy.labels, whole.labels)
    assert list(replace(lazy, on_grid=None).confidences(TASK).values()) == pytest.approx(expected)
    assert lazy.confidences(TASK) == pytest.approx(whole.confidences(TASK))
    assert np.array_equal(any_above(lazy.probabilities, 0.5), (whole.probabilities > 0.5).any(0))


def test_each_small_class_is_brought_back_to_the_scans_grid_once(one_at_a_time, monkeypatch):
    scan, segmenter = organs()[0], Segmenter(TASK, OURS, ViewInferer(None), [Threshold(), KeepLargest()])
    scan.voxels[scan.voxels > 3] = 0
    inverse, calls = segmenter.preprocessing.inverse, []
    monkeypatch.setattr(segmenter.preprocessing, "inverse", lambda *given: calls.append(1) or inverse(*given))
    one_at_a_time()
    prediction = segmenter.predict(Reader(), scan)
    for_the_labels = len(calls)
    assert prediction.confidences(TASK)["c0"] > 0.8 and any_above(prediction.probabilities, 0.5).any()
    assert len(calls) == for_the_labels <= len(TASK.classes)


@pytest.mark.parametrize("look", [FindThenOutline(32, field_mm=40), CropToRegion(1.1, True), CropToCandidates()])
def test_two_looks_segment_alike(one_at_a_time, look):
    (scan, labels), task, steps = organs(), TASK, OURS
    if not isinstance(look, FindThenOutline):
        scan, task, steps = Scan(labels[..., [6] * 3] * 255.0), replace(TASK, kind="picture"), [Resize(64)]
    segmenter = Segmenter(task, steps, ViewInferer(None), [Threshold(), KeepLargest()], look)
    whole = segmenter.predict(Reader(2), scan)
    one_at_a_time()
    assert np.array_equal(segmenter.predict(Reader(2), scan).labels, whole.labels) and whole.labels.max() > 3


def test_a_prediction_is_freed_without_waiting_for_the_garbage_collector(one_at_a_time):
    one_at_a_time()
    gc.disable()
    try:
        image = weakref.ref(Segmenter(TASK, OURS, ViewInferer(None), Threshold()).predict(Reader(), organs()[0]).image)
        assert image() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(("dims", "patch"), [(3, [8, 16, 16]), (3, [16, 16, 48]), (2, None), (2, [16, 24])])
def test_a_view_in_blocks_gives_the_masks_from_the_same_windows(monkeypatch, dims, patch):
    scan, labels = organs()
    segmenter = Segmenter(TASK, [ToSlices()], ViewInferer(patch), Threshold(), neighbours=int(dims == 2))
    whole = segmenter.predict(at_once := Reader(dims), scan)
    monkeypatch.setattr(blocks_of_a_view, "_WHOLE", 0)
    monkeypatch.setattr(blocks_of_a_view, "_BLOCK", 12 * 12_000)
    blocks = segmenter.predict(in_blocks := Reader(dims), scan)
    assert isinstance(blocks.probabilities, ClassMaps) and np.array_equal(blocks.labels, labels)
    assert np.abs(blocks.probabilities - whole.probabilities).max() <= 0.5 / 255
    assert dims == 2 or in_blocks.seen == at_once.seen


def test_the_likeliest_classes_of_a_voxel_are_kept():
    chances = torch.rand(12, 3, 4, 5, generator=torch.Generator().manual_seed(0))
    flat = replace(TASK, classes=[TargetClass(name) for name in TASK.class_names])
    kept = np.asarray(blocks_of_a_view.in_blocks(lambda _: chances, chances[:1], [(9, 9)] * 3, flat, 1))
    assert ((kept > 0).sum(0) == 4).all() and np.abs(kept - chances.numpy())[kept > 0].max() <= 0.5 / 255
    assert np.abs(np.sort(kept, 0)[-4:] - np.sort(chances.numpy(), 0)[-4:]).max() <= 0.5 / 255


def test_post_processing_takes_no_more_memory_for_more_classes(one_at_a_time):
    def peak(count):
        task = replace(TASK, classes=[TargetClass(f"c{n}") for n in range(count)])
        labels = (np.indices((80, 80, 40))[0] // 2 % count + 1).astype(np.uint8)
        post = Segmenter(task, OURS, ViewInferer(None), [Threshold(), KeepLargest()]).postprocessing
        tracemalloc.start()
        post(class_maps.each_map(np.float32, task.regions(labels)), None, background=False)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    one_at_a_time()
    assert peak(40) < 1.5 * peak(5)


@pytest.mark.parametrize("empty", [[5, 7], range(13)])
def test_the_dicom_seg_holds_the_same_masks_without_its_empty_frames(one_at_a_time, tmp_path, empty):
    (scan, labels), task = organs(), replace(TASK, classes=[TargetClass(name) for name in TASK.class_names])
    write_dicom_series(Scan(labels.astype(np.uint16), scan.affine), tmp_path / "series", "someone")
    scan = read_scan(tmp_path / "series", task, ReadOptions())
    labels = np.where(np.isin(scan.voxels, empty), 0, scan.voxels).astype(np.uint8)
    result = replace(result_of(scan, labels, task, Regions()), card=CARD | {"missing_classes": ["c4"]})
    write_result(result, tmp_path / "whole")
    one_at_a_time()
    write_result(result, tmp_path / "lazy")
    whole, lazy = (hd.seg.segread(tmp_path / name / "seg.dcm") for name in ("whole", "lazy"))
    images = [frame.dataset.SOPInstanceUID for frame in scan.frames]
    masks = [each.get_pixels_by_source_instance(images, assert_missing_frames_are_empty=True) for each in (whole, lazy)]
    assert np.array_equal(*masks) and masks[1].sum() == np.count_nonzero(labels)
    assert whole.NumberOfFrames == 11 * 14 and len(lazy.SegmentSequence) == 11
    assert lazy.pixel_array.any((1, 2)).all() == labels.any()


def test_a_whole_run_gives_the_same_weights_scores_and_result(pflfe, one_at_a_time, tmp_path):
    post = {"_target_": "transforms.Threshold", "level": 0.05}  # an untrained network passes this
    scan = write_task(tmp_path, (48, 48, 18), 6, patch_size=[8, 32, 32], postprocessing=post)

    def outcome(run):
        pflfe("train", tmp_path / "task", tmp_path / "data", run, cpu_bfloat16=False, algorithm="local")
        pflfe("segment", scan, model=run / "sites/site", output_dir=run / "out", probabilities=True)
        result = json.loads((run / "out/image/result.json").read_text())
        said = [result[key] for key in ("flags", "mask_digest")] + [result["model"]["weights"]]
        return [json.loads((run / "metrics.json").read_text())["sites"]["site"]["cases"][0]["classes"], *said]

    whole = outcome(tmp_path / "whole")
    one_at_a_time()
    assert outcome(tmp_path / "lazy") == whole and any(own["predicted_ml"] > 1 for own in whole[0].values())


def test_the_stated_memory_stops_growing_with_the_classes():
    whole_ct = 512 * 512 * 300
    forty, most = (scan_gigabytes(whole_ct, whole_ct, 1, 1, classes) for classes in (40, 255))
    assert forty == most == pytest.approx((64 * whole_ct + 2**30) / 1e9)


@pytest.mark.slow
def test_forty_classes_stay_within_the_stated_memory(tmp_path):
    voxels, costs = 160 * 160 * 48, cost(tmp_path, (160, 160, 48), 40, window_hu=[0, 900])
    assert max(own["peak_megabytes"] for own in costs.values()) < 1000 * (1 + scan_gigabytes(voxels, voxels, 1, 1, 40))
