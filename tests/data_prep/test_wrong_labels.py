"""A label that may be another structure's is a fault, and each fault's remedy works."""

import json
import re
import shutil

import numpy as np
import pydicom
import pytest
from PIL import Image

from data_prep.errors import InputError
from data_prep.schema import from_yaml
from data_prep.sites.datalist import load_sites
from data_prep.sites.prepare import prepare
from data_prep.task import TargetClass, Task
from tests.data_prep.test_mask_meanings import write_slicer
from tests.data_prep.test_structures import write_seg
from tests.support import (
    POLYP,
    PROSTATE,
    REAL,
    disc,
    lopsided,
    needs_real_data,
    photograph,
    save_picture,
    save_volume,
    volume,
)

LIVER = Task("liver", "volume", [TargetClass("liver")])


def block(*box):
    (region := np.zeros((14, 12, 6), bool))[box] = True
    return region


ORGAN, CORE = block(*np.s_[1:9, 1:9, 1:5]), block(*np.s_[3:6, 3:6, 2:4])
UNDER_THE_SKIN, BESIDE = block(*np.s_[7:9, 3:6, 2:4]), block(*np.s_[9:13, 3:6, 1:5])


def site_of(folder, labels=None, **masks):
    """Three cases, with a file for each of `masks`, or as a data set that declares `labels`."""
    for case in range(3):
        for name, mask in masks.items():
            save, suffix = (save_volume, "nii") if mask.ndim == 3 else (save_picture, "png")
            image = volume(case, mask.shape).voxels if mask.ndim == 3 else photograph(case, mask.shape)
            save(image, folder / f"{'imagesTr/' * bool(labels)}c{case}.{suffix}")
            values = mask.astype(np.uint8 if mask.max() < 256 else np.uint16)
            save(values, folder / (f"labelsTr/c{case}.{suffix}" if labels else f"c{case}_{name}.{suffix}"))
    if labels:
        (folder / "dataset.json").write_text(json.dumps({"labels": {"background": 0} | labels}))
    return folder


def fault_of(task, source, **options):
    outcome = prepare(task, source, source.with_name("out"), options=options)
    assert not outcome.sites
    return outcome.faults[0]


def assert_gives(expected, task, source, **options):
    outcome = prepare(task, source, source.with_name("out"), options=options)
    assert not outcome.faults
    assert [np.array_equal(case.read()[1], expected) for case in outcome.sites[0].cases] == [True] * 3
    return outcome


def advised(fault):
    return {"labels": from_yaml(re.search(r"--labels '(.*?)'", fault)[1])}


@pytest.mark.parametrize(("task", "mask"), [(PROSTATE, ORGAN), (POLYP, disc(9))], ids=["volume", "picture"])
def test_a_data_sets_only_label_has_another_name(tmp_path, task, mask):
    fault = fault_of(task, source := site_of(tmp_path / "set", {"lesion": 1}, mask=mask))
    assert "lesion" in fault and f"not named '{task.name}'" in fault
    assert_gives(mask, task, source, **advised(fault))
    assert_gives(mask, task, source, structures={"Lesion": task.name})
    assert_gives(mask, task, site_of(source, {"foreground": 1}, mask=mask))


@pytest.mark.parametrize(
    "tags",
    [{"EchoTime": 10, "RepetitionTime": 500}, {"EchoTime": None, "RepetitionTime": None, "SeriesDescription": "MR_T1"}],
)
def test_one_study_of_another_structure_and_sequence_among_prostates(tmp_path, tags):
    for seed in range(4):
        write_seg(tmp_path / f"site/study {seed}", ["Bladder", "Prostate"], seed=seed)
    seg = pydicom.dcmread(path := tmp_path / "site/study 3/seg.dcm")
    del seg.SegmentSequence[0]
    seg.SegmentSequence[0].SegmentLabel = "Sarcoma"
    seg.save_as(path)
    for path in (tmp_path / "site/study 3/mr").iterdir():
        (image := pydicom.dcmread(path)).update(tags)
        image.save_as(path)

    def outcome(**options):
        found = prepare(PROSTATE, tmp_path / "site", tmp_path / "out", options=options)
        return len(found.sites[0].cases), " ".join(found.faults)

    count, faults = outcome()
    assert count == 3 and all(words in faults for words in ("study 3", "Sarcoma", "'prostate'", "is not axial T2"))
    count, faults = outcome(structures={"Sarcoma": "prostate"})
    assert count == 3 and "Sarcoma" not in faults and "--confirmed wrong_series" in faults
    assert outcome(structures={"Sarcoma": "prostate"}, confirmed=["wrong_series"]) == (4, "")
    assert outcome(structures={"Sarcoma": "prostate"})[0] == 3
    with pytest.raises(InputError, match="Unknown doubt"):
        outcome(confirmed=["only_structure"])


