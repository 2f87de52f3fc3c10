"""Small synthetic archives that releases got wrong. They are not in the repository, so these tests can skip."""

import json

import nibabel as nib
import numpy as np
import pytest
from PIL import Image

from data_prep.readers.scans import read_scan
from data_prep.sites.prepare import prepare
from data_prep.task import ReadOptions
from pflfe.catalog import read_task
from tests.support import REAL, needs_real_data

pytestmark = needs_real_data
REFUSED = {
    "black_polyp_on_white": ("inverted", {0: "polyp"}),
    "many_organ_labelmap": ("--labels", {17: "prostate"}),
    "red_disc_green_cup": ("0x00FF00", {0xFF0000: "disc", 0x00FF00: "cup"}),
    "polygons_in_json": ("polygon files are not read", None),
}
ONLY_WARNED = {
    "own_prediction_in_the_archive": "a program predicted",
}
RIGHT_AND_WARNED = {
    "a_mask_file_for_each_lesion": "were united",
    "contours_on_alternate_slices": "interpolated",
    "mask_drawn_before_exif_turn": "EXIF",
    "contours_past_the_last_slice": "beyond the scan's end",
    "folder_of_organ_masks": "other structures",
    "one_patient_id_for_everyone": "placeholder",
    "picai_layout": "other sequences",
    "polypgen_layout": "show annotations",
    "seg_half_a_pixel_off": "paired by index",
    "slicer_other_organs": "Bladder",
}
RIGHT = ["dicom_photo_with_seg", "mask_on_earlier_t2", "refuge_layout", "right_eye_folder", "seg_with_deflated_frames"]
RIGHT += ["slicer_cropped", "seg_zone_with_unknown_name"]
RIGHT += ["thirty_six_classes_in_a_picture", "two_ignored_values_in_pictures"]


def folder_of(name):
    return next(path for path in (REAL / "cases" / name, REAL / "new-cases" / name) if path.is_dir())


def opened(name):
    expected = json.loads((folder_of(name) / "expected.json").read_text())
    task = str(folder_of(name) / "task") if expected["task"] == "./task" else expected["task"]
    return read_task(task), folder_of(name) / "input", expected["options"]


def prepared(name, out, **options):
    task, source, given = opened(name)
    return prepare(task, source, out / "data", options=given | options)


def assert_expected_masks(name, outcome):
    (path,), (site,) = folder_of(name).glob("expected_mask.*"), outcome.sites
    assert not outcome.faults and len({case.group for case in site.cases}) == len(site.cases) == 3
    for case in site.cases:
        if path.suffix == ".png":
            assert np.array_equal(Image.open(case.label), Image.open(path))
        else:
            assert np.array_equal(*(nib.as_closest_canonical(nib.load(each)).dataobj for each in (case.label, path)))


@pytest.mark.parametrize("name", [*RIGHT, *RIGHT_AND_WARNED])
def test_the_expected_masks(name, tmp_path):
    assert_expected_masks(name, outcome := prepared(name, tmp_path))
    warnings = " ".join(warning for warning in outcome.warnings if "duplicate" not in warning)
    assert RIGHT_AND_WARNED[name] in warnings if name in RIGHT_AND_WARNED else not warnings


@pytest.mark.parametrize("name", ONLY_WARNED)
def test_a_warning(name, tmp_path):
    assert ONLY_WARNED[name] in " ".join(prepared(name, tmp_path).warnings)


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_whose_remedy_works(name, tmp_path):
    words, labels = REFUSED[name]
    assert not (outcome := prepared(name, tmp_path)).sites and words in outcome.faults[0]
    if labels:
        assert_expected_masks(name, prepared(name, tmp_path, labels=labels))


@pytest.mark.parametrize(
    ("name", "note", "flag"),
    [
        ("affine_of_spacings_alone", "", "spacings alone"),
        ("derived_t2_beside_pelvic_survey", "Series 3 ", "Series 3, 2"),
        ("diffusion_marked_as_spin_echo", "Series 3 ", None),
        ("new_uids_for_every_slice", "8 images", "UIDs of its own"),
        ("second_echo_is_t2", "(axial T2 MR", None),
    ],
)
def test_the_scan_that_is_read(name, note, flag):
    task, source, options = opened(name)
    scan = read_scan(source, task, ReadOptions(**options))
    assert note in " ".join(scan.notes) and (flag in scan.flags[0] if flag else not scan.flags)


def test_a_declared_organ_that_one_mask_lacks_was_not_drawn(tmp_path):
    outcome = prepared("declared_class_missing_in_one_mask", tmp_path)
    assert not outcome.faults and sum(case.drew("rectum") for case in outcome.sites[0].cases) == 2
    assert any("rectum" in warning and "'drawn'" in warning for warning in outcome.warnings)


def test_class_files_that_overlap(tmp_path):
    name = "class_files_one_within_another"
    assert "lesion overlaps the gland" in prepared(name, tmp_path).faults[0]
    assert_expected_masks(name, prepared(name, tmp_path, confirmed=["classes_overlap"]))


def test_both_ignored_values_are_ignored(tmp_path):
    for case in prepared(name := "two_ignored_values_in_pictures", tmp_path).sites[0].cases:
        expected = np.asarray(Image.open(folder_of(name) / "expected_ignored.png"))
        assert np.array_equal(np.asarray(Image.open(case.ignored)) > 0, expected > 0)


def test_a_ct_without_its_intercept(tmp_path):
    fault = prepared(name := "ct_without_its_intercept", tmp_path).faults[0]
    assert fault.startswith("south: ") and "--intercept -1024" in fault
    outcome = prepared(name, tmp_path, intercept=-1024)
    assert [case.read()[0].voxels.min() for site in outcome.sites for case in site.cases] == [-1000] * 6


def test_two_raters_are_not_united(tmp_path):
    fault = prepared("bids_two_raters", tmp_path).faults[0]
    assert "desc-rater2" in fault and "--masks desc-rater1" in fault
    outcome = prepared("bids_two_raters", tmp_path, masks="desc-rater1")
    assert not outcome.faults and all(case.label for case in outcome.sites[0].cases)


def test_a_brain_mask_is_no_lesion(tmp_path):
    outcome = prepared("bids_brain_mask_as_the_label", tmp_path)
    assert not any(case.label for case in outcome.sites[0].cases) and "brain" in outcome.warnings[0]


def test_pictures_in_nifti(pflfe, tmp_path):
    pflfe("new", tmp_path / "task", source=(source := folder_of("pictures_in_nifti") / "input"))
    outcome = prepare(read_task(str(tmp_path / "task")), source, tmp_path / "data")
    assert not outcome.faults and [case.label.suffix for case in outcome.sites[0].cases] == [".png"] * 3


def test_signed_grey_values_give_the_whole_ramp():
    task, source, _ = opened("signed_grey_picture")
    shades = np.unique(read_scan(source, task).voxels)
    assert (shades[0], shades[-1]) == (0, 255) and np.diff(shades).max() <= 5
