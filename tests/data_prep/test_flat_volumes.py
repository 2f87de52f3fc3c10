"""A NIfTI, MetaImage or NRRD file of one slice is a picture."""

import json

import numpy as np
import pytest
import SimpleITK as sitk

from data_prep.readers.scans import read_scan
from data_prep.sites.prepare import prepare
from pflfe.new_bundle import write_bundle
from tests.support import POLYP, disc, photograph, save_volume


def write(pixels, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    sitk.WriteImage(sitk.GetImageFromArray(pixels, isVector=pixels.shape[-1] == 3), path)
    return path


@pytest.mark.parametrize("name", ["a.nii.gz", "a.mha", "a.nrrd"])
@pytest.mark.parametrize("part", [np.s_[..., 0], np.s_[None, ..., 0], np.s_[:]], ids=["grey", "one slice", "colour"])
def test_it_is_the_picture_that_itk_wrote(tmp_path, name, part):
    expected = photograph() if part == np.s_[:] else photograph()[..., [0, 0, 0]]
    assert np.array_equal(read_scan(write(photograph()[part], tmp_path / name), POLYP).voxels, expected)


@pytest.mark.parametrize("ending", [".nii.gz", ".nrrd"])
def test_new_and_prep_agree(tmp_path, ending):
    for case in range(3):
        write(photograph(case)[..., 0] / 255, tmp_path / f"set/imagesTr/p{case}_0000{ending}")
        write(disc(9).astype(np.uint8), tmp_path / f"set/labelsTr/p{case}{ending}")
    (tmp_path / "set/dataset.json").write_text(json.dumps({"channel_names": {"0": "US"}, "labels": {"lesion": 1}}))
    task = write_bundle(tmp_path / "task", tmp_path / "set", [])
    outcome = prepare(task, tmp_path / "set", tmp_path / "data")
    assert task.kind == "picture" and not outcome.faults
    cases = [case.read() for case in outcome.sites[0].cases]
    assert {scan.voxels[..., 0].tobytes() for scan, _ in cases} == {photograph(n)[..., 0].tobytes() for n in range(3)}
    assert all(np.array_equal(labels, disc(9)) for _, labels in cases)


def test_a_mask_whose_header_flips_it_is_refused(tmp_path):
    save_volume(photograph()[..., 0], tmp_path / "set/a.nii", np.eye(4))
    save_volume(disc(9).astype(np.uint8), tmp_path / "set/a_mask.nii", np.diag([-1, 1, 1, 1]))
    assert "a_mask.nii: is flipped" in prepare(POLYP, tmp_path / "set", tmp_path / "data").faults[0]