@needs_real_data
def test_a_sarcoma_of_the_leg_is_no_prostate(tmp_path):
    faults = " ".join(prepare(PROSTATE, REAL / "scans/rtstruct/dicom", tmp_path / "out").faults)
    assert "not named 'prostate'" in faults and "is not axial T2" in faults


@pytest.mark.parametrize("lesion", [CORE, UNDER_THE_SKIN], ids=["deep", "at the surface"])
@pytest.mark.parametrize("declared", [True, False])
def test_a_value_that_is_left_out_lies_enclosed(tmp_path, lesion, declared):
    source = site_of(tmp_path / "set", {"liver": 1, "cancer": 2} if declared else None, mask=1 * ORGAN + lesion)
    fault = fault_of(LIVER, source, **{} if declared else {"labels": {1: "liver"}})
    assert f"value 2{' (cancer)' * declared} has no class, and lies enclosed in the liver" in fault
    assert_gives(ORGAN, LIVER, source, **advised(fault))
    assert_gives(ORGAN & ~lesion, LIVER, source, labels={1: "liver", 2: "background"})


@pytest.mark.parametrize("other", [BESIDE, block(*np.s_[:11, :11]) & ~ORGAN], ids=["a neighbour", "the body around it"])
def test_a_value_outside_the_class_is_simply_left_out(tmp_path, other):
    assert_gives(ORGAN, LIVER, site_of(tmp_path / "set", {"liver": 1, "other": 2}, mask=ORGAN + 2 * other))


def slicer_site(folder, layers, segments):
    for case in range(3):
        save_volume(volume(case).voxels, folder / f"c{case}.nii")
        shutil.copy(write_slicer(folder.parent, layers, segments), folder / f"c{case}_seg.nrrd")
    return folder


def test_a_segment_that_is_left_out_lies_enclosed_unless_it_is_drawn_over_the_class(tmp_path):
    source = slicer_site(tmp_path / "set", [1 * ORGAN + CORE], [("Liver", 0, 1), ("Mass", 0, 2)])
    assert re.search("lies enclosed in the liver.*Mass", fault_of(LIVER, source))
    assert_gives(ORGAN, LIVER, source, structures={"Liver": "liver", "Mass": "liver"})
    assert_gives(ORGAN & ~CORE, LIVER, source, structures={"Mass": "background"})
    assert_gives(ORGAN, LIVER, slicer_site(source, [ORGAN, CORE], [("Liver", 0, 1), ("Mass", 1, 1)]))


def test_a_file_that_is_left_out_lies_enclosed(tmp_path):
    for case in range(3):
        save_volume(volume(case).voxels, tmp_path / f"set/p{case}/ct.nii")
        for name, region in (("liver", ORGAN & ~CORE), ("tumour", CORE), ("kidney", BESIDE)):
            save_volume(region.astype(np.uint8), tmp_path / f"set/p{case}/segmentations/{name}.nii")
    fault = fault_of(LIVER, source := tmp_path / "set")
    assert re.search(r"lies enclosed in the liver.*'aliases'.*tumour\.nii", fault)
    assert_gives(ORGAN, Task("liver", "volume", [TargetClass("liver", aliases=["tumour"])]), source)
    assert_gives(ORGAN & ~CORE, LIVER, source, confirmed=["file_enclosed"])


