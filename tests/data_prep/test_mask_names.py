"""Masks are found under the names that people give them, and no other maker's mask stands in."""

import json

import numpy as np
import pytest

from data_prep.readers.mask_names import classes_of
from data_prep.sites.prepare import prepare
from data_prep.task import ReadOptions, TargetClass, Task
from tests.data_prep.test_bids import LESION, ONE, OTHER, assert_labels, data_set, prepared
from tests.support import save_volume, volume

GLANDS = Task("glands", "volume", [TargetClass("left_parotid"), TargetClass("right_parotid")])


def archive(folder, image, masks, cases=range(3)):
    for case in cases:
        save_volume(volume(case).voxels, folder / f"set/{image.format(case)}.nii.gz")
        for name, values in masks.items():
            save_volume(values, folder / f"set/{name.format(case)}.nii.gz")
    return folder


def labelled(outcome):
    assert not outcome.faults
    return [np.array_equal(case.read()[1], ONE) for case in outcome.sites[0].cases if case.label]


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("c{}", "c{}_mask_rater#"),
        ("c{}", "c{}_rater#_mask"),
        ("c{}", "c{}_lesion_rater#"),
        ("images/c{}", "labels/c{}_rater#"),
        ("images/c{}", "labels/rater#/c{}"),
        ("p{}/image", "p{}/mask_rater#"),
    ],
)
def test_one_reader_is_chosen_and_the_other_does_not_stand_in(tmp_path, image, mask):
    archive(tmp_path, image, {mask.replace("#", "1"): ONE, mask.replace("#", "2"): OTHER})
    assert "--masks" in prepared(tmp_path).faults[0]
    outcome = prepared(archive(tmp_path, image, {mask.replace("#", "2"): OTHER}, [3]), masks="rater1")
    assert labelled(outcome) == [True] * 3 and "1 mask(s) were left out" in " ".join(outcome.warnings)


def test_a_mask_that_needed_no_correction_is_kept(tmp_path):
    archive(tmp_path, "p{}/image", {"p{}/masks/lesion_corrected": ONE, "p{}/masks/lesion": OTHER})
    archive(tmp_path, "p{}/image", {"p{}/masks/lesion": ONE}, [3])
    assert labelled(prepared(tmp_path, masks="corrected")) == [True] * 4


@pytest.mark.parametrize(
    ("wanted", "other", "words"),
    [
        ("labels/T2w_seg-manual", "synthstrip/T2w_mask", None),
        ("labels/T2w_seg-manual", "tool/T2w_mask", "labels"),
        ("manual/label-lesion_mask", "tool/T2w_mask", None),
    ],
)
def test_a_subject_without_the_wanted_mask_takes_no_other_pipelines(tmp_path, wanted, other, words):
    data_set(tmp_path, {wanted: ONE, other: OTHER})
    save_volume(volume(3).voxels, tmp_path / "set/sub-03/anat/sub-03_T2w.nii.gz")
    save_volume(OTHER, tmp_path / "set/derivatives" / f"{other.replace('/', '/sub-03/anat/sub-03_')}.nii.gz")
    outcome = prepared(tmp_path, masks=words)
    assert labelled(outcome) == [True] * 3 and other.split("/")[0] in " ".join(outcome.warnings)


def test_a_skull_strippers_mask_is_a_brain(tmp_path):
    task = Task("brain", "volume", [TargetClass("brain")])
    assert_labels(prepared(data_set(tmp_path, {"synthstrip/T2w_mask": ONE}), task), ONE)


@pytest.mark.parametrize("names", ["Parotid_L Parotid_R", "Lt_Parotid Rt_Parotid", "ParotidLeft ParotidRight"])
@pytest.mark.parametrize("place", ["p{}/masks/", "p{}/ct_"])
def test_a_side_in_any_spelling(tmp_path, names, place):
    left, right = names.split()
    assert classes_of([right, "Parotid", left], GLANDS, ReadOptions()) == [("left_parotid", 2), ("right_parotid", 0)]
    archive(tmp_path, "p{}/ct", {place + left: ONE, place + right: OTHER})
    assert_labels(prepared(tmp_path, GLANDS), ONE + 2 * OTHER)


def test_structures_name_files_too(tmp_path):
    archive(tmp_path, "p{}/ct", {"p{}/masks/Parotis_li": ONE, "p{}/masks/Parotid_R": OTHER})
    assert "Parotis_li. To take one, pass --structures" in " ".join(prepared(tmp_path, GLANDS).warnings)
    outcome = prepared(tmp_path, GLANDS, structures={"Parotis_li": "left_parotid", "Parotis_re": "right_parotid"})
    assert_labels(outcome, ONE + 2 * OTHER)
    assert [warning.split("'")[1] for warning in outcome.warnings if "--structures" in warning] == ["Parotis_re"]
    exchanged = {"Parotis_li": "right_parotid", "Parotid_R": "left_parotid"}
    assert_labels(prepared(tmp_path, GLANDS, structures=exchanged), 2 * ONE + OTHER)


def test_a_cine_beside_its_outlined_frames_is_passed_over(tmp_path):
    cine = np.stack([volume(9).voxels] * 4, -1)
    outcome = prepared(archive(tmp_path, "p{0}/p{0}_frame01", {"p{0}/p{0}_frame01_gt": ONE, "p{0}/p{0}_4d": cine}))
    assert_labels(outcome, ONE)
    assert "3 4D file(s)" in outcome.warnings[0]


def test_a_fault_of_the_data_set_is_said_once(tmp_path):
    archive(tmp_path, "imagesTr/c{}_0000", {"labelsTr/c{}": ONE + 2 * OTHER})
    (tmp_path / "set/dataset.json").write_text(json.dumps({"labels": {"a": 1, "b": 2}}))
    (fault,) = (fault for fault in prepared(tmp_path).faults if "dataset.json" in fault)
    assert fault.endswith("for 3 cases.")
    outcome = prepare(LESION, tmp_path / "set", tmp_path / "out", options={"structures": {"a": "lesion"}})
    assert not outcome.faults and not any("spelling" in warning for warning in outcome.warnings)
