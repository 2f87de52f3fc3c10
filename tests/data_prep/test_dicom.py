import shutil

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom.fileset import FileSet
from pydicom.uid import RLELossless

from data_prep.errors import InputError
from data_prep.phantoms import write_dicom_series
from data_prep.readers.scans import read_scan
from data_prep.readers.sources import find_sources
from data_prep.scan import Scan
from data_prep.task import ReadOptions
from tests.support import PROSTATE, assert_same_anatomy, oblique_affine, volume

SCAN = volume()
SAGITTAL = Scan(volume(5).voxels, oblique_affine((0, 90, 0)))


def series(folder, scan=SCAN, **tags):
    return write_dicom_series(scan, folder, "patient", **tags)


def edit(paths, change):
    for index, path in enumerate(paths):
        dataset = pydicom.dcmread(path)
        change(dataset, index)
        dataset.save_as(path)


def assert_reads(path, scan=SCAN, **options):
    found = read_scan(path, PROSTATE, ReadOptions(**options))
    assert_same_anatomy(found, scan.voxels, scan.affine, 0.01)
    return found


def test_geometry_agrees_with_itk(tmp_path):
    series(tmp_path / "dicom")
    sitk.WriteImage(
        sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path / "dicom"))), tmp_path / "itk.nii"
    )
    assert_reads(tmp_path / "dicom", read_scan(tmp_path / "itk.nii", PROSTATE))


@pytest.mark.parametrize("zipped", [False, True])
def test_order_comes_from_position_and_clutter_is_passed_over(tmp_path, zipped):
    folder = tmp_path / "study"
    paths = series(folder)
    edit(paths, lambda dataset, index: dataset.update({"InstanceNumber": 9 - index}))
    for path, name in zip(paths, "ebafdc", strict=True):
        path.rename(folder / name)
    FileSet().write(folder)
    assert (folder / "DICOMDIR").is_file()
    (folder / ".DS_Store").write_bytes(b"\0\0\0\1Bud1")
    (folder / "letter.pdf").write_bytes(b"%PDF-1.4\n")
    if zipped:
        shutil.make_archive(tmp_path / "packed", "zip", folder)
    assert_reads(tmp_path / "packed.zip" if zipped else folder)


def decoys(folder):
    series(folder / "1", SAGITTAL, SeriesNumber=1, SeriesDescription="t2_tse_tra")
    series(folder / "2", volume(2), SeriesNumber=2, EchoTime=10, RepetitionTime=500)
    series(folder / "3", volume(3), SeriesNumber=3, ScanningSequence="EP", ImageType=["DERIVED", "PRIMARY", "ADC"])


def test_the_rule_chooses_by_geometry_and_timing_and_says_why(tmp_path):
    decoys(tmp_path)
    series(tmp_path / "4", SeriesNumber=4, SeriesDescription="")
    series(tmp_path / "5", volume(6), SeriesNumber=5, ImageType=["DERIVED", "SECONDARY"])
    found = assert_reads(tmp_path)
    assert "Series 4" in found.notes[0] and "axial T2 MR" in found.notes[0] and not found.flags


def test_between_equals_the_last_acquired_is_taken_and_flagged(tmp_path):
    series(tmp_path / "a", SeriesNumber=4, AcquisitionTime="101500")
    series(tmp_path / "b", volume(1), SeriesNumber=7, AcquisitionTime="095900")
    assert "Series 4, 7 fit equally" in assert_reads(tmp_path).flags[0]
    assert_reads(tmp_path, volume(1), series="7")


def test_a_series_is_judged_by_all_its_images(tmp_path):
    series(tmp_path / "t2", SeriesNumber=3)
    for b_value in (0, 800):
        series(tmp_path / f"b{b_value}", volume(b_value + 1), SeriesNumber=5, DiffusionBValue=float(b_value))
    assert not assert_reads(tmp_path).flags


def test_the_echo_that_is_asked_for_decides_the_weighting(tmp_path):
    series(tmp_path / "a", volume(1), EchoTime=12)
    series(tmp_path / "b")
    assert not assert_reads(tmp_path, acquisition=2).flags
    assert "proton-density" in assert_reads(tmp_path, volume(1), acquisition=1).flags[0]


def test_a_fat_saturated_t2_is_passed_over_and_alone_is_flagged(tmp_path):
    series(tmp_path / "a", SeriesNumber=3)
    series(tmp_path / "b", volume(1), SeriesNumber=4, ScanOptions=["PFP", "FS"])
    assert not assert_reads(tmp_path).flags
    assert "fat-saturated" in assert_reads(tmp_path / "b", volume(1)).flags[0]


