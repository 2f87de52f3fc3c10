import numpy as np
import pytest
import torch
from monai.transforms import Compose, OneOf, RandFlipd

from pflfe.looks import Patches
from pflfe.networks.patches import cut_patch, tiles
from pflfe.site.slices import SliceFile, Slices
from transforms import RandomAffine, RandomBlur, RandomFlip, RandomTilt
from transforms.augmentation import Augmentation

CPU = torch.device("cpu")


@pytest.mark.parametrize("seed", range(10))
def test_tiles_cover_a_volume_and_hold_its_values(seed):
    rng = np.random.default_rng(seed)
    shape, size = rng.integers(1, 14, 3).tolist(), rng.integers(2, 9, 3).tolist()
    volume = torch.arange(1, np.prod(shape) + 1).reshape(1, *shape)
    patches = torch.stack([cut_patch(volume, corner, size) for corner in tiles(shape, size)])
    assert patches.shape == (np.prod(np.ceil(np.divide(shape, size))), 1, *size)
    assert set(patches.flatten().tolist()) - {0} == set(volume.flatten().tolist())


def two_scans(folder, share):
    """Each scan has one value of its own, and 10 more on its two labelled voxels."""
    cases = []
    for value, count in ((1, 12), (2, 3)):
        label = torch.zeros(2, count, 40, 40)
        label[0, -1, 30, 5] = label[1, 0, 3, 35] = 1
        cases.append([{"image": value + 10 * label.sum(0, keepdim=True), "label": label}])
    files = SliceFile(folder / "images", np.float16), SliceFile(folder / "labels", np.uint8)
    return Slices(*files, 0, Patches(), [4, 8, 8], share).fill(cases)


@pytest.mark.parametrize("share", [0, 0.6, 1])
def test_patches_stay_in_one_scan_keep_their_label_and_favour_each_class(tmp_path, share):
    patches = two_scans(tmp_path, share)
    batch = patches.take(np.tile(np.arange(patches.count()), 4), CPU, rng=np.random.default_rng(0))
    assert torch.equal(batch["image"] > 10, batch["label"].sum(1, keepdim=True) > 0)
    assert [set((patch % 10).unique().tolist()) - {0} for patch in batch["image"][[74, 75]]] == [{1}, {2}]
    assert batch["label"].flatten(2).any(2).float().mean(0).tolist() == pytest.approx([share / 2] * 2, abs=0.07)


@pytest.mark.parametrize(
    "step",
    [
        RandomFlip("vertical", 1),
        RandomAffine(20, 1.2, 0.1),
        RandomTilt(prob=1),
        OneOf([RandFlipd(["image", "label"], 1, 0), RandomAffine(20), RandomTilt(prob=1)]),
    ],
)
def test_augmentation_in_3d_moves_image_and_label_together(step):
    label = torch.zeros(6, 1, 8, 16, 16)
    label[:, :, 1:4, 3:8, 4:12] = 1
    (augment := Augmentation(Compose([step]))).set_random_state(0)
    moved = augment({"image": torch.cat([label, 2 * label], 1), "label": label})
    assert torch.allclose(moved["image"], torch.cat([moved["label"], 2 * moved["label"]], 1))
    assert all(0 < (after - before).abs().sum() < 240.1 for after, before in zip(moved["label"], label, strict=True))


def test_a_change_within_slices_does_not_mix_them_and_a_tilt_does():
    image = torch.zeros(2, 1, 5, 16, 16)
    image[:, :, 2] = 1
    for step, mixes in ((RandomBlur(prob=1), False), (RandomAffine(20), False), (RandomTilt(prob=1), True)):
        assert bool(step.set_random_state(0)({"image": image})["image"][:, :, [1, 3]].any()) == mixes


@pytest.mark.parametrize("patch", [[1, 12, 20], [3, 12, 20]])
def test_a_turned_patch_is_a_rigid_cut_of_its_scan_with_its_label(tmp_path, patch):
    """The scans differ in size, and their channels are each voxel's place."""
    cases = []
    for shape in ((5, 90, 70), (4, 60, 110)):
        places = torch.from_numpy(np.indices(shape)).float()
        cases.append([{"image": places, "label": (places[1:2] - 20).clamp(0, 20) / 20}])
    files, flat = (
        (SliceFile(tmp_path / name, kind) for name, kind in (("x", np.float32), ("y", np.uint8))),
        patch[0] == 1,
    )
    patches = Slices(*files, 0, Patches(patch, degrees=90), None if flat else patch, 0).fill(cases)
    batch = patches.take(np.arange(patches.count()), CPU, rng=np.random.default_rng(0))
    assert batch["image"].shape[1:] == (3, *patch[flat:])
    middle = batch["image"].reshape(-1, 3, *patch)[:, 1:, 0, 5:7, 9:11]
    down, across = middle[..., 1, 0] - middle[..., 0, 0], middle[..., 0, 1] - middle[..., 0, 0]
    assert torch.allclose(across, down.flip(1) * torch.tensor([-1, 1]), atol=1e-3)
    assert torch.allclose(down.norm(dim=1), torch.ones(1), atol=1e-3) and down[:, 1].max() > 0.9 > 0 > down[:, 1].min()
    assert (batch["label"][:, 0] - (batch["image"][:, 1] - 20).clamp(0, 20) / 20).abs().max() < 0.02
