"""`score` pairs and reads masks by prep's rules."""

import json
import shutil

import numpy as np
import pytest

import pflfe as api
from data_prep.storage import write_text
from tests.data_prep.test_nothing_to_draw import archive
from tests.support import REAL, disc, needs_real_data, read_table, save_picture, save_volume, volume

SHAPE = (24, 24, 8)
KIDNEY = [{"name": "kidney"}, {"name": "masses", "inside": "kidney"}, {"name": "tumour", "inside": "masses"}]
REGIONS = {"labels": {"background": 0, "kidney": [1, 2, 3], "masses": [2, 3], "tumour": 2}}


def boxes(*values, shift=0):
    """A box of 4 x 4 x 2 voxels for each value that is not 0."""
    labels = np.zeros(SHAPE, np.uint8)
    for place, value in enumerate(values):
        labels[2 + shift : 6 + shift, 2 + 4 * place : 6 + 4 * place, 3:5] = value
    return labels


def score(folder, classes, files, **options):
    """`files` lie below `reference` and `other`."""
    task = {
        "name": "own",
        "kind": "volume",
        "classes": [{"name": each} if isinstance(each, str) else each for each in classes],
    }
    write_text(folder / "task/configs/train.yaml", json.dumps({"extends": "volume/configs/train.yaml", "task": task}))
    for name, content in files.items():
        if isinstance(content, np.ndarray):
            save_volume(content, folder / f"{name}.nii.gz")
        else:
            write_text(folder / name, json.dumps(content))
    return api.score(*(folder / name for name in ("task", "reference", "other", "out")), **options)


def each(pattern, content, count=3):
    return {pattern.format(number): content for number in range(count)}


def test_a_tool_that_finds_nothing_scores_nothing(tmp_path):
    references = {f"reference/{n}": boxes(int(n < 6), shift=3 * (n % 6)) for n in range(20)}
    scores = score(tmp_path, ["lesion"], references | each("other/{}", boxes(), 20))
    assert scores["dice_acli"] == 0 and scores["measures"]["hd95_mm"]["mean"] == pytest.approx(33.94, abs=0.01)
    assert "| other | 0 | 6 | 0 of 14 |" in (tmp_path / "out/comparison.md").read_text()
    assert {row["seen_in_training"] for row in read_table(tmp_path / "out/cases.csv")} == {"unknown"}


def test_a_perfect_dice_does_not_stand_alone_where_healthy_patients_were_outlined(tmp_path):
    references = {f"reference/{n}": boxes(int(n < 6), shift=3 * (n % 6)) for n in range(10)}
    others = {f"other/{n}": boxes(int(n < 9), shift=3 * (n % 6)) for n in range(10)}
    assert score(tmp_path, ["lesion"], references | others)["dice_acli"] == 1
    assert "falsely outlined 3 of 4 absent" in (tmp_path / "out/comparison.html").read_text()


def test_healthy_patients_alone_give_only_their_false_outlines(tmp_path):
    files = each("reference/{}", boxes()) | each("other/{}", boxes()) | {"other/1": boxes(1)}
    assert score(tmp_path, ["lesion"], files)["dice_acli"] is None
    assert all(text in (tmp_path / "out/comparison.html").read_text() for text in ("There is no Dice", "1 of 3"))


def test_a_class_that_nobody_drew_has_no_dice(tmp_path):
    files = each("reference/{}", boxes(1, 2)) | each("other/{}", boxes(1, 2, 3))
    scores = score(tmp_path, ["prostate", "bladder", "rectum"], files)
    assert scores["dice_acli"] == 1 and list(scores["classes"]) == ["prostate", "bladder"]
    assert [scores["outcomes"]["rectum"][key] for key in ("falsely_outlined", "outlined_undrawn")] == [0, 3]


def test_an_organ_that_one_mask_lacks_was_not_drawn_unless_the_site_says_so(tmp_path):
    files = each("reference/{}", boxes(1, 2), 6) | each("other/{}", boxes(1, 2), 6) | {"reference/0": boxes(1)}
    assert score(tmp_path, ["brainstem", "mandible"], files)["outcomes"]["mandible"]["outlined_undrawn"] == 1
    told = score(tmp_path, ["brainstem", "mandible"], {"reference/site.yaml": {"drawn": ["brainstem", "mandible"]}})
    assert told["dice_acli"] == 1 and told["outcomes"]["mandible"]["falsely_outlined"] == 1


def test_an_empty_reference_of_an_organ_is_refused_with_a_remedy(tmp_path):
    classes = [{"name": "gland", "always": True}]
    with pytest.raises(api.InputError, match=r"0.nii.gz: is empty.*'drawn: \[gland\]'"):
        score(tmp_path, classes, each("reference/{}", boxes(1)) | each("other/{}", boxes(1)) | {"reference/0": boxes()})
    assert score(tmp_path, classes, {"reference/site.yaml": {"drawn": ["gland"]}})["dice_acli"] == 1


def test_values_mean_what_a_data_set_declares_and_are_never_guessed(tmp_path):
    files = (
        each("reference/{}", boxes(1, 2, 3)) | each("other/{}", boxes(1, 2, 3)) | {"reference/dataset.json": REGIONS}
    )
    with pytest.raises(api.InputError, match=r"--other_labels '\{1: kidney, 2: tumour, 3: masses\}'"):
        score(tmp_path, KIDNEY, files)
    assert score(tmp_path, KIDNEY, {}, other_labels={1: "kidney", 2: "tumour", 3: "masses"})["dice_acli"] == 1
    assert score(tmp_path, KIDNEY, {"other/dataset.json": REGIONS})["dice_acli"] == 1


