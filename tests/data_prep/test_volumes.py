import gzip
import re

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

from data_prep.errors import InputError
from data_prep.readers.scans import read_scan
from data_prep.task import ReadOptions
from tests.support import PROSTATE, assert_same_anatomy, save_volume, volume


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".mha", ".mhd", ".nrrd", ".nhdr"])
@pytest.mark.parametrize("axes", ["LPS", "RAI", "SAL", "PIR"])
def test_every_format_and_axis_order_gives_the_same_anatomy(tmp_path, suffix, axes):
    scan = volume()
    image = sitk.ReadImage(save_volume(scan.voxels, tmp_path / "original.nii"))
    sitk.WriteImage(sitk.DICOMOrient(image, axes), tmp_path / f"scan{suffix}")
    found = read_scan(tmp_path / f"scan{suffix}", PROSTATE)
    assert_same_anatomy(found, scan.voxels, scan.affine)
    assert found.digest() == scan.digest()


def test_a_sheared_sform_is_read(tmp_path):
    scan = volume()
    scan.affine[0, 2] += 0.05
    found = read_scan(save_volume(scan.voxels, tmp_path / "scan.nii", scan.affine), PROSTATE)
    assert_same_anatomy(found, scan.voxels, scan.affine)


def test_a_fourth_axis_of_length_one_is_read(tmp_path):
    found = read_scan(save_volume(volume().voxels[..., None], tmp_path / "scan.nii"), PROSTATE)
    assert np.array_equal(found.voxels, volume().voxels)


def test_several_channels_need_a_choice(tmp_path):
    path = save_volume(np.stack([volume(0).voxels, volume(1).voxels], -1), tmp_path / "scan.nii")
    with pytest.raises(InputError, match=r"2 channels.*--channel"):
        read_scan(path, PROSTATE)
    assert np.array_equal(read_scan(path, PROSTATE, ReadOptions(channel=1)).voxels, volume(1).voxels)


def test_a_compressed_file_under_the_wrong_extension_is_read(tmp_path):
    path = save_volume(volume().voxels, tmp_path / "scan.nii")
    path.write_bytes(gzip.compress(path.read_bytes()))
    assert np.array_equal(read_scan(path, PROSTATE).voxels, volume().voxels)


def test_a_header_in_metres_gives_millimetres(tmp_path):
    image = nib.Nifti1Image(volume().voxels, np.diag([0.001, 0.002, 0.003, 1]))
    image.header.set_xyzt_units("meter")
    nib.save(image, tmp_path / "scan.nii")
    assert read_scan(tmp_path / "scan.nii", PROSTATE).spacing == pytest.approx([1, 2, 3])


@pytest.mark.parametrize(
    ("voxels", "cause"),
    [
        (np.where(np.arange(60) == 7, np.nan, np.arange(60.0)).reshape(3, 4, 5), "1 voxels are NaN"),
        (np.full((3, 4, 5), 7, np.int16), "constant"),
        (np.arange(12, dtype=np.int16).reshape(3, 4, 1), "single slice"),
    ],
)
def test_unusable_values_name_the_file_and_the_cause(tmp_path, voxels, cause):
    with pytest.raises(InputError, match=f"bad.nii.*{cause}"):
        read_scan(save_volume(voxels, tmp_path / "bad.nii"), PROSTATE)


@pytest.mark.parametrize("name", ["cut.nii", "cut.nii.gz", "cut.mha", "cut.nrrd"])
def test_a_truncated_file_is_named(tmp_path, name):
    path = tmp_path / name
    sitk.WriteImage(sitk.GetImageFromArray(volume().voxels), path)
    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(InputError, match=f"{re.escape(name)}.*truncated"):
        read_scan(path, PROSTATE)


def test_an_affine_of_spacings_alone_is_flagged(tmp_path):
    path = save_volume(volume().voxels, tmp_path / "scan.nii", np.diag([0.5, 0.5, 3, 1]))
    assert "orientation may be wrong" in read_scan(path, PROSTATE).flags[0]
