"""Several sequences, from each kind of source, on the grid of the first."""

from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from data_prep.errors import InputError
from data_prep.phantoms import write_dicom_series
from data_prep.readers.scans import read_scan
from data_prep.scan import Scan
from data_prep.sites.prepare import prepare
from data_prep.task import Channel, ReadOptions, SeriesRule
from tests.support import PROSTATE, REAL, lopsided, needs_real_data, oblique_affine, save_volume, volume, write_site

TASK = replace(PROSTATE, channels=[Channel("t2"), Channel("adc", SeriesRule("MR", weighting="ADC"))])
T2 = volume()
ADC_TAGS = {"ScanningSequence": "EP", "ImageType": ["DERIVED", "PRIMARY", "DIFFUSION", "ADC"]}


def ramp(affine, shape):
    """A value that says where it lies, which linear interpolation keeps."""
    places = np.moveaxis(np.indices(shape), 0, -1) @ affine[:3, :3].T + affine[:3, 3]
    return 20_000 + 100 * places @ (1, 2, 3)


def adc(seed=0):
    """Coarser, turned, with its axes in another order, and around all of the T2."""
    rng = np.random.default_rng(seed)
    affine = oblique_affine(rng.uniform(-15, 15, 3), rng.uniform(2, 3, 3))[:, [1, 0, 2, 3]]
    affine[:3, 3] = (T2.affine @ (7, 6, 3, 1))[:3] - affine[:3, :3] @ (8, 9, 7)
    return Scan(ramp(affine, (17, 19, 15)).round().astype(np.uint16), affine)


def assert_both(scan):
    assert np.array_equal(scan.voxels, T2.voxels) and not scan.flags
    np.testing.assert_allclose(scan.other_channels, [ramp(T2.affine, T2.shape)], atol=1)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("names", [("a_0000", "a_0001"), ("a_T2", "a_ADC"), ("t2", "adc")])
def test_a_file_for_each(tmp_path, names, seed):
    first = save_volume(T2.voxels, tmp_path / f"{names[0]}.nii.gz")
    second = save_volume(adc(seed).voxels, tmp_path / f"{names[1]}.nii.gz", adc(seed).affine)
    for given in (first, second, tmp_path):
        assert_both(read_scan(given, TASK))
    first.unlink()
    with pytest.raises(InputError, match="no file beside it for the channel 't2'"):
        read_scan(tmp_path, TASK)


def test_one_volume_of_four_axes(tmp_path):
    assert_both(read_scan(save_volume(np.stack([T2.voxels, ramp(T2.affine, T2.shape)], -1), tmp_path / "a.nii"), TASK))
    with pytest.raises(InputError, match="'adc' is missing"):
        read_scan(save_volume(T2.voxels, tmp_path / "a.nii"), TASK)
    with pytest.raises(InputError, match="channel 'adc': the image is constant"):
        read_scan(save_volume(np.stack([T2.voxels, 0 * T2.voxels], -1), tmp_path / "a.nii"), TASK)


def test_a_study_gives_a_series_for_each_rule_and_never_a_stand_in(tmp_path):
    write_dicom_series(T2, tmp_path / "t2", "patient", SeriesNumber=3)
    write_dicom_series(volume(1), tmp_path / "dwi", "patient", SeriesNumber=6, DiffusionBValue=800.0)
    with pytest.raises(InputError, match="no series that is ADC MR for the channel 'adc'"):
        read_scan(tmp_path, TASK)
    write_dicom_series(adc(), tmp_path / "adc", "patient", SeriesNumber=5, **ADC_TAGS)
    assert_both(read_scan(tmp_path, TASK))
    asked = read_scan(tmp_path, TASK, ReadOptions(series="3,6"))
    assert (
        np.array_equal(asked.other_channels, [volume(1).voxels])
        and "Channel adc: The series is not ADC" in asked.flags[0]
    )


def test_a_channel_that_is_a_copy_of_the_first_is_flagged(tmp_path):
    for name in ("t2", "adc"):
        save_volume(T2.voxels, tmp_path / f"a_{name}.nii")
    assert [flag.cause for flag in read_scan(tmp_path, TASK).flags] == ["Channel adc is a copy of t2."]


def test_a_channel_that_lies_elsewhere_is_flagged_or_refused(tmp_path):
    save_volume(T2.voxels, tmp_path / "a_0000.nii")
    save_volume(T2.voxels[:7], tmp_path / "a_0001.nii")
    assert "covers only 50%" in read_scan(tmp_path, TASK).flags[0]
    save_volume(T2.voxels, tmp_path / "a_0001.nii", np.eye(4))
    with pytest.raises(InputError, match="wholly outside"):
        read_scan(tmp_path, TASK)


def test_an_nnunet_folder_is_prepared_and_a_changed_second_channel_is_taken_up(tmp_path):
    source = write_site(tmp_path / "site", range(4), "imagesTr/a{}_0000", "labelsTr/a{}")
    for offset in (10, 20):
        for number in range(3):
            save_volume(volume(number + offset).voxels, source / f"imagesTr/a{number}_0001.nii.gz")
        outcome = prepare(TASK, source, tmp_path / "out")
        assert "a3_0000.nii.gz: has no file beside it for the channel 'adc'" in outcome.faults[0]
        read = {
            (scan.voxels.sum(), scan.other_channels[0].sum(), mask.sum())
            for scan, mask in (case.read() for case in outcome.sites[0].cases)
        }
        assert read == {(volume(n).voxels.sum(), volume(n + offset).voxels.sum(), lopsided().sum()) for n in range(3)}
    with pytest.raises(InputError, match="holds the channels t2, adc"):
        outcome.sites[0].check_task(PROSTATE)


@needs_real_data
def test_a_real_study_agrees_with_itk():
    study = REAL / "scans/prostate-study"
    scan = read_scan(study, TASK)
    t2, theirs = (
        sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(next(study.glob(f"*/*/{number}.*")))))
        for number in (10, 8)
    )
    expected = sitk.GetArrayFromImage(sitk.Resample(theirs, t2, outputPixelType=sitk.sitkFloat32)).T
    assert "Channel adc: Series 8 " in " ".join(scan.notes) and np.abs(scan.other_channels[0] - expected).mean() < 1