@pytest.mark.parametrize(
    ("reference", "other"),
    [
        ("p_00{}", "p_00{}_0000"),
        ("p_00{}_0000", "p_00{}"),
        ("p_00{}", "p_00{}_0000/mask"),
        ("c{}_gt", "masks/C{}"),
        ("c{}", "c{}_lesion"),
        ("north/c{}", "c{}/segmentation"),
    ],
)
def test_names_are_paired_as_prep_pairs_them(reference, other, tmp_path):
    files = {
        f"{side}/{name.format(n)}": boxes(1, shift=5 * n)
        for n in range(3)
        for side, name in (("reference", reference), ("other", other))
    }
    scores = score(tmp_path, ["lesion"], files)
    assert (scores["dice_acli"], scores["outcomes"]["lesion"]["found"], scores["warnings"]) == (1, 3, [])


@pytest.mark.parametrize("side", ["reference", "other"])
def test_a_spare_mask_is_a_copy_or_a_fault(side, tmp_path):
    files = each("reference/c{}", boxes(1)) | each("other/c{}", boxes(1)) | {f"{side}/c2_mask": boxes(1)}
    assert score(tmp_path, ["lesion"], files)["outcomes"]["lesion"]["found"] == 3
    with pytest.raises(api.InputError, match=r"c2\.nii\.gz: .* differs, .*c2_mask"):
        score(tmp_path, ["lesion"], {f"{side}/c2_mask": boxes(0, 1)})


def test_another_sites_mask_of_the_same_name_is_not_taken(tmp_path):
    files = (
        each("reference/north/{}", boxes(1)) | each("other/north/{}", boxes(1)) | each("other/south/{}", boxes(0, 1))
    )
    scores = score(tmp_path, ["lesion"], files)
    assert scores["dice_acli"] == 1 and "3 mask(s) have no reference" in scores["warnings"][0]


def test_an_archive_is_read_with_its_images_its_table_and_a_file_for_each_lesion(tmp_path):
    files = each("reference/scan{}", volume(shape=SHAPE).voxels) | each("reference/drawn/x{}", boxes(1, 0, 1))
    rows = "".join(f"scan{n}.nii.gz,drawn/x{n}.nii.gz,{n // 2}\n" for n in range(3))
    write_text(tmp_path / "reference/cases.csv", "image,mask,group\n" + rows)
    scores = score(
        tmp_path, ["lesion"], files | each("other/x{}_mask_1", boxes(1)) | each("other/x{}_mask_2", boxes(0, 0, 1))
    )
    assert [(case["dice"], case["group"]) for case in scores["sites"]["reference"]["cases"]] == [
        (1, "0"),
        (1, "0"),
        (1, "1"),
    ]


def test_images_with_nothing_to_draw_are_paired_apart_from_their_namesakes(tmp_path):
    for number in range(10):
        save_picture(np.uint8(disc(8)) * 255, tmp_path / f"tool/{number}.png")
        save_picture(np.uint8(disc(3 * (number < 2))) * 255, tmp_path / f"tool/healthy/{number}.png")
    scores = api.score("polyp", archive(tmp_path / "ward"), tmp_path / "tool", tmp_path / "out")
    assert scores["dice_acli"] == 1 and list(scores["outcomes"]["polyp"].values()) == [10, 0, 2, 8, 0, 10, 0, 2]


@needs_real_data
@pytest.mark.parametrize(
    ("name", "dice", "found"),
    [
        ("lesion_free_patients", 0, 0),
        ("class_that_nobody_drew", 1, 6),
        ("names_with_a_channel_number", 1, 3),
        ("nnunet_regions", 1, 9),
    ],
)
def test_the_known_cases(name, dice, found, tmp_path):
    folder = shutil.copytree(REAL / f"new-cases/score_{name}", tmp_path / "case")
    places = json.loads((folder / "expected.json").read_text())["command"].split()[2:]
    scores = api.score(*(folder / place for place in places))
    assert (scores["dice_acli"], sum(own["found"] for own in scores["outcomes"].values())) == (dice, found)


@pytest.mark.parametrize("name", ["c{}_pred", "pred_c{}", "c{}_seg_prediction", "c{}_0000_pred"])
def test_masks_that_are_named_as_predictions(tmp_path, name):
    files = each("reference/c{}", boxes(1)) | each(f"other/{name}", boxes(1))
    assert score(tmp_path, ["organ"], files)["dice_acli"] == 1


def test_with_no_pair_the_names_are_shown_and_nothing_can_be_left_out(tmp_path):
    with pytest.raises(api.InputError, match=r"it has x0\.nii\.gz, and they have c0\.nii\.gz") as error:
        score(tmp_path, ["organ"], each("reference/c{}", boxes(1)) | each("other/x{}", boxes(1)))
    assert "only_paired" not in str(error.value)


def test_exchanged_values_are_refused_until_they_are_named(tmp_path):
    files = each("reference/c{}", boxes(1, 2, 3)) | each("other/c{}", boxes(3, 2, 1, shift=1))
    with pytest.raises(api.InputError, match=r"--other_labels, as '\{1: c, 2: b, 3: a\}'"):
        score(tmp_path, ["a", "b", "c"], files)
    assert score(tmp_path, ["a", "b", "c"], {}, other_labels={1: "c", 2: "b", 3: "a"})["dice_acli"] == 0.75
    assert score(tmp_path, ["a", "b", "c"], {}, other_labels={1: "a", 2: "b", 3: "c"})["dice_acli"] == 0.25
