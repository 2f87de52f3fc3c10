"""BIDS's entities and its inheritance principle decide which masks are labels, and what their values mean."""

import numpy as np
import pytest

from data_prep.sites.prepare import prepare
from data_prep.task import SeriesRule, TargetClass, Task
from tests.support import save_volume, volume

LESION = Task("lesion", "volume", [TargetClass("lesion")])
ORGANS = Task("organs", "volume", [TargetClass("liver"), TargetClass("spleen")])
ONE, OTHER = np.zeros((2, 14, 12, 6), np.uint8)
ONE[2:6, 2:6, 1:5] = OTHER[8:12, 7:10, 1:4] = 1
AS_LISTED, SWAPPED = ("index\tname\n1\t{}\n2\t{}\n".format(*own) for own in (("liver", "spleen"), ("spleen", "liver")))


def data_set(folder, masks, texts=None, images=("T2w",)):
    """`masks` are named as PIPELINE/what follows the subject."""
    for number in range(3):
        place = f"sub-0{number}/anat/sub-0{number}"
        for at, name in enumerate(images):
            save_volume(volume(10 * at + number).voxels, folder / f"set/{place}_{name}.nii.gz")
        for name, values in masks.items():
            save_volume(values, folder / "set/derivatives" / f"{name.replace('/', f'/{place}_')}.nii.gz")
    for name, text in (texts or {}).items():
        (folder / "set/derivatives" / name).write_text(text)
    (folder / "set/dataset_description.json").write_text("{}")
    return folder


def prepared(folder, task=LESION, **options):
    return prepare(task, folder / "set", folder / "data", options=options)


def assert_labels(outcome, expected):
    assert not outcome.faults
    assert [np.array_equal(case.read()[1], expected) for case in outcome.sites[0].cases] == [True] * 3


@pytest.mark.parametrize(
    "masks",
    [
        {"a/T2w_seg-manual": ONE},
        {"a/T2w_lesion-manual": ONE, "a/T2w_gmseg-manual": OTHER},
        {"a/T2w_label-lesion": ONE},
        {"a/label-L_desc-T2lesion_mask": ONE},
        {"a/desc-rater1_mask": ONE},
        {"a/msk": ONE},
        {"a/desc-lesion_mask": ONE, "b/desc-brain_mask": OTHER},
        {"a/desc-manual_mask": ONE, "brain_masks/mask": OTHER},
        {"a/desc-manual_label-lesion_mask": ONE, "a/desc-auto_label-lesion_mask": OTHER},
        {"a/space-orig_label-lesion_mask": ONE, "a/space-MNI305_label-lesion_mask": OTHER},
        {"a/T2w_label-lesion_seg": ONE, "a/label-lesion_probseg": OTHER},
        {"a/label-lesion_mask": ONE, "a/label-cord_mask": OTHER, "fmriprep/dseg": OTHER},
    ],
    ids=" and ".join,
)
def test_the_mask_of_the_tasks_class_is_found(tmp_path, masks):
    assert_labels(prepared(data_set(tmp_path, masks)), ONE)


@pytest.mark.parametrize("names", [("hemi-L_label-lesion", "hemi-R_label-lesion"), ("label-lesion1", "label-lesion2")])
def test_parts_are_united(tmp_path, names):
    assert_labels(prepared(data_set(tmp_path, {f"a/{names[0]}_mask": ONE, f"a/{names[1]}_mask": OTHER})), ONE | OTHER)


@pytest.mark.parametrize(
    ("name", "texts"), [("a/desc-brain_mask", {}), ("a/mask", {"a/mask.json": '{"Type": "Brain"}'})]
)
def test_a_brain_mask_is_no_lesion(tmp_path, name, texts):
    outcome = prepared(data_set(tmp_path, {name: ONE}, texts))
    assert not outcome.faults and [case.label for case in outcome.sites[0].cases] == [None] * 3
    assert "3 mask(s) of 'brain'" in outcome.warnings[0].lower()


@pytest.mark.parametrize("name", ["a/label-tumour_mask", "a/desc-tumour_mask", "a/T2w_seg-tumour"])
def test_a_name_that_the_task_lacks_is_a_fault_until_the_site_explains_it(tmp_path, name):
    outcome = prepared(data_set(tmp_path, {name: ONE}))
    assert not outcome.sites and "--structures '{tumour: lesion}'" in outcome.faults[0]
    assert_labels(prepared(tmp_path, structures={"tumour": "lesion"}), ONE)


@pytest.mark.parametrize(
    ("first", "second", "word"),
    [
        ("a/desc-rater1_label-lesion_seg", "a/desc-rater2_label-lesion_seg", "desc-rater1"),
        ("ann/label-lesion_seg", "bob/label-lesion_seg", "ann"),
    ],
)
def test_two_raters_are_a_fault_whose_remedy_works(tmp_path, first, second, word):
    outcome = prepared(data_set(tmp_path, {first: ONE, second: OTHER}))
    assert not outcome.sites and f"--masks {word}," in outcome.faults[0]
    assert not any("--folders" in warning for warning in outcome.warnings)
    assert outcome.faults[0].count("label-lesion_seg.nii.gz") == 2
    assert_labels(prepared(tmp_path, masks=word), ONE)


@pytest.mark.parametrize(
    "texts",
    [
        {"a/desc-auto_dseg.tsv": AS_LISTED, "a/desc-manual_dseg.tsv": SWAPPED},
        {"a/dseg.tsv": AS_LISTED, "a/desc-manual_dseg.tsv": SWAPPED},
        {"a/dseg.tsv": SWAPPED, "a/desc-auto_dseg.tsv": AS_LISTED},
        {"a/desc-manual_dseg.tsv": AS_LISTED} | {f"a/sub-0{n}/sub-0{n}_dseg.tsv": SWAPPED for n in range(3)},
    ],
    ids=["its own", "the closer fit", "the general one", "the lowest"],
)
def test_a_mask_is_read_by_the_table_that_applies_to_it(tmp_path, texts):
    masks = {"a/desc-manual_dseg": ONE + 2 * OTHER, "a/desc-auto_dseg": np.roll(ONE + 2 * OTHER, 1, 0)}
    assert_labels(prepared(data_set(tmp_path, masks, texts), ORGANS), 2 * ONE + OTHER)


@pytest.mark.parametrize("tables", [["desc-auto"], ["desc-manual", "space-orig"]], ids=["none applies", "two do"])
def test_tables_that_do_not_decide_are_a_fault_until_the_site_does(tmp_path, tables):
    data_set(tmp_path, {"a/space-orig_desc-manual_dseg": ONE + 2 * OTHER}, {f"a/{n}_dseg.tsv": SWAPPED for n in tables})
    assert f"{tables[0]}_dseg.tsv" in prepared(tmp_path, ORGANS).faults[0]
    assert_labels(prepared(tmp_path, ORGANS, labels={1: "spleen", 2: "liver"}), 2 * ONE + OTHER)


def test_a_mask_lies_on_the_image_whose_entities_it_has(tmp_path):
    task = Task("lesion", "volume", LESION.classes, series=SeriesRule("MR", "axial"))
    data_set(tmp_path, {"a/T2w_seg": ONE, "a/acq-sag_T2w_seg": OTHER}, images=("T2w", "acq-sag_T2w", "CT"))
    assert_labels(prepared(tmp_path, task), ONE)


def test_a_ct_is_no_image_for_a_task_on_mr(tmp_path):
    task = Task("lesion", "volume", LESION.classes, series=SeriesRule("MR"))
    assert "none is what the task takes" in prepared(data_set(tmp_path, {"a/seg": ONE}, images=["CT"]), task).faults[0]
