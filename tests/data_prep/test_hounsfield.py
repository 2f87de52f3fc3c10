import numpy as np
import pytest

from data_prep.sites.prepare import prepare
from data_prep.task import Channel, SeriesRule, TargetClass, Task
from tests.support import lopsided, save_volume

CT = Task("ct", "volume", [TargetClass("organ")], series=SeriesRule("CT"))


def body(seed):
    voxels = np.full((14, 12, 6), -1000, np.int32)
    voxels[1:12, 1:11] = np.random.default_rng(seed).integers(-80, 90, (11, 10, 6))
    voxels[9:11, 8:10] = 900
    return voxels


def write(folder, stored, first=0):
    for seed in range(first, first + 3):
        save_volume(stored(body(seed)), folder / f"{seed}.nii")
        save_volume(lopsided(), folder / f"{seed}_seg.nii")
    return folder


@pytest.mark.parametrize("offset", [1024, -1024, 32768])
def test_a_site_without_its_intercept_is_named_and_the_remedy_leaves_the_others_alone(tmp_path, offset):
    write(tmp_path / "archive/north", np.asarray)
    write(tmp_path / "archive/south", lambda voxels: voxels + offset, first=3)
    outcome = prepare(CT, tmp_path / "archive", tmp_path / "out")
    assert [site.name for site in outcome.sites] == ["north"] and outcome.faults[0].startswith("south: ")
    assert "no Hounsfield units" in outcome.faults[0] and f"--intercept {-offset}" in outcome.faults[0]
    outcome = prepare(CT, tmp_path / "archive", tmp_path / "out", options={"intercept": -offset})
    found = {case.read()[0].voxels.astype(np.int32).tobytes() for site in outcome.sites for case in site.cases}
    assert not outcome.faults and found == {body(seed).tobytes() for seed in range(6)}


@pytest.mark.parametrize(
    ("stored", "refused"),
    [
        (lambda voxels: (voxels - voxels.mean()) / voxels.std(), True),
        (lambda voxels: np.clip(voxels + 128, 0, 255), True),
        (lambda voxels: np.where(np.indices(voxels.shape)[0] > 12, -2000, voxels + 1024), True),
        (lambda voxels: np.where(np.indices(voxels.shape)[0] > 12, -3024, voxels), False),
        (lambda voxels: np.where(voxels == -1000, 30, np.minimum(voxels, 400)), False),
        (lambda voxels: np.where(lopsided(), voxels, -1000), False),
    ],
    ids=["standardised", "windowed", "padded and without its intercept", "padded", "a crop without air", "blanked"],
)
def test_other_ways_to_store_a_ct(tmp_path, stored, refused):
    source = write(tmp_path / "site", lambda voxels: stored(voxels).astype(np.float32))
    assert ("no Hounsfield units" in " ".join(prepare(CT, source, tmp_path / "out").faults)) == refused
    assert not prepare(CT, source, tmp_path / "out", options={"confirmed": ["not_hounsfield"]}).faults


def test_a_ct_that_is_the_second_channel(tmp_path):
    task = Task("a", "volume", CT.classes, channels=[Channel("pet", SeriesRule("PT")), Channel("ct", CT.series)])
    source = write(tmp_path / "site", lambda voxels: np.stack([voxels % 7, voxels + 1024], -1))
    assert "no Hounsfield units" in prepare(task, source, tmp_path / "out").faults[0]
    scan, _ = prepare(task, source, tmp_path / "out", options={"intercept": -1024}).sites[0].cases[0].read()
    assert (scan.voxels.min(), scan.other_channels[0].min()) == (0, -1000)


@pytest.mark.parametrize("stored", [lambda voxels: (voxels + 1000) / 2000, lambda voxels: voxels - 1024])
def test_an_intercept_mends_no_other_fault(tmp_path, stored):
    source = write(tmp_path / "site", lambda voxels: stored(voxels).astype(np.float32))
    outcome = prepare(CT, source, tmp_path / "out", options={"intercept": -1024})
    assert not outcome.sites and "no Hounsfield units" in outcome.faults[0]


def test_a_ct_that_was_clipped_is_kept_with_a_warning(tmp_path):
    outcome = prepare(CT, write(tmp_path / "site", lambda voxels: np.clip(voxels, -160, 240)), tmp_path / "out")
    assert not outcome.faults and "clipped to -160 to 240" in " ".join(outcome.warnings)
