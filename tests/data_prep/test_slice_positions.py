"""Series whose slices are tilted, uneven, rounded or acquired in passes, and the masks that are drawn on them."""

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from data_prep.errors import InputError
from data_prep.phantoms import write_dicom_series
from data_prep.readers.masks import MaskFile, read_labels
from data_prep.readers.scans import read_scan
from data_prep.scan import Scan
from data_prep.task import ReadOptions
from pflfe.clinic.result_folder import write_result
from tests.results import result_of
from tests.support import PROSTATE

UNEVEN = [0, 2, 4, 6, 8, 11.5, 16.5, 21.5, 26.5]


def series(folder, depths, lean=0.0, passes=None):
    """Each voxel's value is 100 and ten times its depth."""
    voxels = np.broadcast_to(100 + np.round(10 * np.array(depths)).astype(np.uint16), (12, 10, len(depths)))
    paths = write_dicom_series(Scan(voxels, np.diag([-1.0, -1, 5, 1])), folder, "a")
    for index, (path, depth) in enumerate(zip(paths, depths, strict=True)):
        dataset = pydicom.dcmread(path)
        dataset.ImagePositionPatient = [0, round(lean * depth, 4), depth]
        dataset.AcquisitionNumber = passes[index] if passes else 1
        dataset.save_as(path)
    return read_scan(folder, PROSTATE)


def test_uneven_slices_are_resampled_to_their_places_and_flagged(tmp_path):
    scan = series(tmp_path, UNEVEN)
    assert scan.spacing[2] <= 2 and [flag.code for flag in scan.flags] == ["uneven_slices"]
    assert scan.voxels[0, 0] == pytest.approx(100 + 10 * scan.spacing[2] * np.arange(scan.shape[2]), abs=0.01)


@pytest.mark.parametrize(
    "depths", [[0, 2, 4, 8, 10, 12], [0, 4, 6, 8, 10], [0, 2, 4, 7, 8, 10, 12], [0, 2, 4, 8, 12, 14, 16, 20]]
)
def test_a_missing_or_displaced_slice_is_still_refused(tmp_path, depths):
    with pytest.raises(InputError, match=r"missing|unevenly"):
        series(tmp_path, depths)


def test_positions_with_one_decimal_and_passes_that_meet_give_one_even_volume(tmp_path):
    scan = series(tmp_path / "rounded", np.round(0.625 * np.arange(17), 1).tolist())
    assert scan.spacing[2] == pytest.approx(0.625) and scan.shape[2] == 17 and not scan.flags
    scan = series(tmp_path / "passes", [0, 5, 10, 15, 15, 20, 25], passes=[1] * 4 + [2] * 3)
    assert scan.voxels[0, 0].tolist() == [100, 150, 200, 250, 300, 350]


@pytest.mark.parametrize(("depths", "lean"), [(UNEVEN, 0), (list(range(0, 45, 5)), 0.4)], ids=["uneven", "tilted"])
def test_a_mask_from_itk_lies_on_the_frames_and_our_results_come_back(tmp_path, depths, lean):
    scan = series(tmp_path / "scan", depths, lean)
    image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path / "scan")))
    drawn = np.zeros((12, 10, len(depths)), np.uint8)
    drawn[3:8, 2:6, 3:7] = 1
    (mask := sitk.GetImageFromArray(drawn.T)).CopyInformation(image)
    sitk.WriteImage(mask, tmp_path / "itk.nii.gz")

    def read(path):
        return read_labels([MaskFile(path, origin="drawn")], scan, PROSTATE, ReadOptions()).values

    labels = read(tmp_path / "itk.nii.gz")
    assert np.array_equal(scan.on_frames(labels), drawn)
    reach = (depths[6] + depths[7] - depths[2] - depths[3]) / 2  # half way to the next slice at either end
    assert scan.size_of(labels) == pytest.approx(20 * reach / 1000, abs=0.02 * scan.spacing[2])
    write_result(result_of(scan, labels), tmp_path / "out", rtstruct=True)
    for name in ("seg.dcm", "rtstruct.dcm", "mask.nii.gz"):
        assert np.array_equal(read(tmp_path / "out" / name), labels), name