def test_a_coarse_survey_loses_and_the_rivals_are_described_without_the_patient(tmp_path):
    tags = {"ImageType": ["DERIVED", "PRIMARY"], "SeriesDescription": "T2 Müller", "PatientName": "MÜLLER^JO"}
    series(tmp_path / "a", SeriesNumber=3, AcquisitionTime="101500", SpecificCharacterSet="ISO_IR 192", **tags)
    survey = Scan(volume(1).voxels, oblique_affine(spacing=(1.6, 1.6, 3)))
    series(
        tmp_path / "b",
        survey,
        SeriesNumber=4,
        SeriesDescription="Pelvis",
        SpecificCharacterSet="ISO_IR 192",
        PatientName="MÜLLER^JO",
    )
    (flag,) = assert_reads(tmp_path).flags
    assert all(words in flag for words in ("10:15", "0.8 mm", "1.6 mm")) and "Pelvis" not in flag
    assert "T2" in flag.private and "Pelvis" in flag.private and "ller" not in flag.in_full


def test_every_second_slice_is_flagged(tmp_path):
    for path in series(tmp_path)[::2]:
        path.unlink()
    assert "6 mm apart and are 3 mm thick" in read_scan(tmp_path, PROSTATE).flags[0]


@pytest.mark.parametrize("levels", [["Series"], ["Series", "Study"]])
def test_slices_with_uids_of_their_own_are_joined_by_folder(tmp_path, levels):
    edit(series(tmp_path), lambda image, k: image.update({f"{level}InstanceUID": f"1.{k}" for level in levels}))
    assert "UIDs of its own" in assert_reads(tmp_path).flags[0]


def test_patients_under_one_id_and_study_uid_stay_apart(tmp_path):
    for seed in range(3):
        series(tmp_path / str(seed), volume(seed), SeriesInstanceUID=f"1.{seed}")
    for seed, source in zip(range(3), find_sources(tmp_path, PROSTATE), strict=True):
        assert "anonymisers" in assert_reads(source, volume(seed)).flags[0]


def test_without_a_match_the_series_are_listed(tmp_path):
    decoys(tmp_path)
    with pytest.raises(InputError, match=r"(?s)--series.*1: sagittal T2.*2: axial T1.*3: axial ADC"):
        read_scan(tmp_path, PROSTATE)


def test_a_localiser_inside_the_series_is_dropped(tmp_path):
    series(tmp_path / "a")
    for path in series(tmp_path / "b", SAGITTAL)[1:]:
        path.unlink()
    assert "Dropped 1 localiser" in assert_reads(tmp_path).notes[1]


def test_a_missing_slice_is_located(tmp_path):
    series(tmp_path)[3].unlink()
    with pytest.raises(InputError, match=r"missing.*6 mm, not 3.*002\.dcm.*004\.dcm"):
        read_scan(tmp_path, PROSTATE)


def test_jitter_is_accepted(tmp_path):
    def shake(dataset, index):
        dataset.ImagePositionPatient = [round(x + 0.001 * (-1) ** index, 5) for x in dataset.ImagePositionPatient]

    edit(series(tmp_path), shake)
    assert_reads(tmp_path)


def test_two_acquisitions_need_a_choice(tmp_path):
    series(tmp_path / "a", volume(1), AcquisitionNumber=1)
    series(tmp_path / "b", AcquisitionNumber=2)
    with pytest.raises(InputError, match=r"2 acquisitions.*--acquisition"):
        read_scan(tmp_path, PROSTATE)
    assert_reads(tmp_path, acquisition=2)


def test_copies_of_an_instance_count_once(tmp_path):
    shutil.copy(series(tmp_path)[2], tmp_path / "002 (copy).dcm")
    assert_reads(tmp_path)


@pytest.mark.parametrize("thickness", [None, 5.5])
def test_spacing_comes_from_positions(tmp_path, thickness):
    series(tmp_path, SliceThickness=thickness)
    assert assert_reads(tmp_path).spacing[2] == pytest.approx(3)


def test_compressed_slices_with_a_slope_of_their_own(tmp_path):
    def change(dataset, index):
        dataset.update({"RescaleSlope": index + 0.5, "RescaleIntercept": -100})
        dataset.compress(RLELossless)

    edit(series(tmp_path), change)
    assert_reads(tmp_path, Scan(SCAN.voxels * (np.arange(6) + 0.5) - 100, SCAN.affine))


def test_monochrome1_is_turned_so_that_bright_is_high(tmp_path):
    series(tmp_path, Scan(4095 - SCAN.voxels, SCAN.affine), PhotometricInterpretation="MONOCHROME1", BitsStored=12)
    assert_reads(tmp_path)


def test_optional_tags_may_be_absent_and_names_may_be_foreign(tmp_path):
    paths = series(tmp_path, SpecificCharacterSet="ISO_IR 192", PatientName="Müller^山田")
    optional = ("PatientID", "SeriesNumber", "InstanceNumber", "SeriesDescription", "EchoTime", "ImageType")
    edit(paths, lambda dataset, _: [delattr(dataset, keyword) for keyword in optional])
    assert_reads(tmp_path)


@pytest.mark.parametrize("kept", [100, 300, -40])
def test_a_truncated_end_slice_is_not_dropped_in_silence(tmp_path, kept):
    path = series(tmp_path)[-1]
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=r"005\.dcm.*truncated"):
        read_scan(tmp_path, PROSTATE)