def test_a_zone_of_an_unknown_name_is_not_dropped_from_its_gland(tmp_path):
    source = slicer_site(tmp_path / "set", [ORGAN + 2 * BESIDE], [("PZ", 0, 1), ("Binnenzone", 0, 2)])
    assert re.search("may be a part of the prostate.*Binnenzone", fault_of(PROSTATE, source))
    assert_gives(ORGAN | BESIDE, PROSTATE, source, structures={"PZ": "prostate", "Binnenzone": "prostate"})


def test_organs_that_touch_are_not_joined(tmp_path):
    source = site_of(tmp_path / "set", mask=ORGAN + 3 * BESIDE)
    assert "values 1, 3 touch" in fault_of(LIVER, source)
    assert_gives(ORGAN, LIVER, source, labels={1: "liver"})


def test_the_one_value_of_a_site_that_drew_the_second_class(tmp_path):
    task, source = Task("a", "volume", [*LIVER.classes, TargetClass("spleen")]), site_of(tmp_path / "set", mask=ORGAN)
    assert "If its value means another class" in fault_of(task, source, drawn=["spleen"])
    assert_gives(2 * ORGAN, task, source, drawn=["spleen"], labels={1: "spleen"})


@pytest.mark.parametrize("names", [("lesion", "gland"), ("gland", "lesion")])
def test_a_class_within_another_is_refused_or_survives_in_either_order(tmp_path, names):
    task, source = (
        Task("a", "volume", list(map(TargetClass, names))),
        site_of(tmp_path / "set", gland=ORGAN, lesion=CORE),
    )
    assert re.search("lesion overlaps the gland.*'inside: gland'", fault_of(task, source))
    expected = np.select([CORE, ORGAN], [task.label_of("lesion"), task.label_of("gland")])
    assert_gives(expected, task, source, confirmed=["classes_overlap"])
    shutil.rmtree(tmp_path / "out")
    site_of(source, gland=ORGAN, lesion=(touching := BESIDE | block(8, 3, 2)))
    assert_gives(np.select([touching, ORGAN], [task.label_of("lesion"), task.label_of("gland")]), task, source)


def test_an_inner_class_is_never_cut_away(tmp_path):
    task = Task("a", "volume", [TargetClass("gland"), TargetClass("lesion", "gland")])
    for gland, lesion in ((ORGAN, CORE), (ORGAN & ~CORE, CORE), (ORGAN & ~UNDER_THE_SKIN, UNDER_THE_SKIN)):
        assert_gives(1 * ORGAN + lesion, task, site_of(tmp_path / "set", gland=gland, lesion=lesion))
    source = site_of(tmp_path / "set", gland=ORGAN, lesion=CORE | block(*np.s_[11:13, 3:6, 2:4]))
    assert "lesion lies outside the gland" in fault_of(task, source)
    with pytest.raises(InputError, match="now in doubt"):
        load_sites(tmp_path / "out")
    assert_gives(1 * ORGAN + CORE, task, source, confirmed=["cut_to_outer_class"])
    assert len(load_sites(tmp_path / "out")) == 1


def test_outlines_of_one_class_are_united_unless_they_are_rivals(tmp_path):
    twice = [("Prostate", 0, 1), ("Prostate", 1, 1)]
    assert_gives(ORGAN | BESIDE, PROSTATE, slicer_site(tmp_path / "set", [ORGAN, BESIDE], twice))
    assert_gives(ORGAN, PROSTATE, slicer_site(tmp_path / "set", [ORGAN, CORE], [twice[0], ("TZ", 1, 1)]))
    for other in ("Prostate", "Gland"):
        source = slicer_site(tmp_path / "set", [ORGAN, np.roll(ORGAN, 1, 0)], [twice[0], (other, 1, 1)])
        assert "may be two readers'" in fault_of(PROSTATE, source)
    assert_gives(ORGAN, PROSTATE, source, structures={"Prostate": "prostate"})


