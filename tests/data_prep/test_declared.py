"""Data sets as this field stores them: nnU-Net, the Decathlon, BIDS and MONAI Label."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from data_prep.readers.scans import read_scan
from data_prep.sites.prepare import prepare
from data_prep.task import Channel, SeriesRule, TargetClass, Task
from pflfe.new_bundle import write_bundle
from tests.support import PROSTATE, lopsided, save_volume, volume, write_site

ORGANS = Task(
    "organs", "volume", [TargetClass("liver"), TargetClass("tumour", "liver", ["cancer"]), TargetClass("spleen")]
)
TWO = Task(
    "two", "volume", [TargetClass("gland")], channels=[Channel("t2", SeriesRule("MR", weighting="T2")), Channel("adc")]
)
ANY_MR = Task("any", "volume", [TargetClass("gland")], series=SeriesRule("MR"))
PET_CT = replace(ANY_MR, channels=[Channel("ct", SeriesRule("CT")), Channel("pet", SeriesRule("PT"))])
VALUES = np.zeros((14, 12, 6), np.uint8)
VALUES[2:6, 2:6, 1:5], VALUES[3:5, 3:5, 2:4], VALUES[8:12, 7:10, 1:4] = 2, 3, 1


def voxels(case, channel=0):
    return volume(10 * case + channel).voxels


def data_set(folder, declared, mask=None, channels=1, stacked=False):
    for case in range(3):
        save_volume(lopsided() if mask is None else mask, folder / f"labelsTr/c{case}.nii.gz")
        if stacked:
            save_volume(np.stack([voxels(case, at) for at in range(channels)], -1), folder / f"imagesTr/c{case}.nii.gz")
        for at in range(0 if stacked else channels):
            save_volume(voxels(case, at), folder / f"imagesTr/c{case}_{at:04d}.nii.gz")
    (folder / "dataset.json").write_text(json.dumps({"labels": {"background": 0, "gland": 1}} | declared))
    return folder


def cases_of(task, folder, count=3, **options):
    outcome = prepare(task, folder, folder.with_name("data"), options=options)
    assert not outcome.faults and len(outcome.sites[0].cases) == count
    return outcome.sites[0].cases


def assert_channels(cases, *channels):
    expected = {np.stack([voxels(case, at) for at in channels], -1).tobytes() for case in range(3)}
    assert {np.ascontiguousarray(case.read()[0].stacked()).tobytes() for case in cases if case.label} == expected


@pytest.mark.parametrize(
    "labels",
    [
        {"background": 0, "Spleen": 1, "liver": 2, "cancer": 3},
        {"background": 0, "tumour": [3], "liver": [2, 3], "spleen": 1},
        {"0": "background", "1": "spleen", "2": "liver", "3": "tumour"},
    ],
    ids=["nnU-Net", "regions", "Decathlon"],
)
def test_values_mean_what_the_data_set_says_and_a_changed_word_is_read_again(tmp_path, labels):
    folder = data_set(tmp_path / "set", {"labels": labels}, VALUES)
    assert np.array_equal(cases_of(ORGANS, folder)[0].read()[1], np.array([0, 3, 1, 2])[VALUES])
    (folder / "dataset.json").write_text(json.dumps({"labels": {"liver": [2, 3], "kidney": 1}}))
    case = cases_of(ORGANS, folder)[0]
    assert np.array_equal(case.read()[1], VALUES > 1) and case.drawn == ("liver",)


@pytest.mark.parametrize(
    ("declared", "words"),
    [
        ({"labels": {"a": 1, "b": 2, "c": 3}}, "declares 1: a, 2: b, 3: c"),
        ({"labels": {"liver": 2, "spleen": 1}}, "the value 3"),
        ({"labels": {"liver": "many"}}, "dataset.json: cannot be read"),
    ],
)
def test_what_contradicts_a_declaration_is_refused(tmp_path, declared, words):
    assert words in prepare(ORGANS, data_set(tmp_path / "set", declared, VALUES), tmp_path / "data").faults[0]


def test_the_sites_own_word_comes_first(tmp_path):
    folder = data_set(tmp_path / "set", {"labels": {"a": 1, "b": 2, "c": 3}}, VALUES)
    assert np.array_equal(cases_of(PROSTATE, folder, labels={1: "prostate"})[0].read()[1], VALUES == 1)


def test_ignored_voxels_are_kept_apart(tmp_path):
    (mask := lopsided())[:, :, 3:] = 2
    case = cases_of(PROSTATE, data_set(tmp_path / "set", {"labels": {"gland": 1, "ignore": 2}}, mask))[0]
    assert np.array_equal(case.read()[1], mask == 1) and np.array_equal(case.judged(np.ones(mask.shape)), mask < 2)


@pytest.mark.parametrize("stacked", [False, True])
@pytest.mark.parametrize(("task", "expected"), [(TWO, (2, 0)), (PROSTATE, (2,))])
def test_channels_are_taken_by_name_from_more_than_are_needed(tmp_path, stacked, task, expected):
    declared = {"modality" if stacked else "channel_names": {"0": "ADC", "1": "DWI", "2": "T2w"}}
    assert_channels(cases_of(task, data_set(tmp_path / "set", declared, channels=3, stacked=stacked)), *expected)


@pytest.mark.parametrize(
    ("task", "declared", "expected"),
    [
        (PET_CT, {"channel_names": {"0": "CT", "1": "CT"}}, (0, 1)),
        (replace(PET_CT, channels=PET_CT.channels[::-1]), {"channel_names": {"0": "CT", "1": "CT"}}, (0, 1)),
        (PET_CT, {"channel_names": {"second": "PET", "first": "CT"}}, (1, 0)),
        (PET_CT, {"channel_names": {"1": "CTres", "0": "SUV"}}, (1, 0)),
        (PET_CT, {"channel_names": {"CT": 1, "PET": 0}}, (1, 0)),
        (PET_CT, {"Modality": ["FDG PET", "low-dose CT"]}, (1, 0)),
        (PET_CT, {"channel_names": {"0": "CT", "1": "zscore"}}, (0, 1)),
        (TWO, {"channel_names": {"0": "MRI", "1": "MRI"}}, (0, 1)),
        (TWO, {"channel_names": {"0": "ADC map", "1": "T2-weighted MRI"}}, (1, 0)),
        (ANY_MR, {"channel_names": {"0": "CT", "1": "MRI"}}, (1,)),
    ],
)
def test_channels_are_read_as_people_write_them(tmp_path, task, declared, expected):
    folder = data_set(tmp_path / "set", declared, channels=2)
    (folder / "dataset.json").rename(folder / "dataset.JSON")
    assert_channels(cases_of(task, folder), *expected)


def test_a_new_task_takes_the_data_set_that_it_was_made_from(tmp_path):
    declared = {"channel_names": {"0": "CT", "1": "CT"}, "labels": {"background": 0, "कान": 1}}
    folder = data_set(tmp_path / "set", declared, channels=2)
    (folder / "dataset.json").rename(folder / "Dataset.JSON")
    task = write_bundle(tmp_path / "task", folder, [])
    assert task.class_names == ["कान"]
    assert_channels(cases_of(task, folder), 0, 1)


@pytest.mark.parametrize(
    ("task", "names"),
    [
        (TWO, ["T2", "DWI"]),
        (TWO, ["CT", "CT"]),
        (PROSTATE, ["CT"]),
        (PROSTATE, ["T1-weighted MRI"]),
        (ANY_MR, ["CT"]),
        (replace(ANY_MR, series=SeriesRule("CT")), ["MRI"]),
        (PET_CT, ["CT", "T2"]),
    ],
)
def test_another_sequence_does_not_pass_for_a_missing_one(tmp_path, task, names):
    folder = data_set(tmp_path / "set", {"channel_names": dict(enumerate(names))}, channels=len(names))
    assert "declares the channels" in prepare(task, folder, tmp_path / "data").faults[0]


@pytest.mark.parametrize("task", [TWO, PROSTATE], ids=["both", "one"])
@pytest.mark.parametrize(
    "names",
    [
        ("t2/{}.nii", "adc/{}.nii", "labels/{}.nii"),
        ("p{}/T2/scan.nii", "p{}/ADC/scan.nii", "p{}/mask.nii"),
        ("images/{}_t2w.nii", "images/{}_adc.nii", "labels/{}.nii"),
        (
            "sub-x{0}/ses-1/anat/sub-x{0}_ses-1_T2w.nii",
            "sub-x{0}/ses-1/dwi/sub-x{0}_ses-1_ADC.nii",
            "derivatives/manual/sub-x{0}/ses-1/anat/sub-x{0}_ses-1_label-gland_mask.nii",
        ),
    ],
    ids=["folders", "patients", "suffixes", "BIDS"],
)
def test_sequences_are_found_in_their_folders(tmp_path, task, names):
    for case in range(3):
        for name, values in zip(names, (voxels(case), voxels(case, 1), lopsided()), strict=True):
            save_volume(values, tmp_path / "set" / name.format(case))
    (tmp_path / "set/dataset_description.json").write_text("{}")
    assert_channels(cases_of(task, tmp_path / "set"), *range(max(len(task.channels), 1)))


def test_bids_sessions_stay_with_their_subject_and_its_table_names_the_values(tmp_path):
    for number, (subject, session) in enumerate((subject, session) for subject in "abc" for session in "12"):
        place = f"sub-{subject}/ses-{session}/anat/sub-{subject}_ses-{session}"
        save_volume(voxels(number), tmp_path / f"set/{place}_CT.nii")
        save_volume(voxels(number, 1), tmp_path / f"set/derivatives/denoised/{place}_desc-clean_CT.nii")
        save_volume(np.roll(VALUES, int(session), 0), tmp_path / f"set/derivatives/drawn/{place}_dseg.nii")
    (tmp_path / "set/dataset_description.json").write_text("{}")
    (tmp_path / "set/derivatives/drawn/dseg.tsv").write_text("index\tname\n1\tspleen\n2\tliver\n3\ttumour\n")
    cases = cases_of(ORGANS, tmp_path / "set", 6)
    assert len({case.group for case in cases}) == 3
    for scan, labels in (case.read() for case in cases):
        number = next(each for each in range(6) if np.array_equal(scan.voxels, voxels(each)))
        assert np.array_equal(labels, np.roll(np.array([0, 3, 1, 2])[VALUES], number % 2 + 1, 0))


def test_monai_labels_submitted_mask_is_drawn_and_its_offered_one_predicted(tmp_path):
    write_site(tmp_path / "set", range(4), "scan{}", None)
    write_site(tmp_path / "set", range(3), None, "labels/final/scan{}")
    for case in (2, 3):
        save_volume(lopsided()[::-1], tmp_path / f"set/labels/original/scan{case}.nii.gz")
    assert sorted(str(case.origin) for case in cases_of(PROSTATE, tmp_path / "set", 4)) == ["None", *["drawn"] * 3]
    origins = sorted(case.origin for case in cases_of(PROSTATE, tmp_path / "set", 4, automatic_masks=True))
    assert origins == [*["drawn"] * 3, "predicted"]


@pytest.mark.parametrize("first", [0, 1], ids=["with the background", "without"])
def test_a_mask_with_a_channel_for_each_value(tmp_path, first):
    write_site(tmp_path / "set", range(3), mask=None)
    for case in range(3):
        save_volume((VALUES[..., None] == np.arange(first, 4)).astype(np.uint8), tmp_path / f"set/case{case}_seg.nii")
    assert np.array_equal(cases_of(ORGANS, tmp_path / "set", labels={1: "spleen"})[0].read()[1], 3 * (VALUES == 1))


def test_links_follow_a_moved_archive_and_one_warning_stands_for_many_files(tmp_path):
    for case in range(4):
        for name, values in (("", voxels(case)), ("_seg", lopsided())):
            save_volume(values, tmp_path / f"old/set/c{case}{name}.nii", np.eye(4))
    (warning,) = prepare(PROSTATE, tmp_path / "old/set", tmp_path / "data").warnings
    assert "c0.nii and 3 more: The header holds spacings alone" in warning
    shutil.move(tmp_path / "old", tmp_path / "new")
    prepare(PROSTATE, tmp_path / "new/set", tmp_path / "data")
    for name in ("report.html", "cases.csv"):
        text = (tmp_path / "data-private/set" / name).read_text()
        assert "/old/" not in text and f"{tmp_path}/new/set/c3_seg.nii" in text


def test_a_viewer_beside_the_study_is_passed_over(phantoms, tmp_path):
    shutil.copytree(phantoms / "new-scan", tmp_path / "disc/IMAGES")
    (tmp_path / "viewer").mkdir()
    (tmp_path / "viewer/start.exe").write_bytes(b"MZ")
    shutil.make_archive(tmp_path / "disc/viewer", "zip", tmp_path / "viewer")
    for disc in (tmp_path / "disc", tmp_path / shutil.make_archive(tmp_path / "whole", "zip", tmp_path / "disc")):
        assert read_scan(disc, PROSTATE).digest() == read_scan(phantoms / "new-scan", PROSTATE).digest()
