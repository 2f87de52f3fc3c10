"""Several masks of one image are united or chosen only by a rule that the user can see."""

import numpy as np
import pytest

from data_prep.errors import InputError
from data_prep.readers.volumes import read_mask_volume
from data_prep.sites.prepare import prepare
from data_prep.task import TargetClass, Task
from tests.support import PROSTATE, disc, lopsided, oblique_affine, photograph, save_picture, save_volume

SPOT = Task("spot", "picture", [TargetClass("lesion", aliases=["nodule"])])
FIRST, SECOND = disc(6, centre=(10, 12)), disc(8, centre=(28, 40))


def archive(folder, image, masks, table=None):
    for case in range(3):
        save_picture(photograph(case), folder / "site" / image.format(case))
        for name, region in masks.items():
            save_picture(region.astype(np.uint8) * 255, folder / "site" / name.format(case))
    if table:
        header, *rows = table.split()
        (folder / "site/cases.csv").write_text("\n".join([header, *(row.format(n) for n in range(3) for row in rows)]))
    return folder


def prepared(folder, **options):
    return prepare(SPOT, folder / "site", folder / "data", options=options, site="site")


def assert_labels(outcome, expected):
    assert not outcome.faults
    assert [np.array_equal(case.read()[1], expected) for case in outcome.sites[0].cases] == [True] * 3


@pytest.mark.parametrize(
    "names",
    [
        ("scan ({}).png", "scan ({})_mask.png", "scan ({})_mask_1.png"),
        ("c{}.png", "c{}_seg1.png", "c{}_seg2.png"),
        ("c{}.png", "c{}_lesion.png", "c{}_lesion (2).png"),
        ("c{}.png", "c{}_lesion.png", "c{}_nodule.png"),
        ("c{}.png", "c{}_lesion1_mask.png", "c{}_lesion2_mask.png"),
        ("images/c{}.png", "masks/c{}_lesion_left.png", "masks/c{}_lesion_right.png"),
        ("p{}/image.png", "p{}/mask_11.png", "p{}/mask_12.png"),
        ("p{}/photo.png", "p{}/masks/lesion.png", "p{}/masks/lesion_2.png"),
    ],
)
def test_a_file_for_each_lesion_gives_all_lesions(tmp_path, names):
    outcome = prepared(archive(tmp_path, names[0], {names[1]: FIRST, names[2]: SECOND}))
    assert_labels(outcome, FIRST | SECOND)
    assert any("united" in warning for warning in outcome.warnings)


@pytest.mark.parametrize(
    "table",
    [
        "image,mask c{0}.png,a{0}.png c{0}.png,b{0}.png",
        "image,mask,mask_2 c{0}.png,a{0}.png,b{0}.png",
        "image,Lesion1,Lesion2 c{0}.png,a{0}.png,b{0}.png",
    ],
    ids=["rows", "columns", "columns of a class"],
)
def test_a_table_may_list_a_file_for_each_lesion(tmp_path, table):
    assert_labels(prepared(archive(tmp_path, "c{}.png", {"a{}.png": FIRST, "b{}.png": SECOND}, table)), FIRST | SECOND)


@pytest.mark.parametrize(
    ("names", "words"),
    [
        (("images/c{}.png", "masks/rater1/c{}_lesion.png", "masks/rater10/c{}_lesion.png"), "rater1"),
        (("images/c{}.png", "masks/ann/c{}.png", "masks/bob/c{}.png"), "ann"),
        (("c{}.png", "c{}_mask.png", "c{}_seg.png"), "mask"),
        (("c{}.png", "c{}_mask.png", "c{}_lesion.png"), "mask"),
        (("p{}/photo.png", "p{}/masks/lesion_corrected.png", "p{}/masks/lesion.png"), "corrected"),
    ],
)
def test_rivals_are_a_fault_until_the_site_chooses(tmp_path, names, words):
    archive(tmp_path, names[0], {names[1]: FIRST, names[2]: SECOND})
    outcome = prepared(tmp_path)
    assert not outcome.sites and all(" mask" in fault and "cases.csv" in fault for fault in outcome.faults[:3])
    assert_labels(prepared(tmp_path, masks=words), FIRST)


def test_numbered_masks_that_overlap_are_rivals_too(tmp_path):
    archive(tmp_path, "c{}.png", {"c{}_mask_1.png": FIRST, "c{}_mask_2.png": np.roll(FIRST, 1, 0)})
    outcome = prepared(tmp_path)
    assert not outcome.sites and "overlap" in outcome.faults[0] and "--masks" in outcome.faults[0]
    assert_labels(prepared(tmp_path, masks="mask_1"), FIRST)


def test_another_organ_is_no_label_where_a_case_lacks_the_wanted_one(tmp_path):
    archive(tmp_path, "p{}/photo.png", {"p{}/masks/lesion.png": FIRST, "p{}/masks/vessel.png": SECOND})
    save_picture(photograph(3), tmp_path / "site/p3/photo.png")
    save_picture(SECOND, tmp_path / "site/p3/masks/vessel.png")
    assert sorted(bool(case.label) for case in prepared(tmp_path).sites[0].cases) == [False, True, True, True]


def test_a_channel_within_another_survives_and_two_that_cross_are_refused(tmp_path):
    (inner := np.zeros_like(gland := lopsided()))[3:5, 4, 2] = 1
    mask = read_mask_volume(save_volume(np.stack([inner, gland], -1), tmp_path / "a.nii"), None)
    assert np.array_equal(mask.voxels, 2 * gland - inner)
    with pytest.raises(InputError, match="overlap, and neither holds the other"):
        read_mask_volume(save_volume(np.stack([np.roll(gland, 3, 0), gland], -1), tmp_path / "b.nii"), None)


@pytest.mark.parametrize(
    ("name", "word"),
    [("bladder_mask", "bladder"), ("tumor_seg", "tumor"), ("anatomy_mask", None), ("prostate_and_bladder_seg", None)],
)
def test_a_lone_mask_that_is_named_after_another_structure_is_a_fault_until_it_is_chosen(tmp_path, name, word):
    labels = np.zeros((20, 20, 6), np.uint8)
    labels[5:12, 5:12, 2:4] = 1
    for case in range(3):
        image = np.random.default_rng(case).normal(100, 10, labels.shape) + 100 * labels
        save_volume(image, tmp_path / f"site/patient{case}/image.nii.gz", oblique_affine())
        save_volume(labels, tmp_path / f"site/patient{case}/{name}.nii.gz", oblique_affine())
    faults = prepare(PROSTATE, tmp_path / "site", tmp_path / "data").faults
    assert f"--masks {word}" in faults[0] if word else not faults
    outcome = prepare(PROSTATE, tmp_path / "site", tmp_path / "data", options={"masks": word} if word else {})
    assert not outcome.faults and [bool(case.label) for case in outcome.sites[0].cases] == [True] * 3