@pytest.mark.parametrize("ignore", [{"ignore": [2, 3]}, {"ignore": 2, "Ignore label": 3}])
def test_every_ignored_value_of_a_picture_is_ignored(tmp_path, ignore):
    mask = disc(6) + 2 * disc(4, centre=(30, 10)) + 3 * disc(4, centre=(10, 45))
    outcome = assert_gives(mask == 1, POLYP, site_of(tmp_path / "set", {"polyp": 1} | ignore, mask=mask))
    assert np.array_equal(outcome.sites[0].cases[0].judged(np.ones(mask.shape)), mask < 2)


def test_a_picture_of_0_and_255_in_a_data_set_of_0_and_1(tmp_path):
    assert_gives(disc(9), POLYP, site_of(tmp_path / "set", {"polyp": 1}, mask=255 * disc(9)))


def teeth(count):
    return Task("teeth", "picture", [TargetClass(f"tooth{number}") for number in range(1, count + 1)])


@pytest.mark.parametrize(("count", "declared"), [(36, True), (36, False), (255, True)])
def test_a_picture_of_many_classes(tmp_path, count, declared):
    mask = np.pad(np.resize(np.arange(count + 1), (16, 16)).repeat(6, 0).repeat(6, 1), 16)
    labels = {name: value for value, name in enumerate(teeth(count).class_names, 1)} if declared else None
    assert_gives(mask, teeth(count), source := site_of(tmp_path / "set", labels, mask=mask))
    if not declared:
        assert "fit none" in fault_of(teeth(count), site_of(source, mask=np.where(mask == 36, 40, mask)))


def test_a_task_has_at_most_255_classes_and_may_take_a_few_of_300(tmp_path):
    with pytest.raises(InputError, match="300 classes, past the limit of 255"):
        teeth(300)
    mask = np.pad(np.arange(1, 301).reshape(10, 10, 3).repeat(3, 0).repeat(3, 1), ((4, 4), (4, 4), (1, 1)))
    source = site_of(tmp_path / "set", {f"part{value}": value for value in range(1, 301)}, mask=mask)
    task = Task("a", "volume", [TargetClass("part300"), TargetClass("part44")])
    assert_gives((mask == 300) + 2 * (mask == 44), task, source)


def test_a_site_whose_masks_are_all_mirrored(tmp_path):
    (region := np.zeros((48, 40, 8), bool))[6:20, 12:28, 2:6] = True
    for case in range(3):
        save_volume(volume(case, region.shape).voxels // 9 + np.uint16(500) * region, tmp_path / f"set/c{case}.nii")
        save_volume(region[::-1].astype(np.uint8), tmp_path / f"set/c{case}_mask.nii")
    assert "3 of 3 masks fit their images better mirrored" in fault_of(LIVER, tmp_path / "set")
    assert_gives(region[::-1], LIVER, tmp_path / "set", confirmed=["masks_turned"])


@pytest.mark.parametrize("upright", [True, False])
def test_the_edges_tell_whether_a_mask_was_drawn_before_its_picture_was_turned(tmp_path, upright):
    (exif := Image.Exif())[274] = 3
    stored = disc(8, centre=(12, 14))
    for case in range(3):
        save_picture(photograph(case) // 8 + np.uint8(200) * stored[..., None], tmp_path / f"set/{case}.png", exif=exif)
        save_picture(stored[::-1, ::-1] if upright else stored, tmp_path / f"set/{case}_mask.png")
    assert_gives(stored[::-1, ::-1], POLYP, tmp_path / "set")


def test_what_an_earlier_release_prepared_is_read_again(tmp_path):
    source = site_of(tmp_path / "set", mask=lopsided())
    label = assert_gives(lopsided(), PROSTATE, source).sites[0].cases[0].label
    save_volume(ORGAN.astype(np.uint8), label)
    ledger = json.loads((path := tmp_path / "out-private/set/ledger.json").read_text())
    records = [{key: each[key] for key in each.keys() - {"rules", "places"}} for each in ledger["records"]]
    path.write_text(json.dumps(ledger | {"format_version": 2, "records": records}))
    assert "masks of 1 case(s) have changed" in " ".join(assert_gives(lopsided(), PROSTATE, source).warnings)
