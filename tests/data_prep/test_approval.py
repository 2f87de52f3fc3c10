import pytest

from data_prep.errors import InputError
from data_prep.sites.convert import read_case
from data_prep.sites.layout import find_sites
from tests.archive import series, structure_set
from tests.support import PROSTATE

APPROVED, DRAFT, REJECTED = ({"ApprovalStatus": each} for each in ("APPROVED", "UNAPPROVED", "REJECTED"))


def prepared(folder, *sets):
    """Returns the scan, and the width of its label."""
    for number, each in enumerate(sets):
        each.save_as(folder / f"site/{number}.dcm")
    (site,) = find_sites(folder / "site", PROSTATE, {})
    scan, labels = read_case(site.listing.cases[0], PROSTATE, site.options)
    return scan, labels and labels.values.sum() / 15


@pytest.mark.parametrize(
    ("taken", "left"),
    [(APPROVED, DRAFT), (APPROVED, {"name": "Whole gland"}), (APPROVED, REJECTED), ({}, REJECTED)],
)
def test_an_approved_set_comes_before_a_newer_draft_and_that_before_a_rejected_one(tmp_path, taken, left):
    images = series(tmp_path / "site", "1")
    newer = structure_set(images, width=8, StructureSetDate="20250101", **left)
    scan, width = prepared(tmp_path, newer, structure_set(images, StructureSetDate="20240101", **taken))
    assert width == 6 and any(flag.code.endswith("_left_out") for flag in scan.flags)


def test_a_draft_does_not_choose_the_series(tmp_path):
    first, later = (series(tmp_path / "site", "1", number, seed=number) for number in (1, 2))
    scan, _ = prepared(tmp_path, structure_set(first, **APPROVED), structure_set(later, width=8))
    assert scan.voxels.sum() == sum(int(each.pixel_array.sum()) for each in first)


def test_an_approved_set_of_other_organs_leaves_the_draft(tmp_path):
    images = series(tmp_path / "site", "1")
    assert prepared(tmp_path, structure_set(images, name="Femur", width=2, **APPROVED), structure_set(images))[1] == 6


def test_two_approved_sets_are_still_a_fault(tmp_path):
    images = series(tmp_path / "site", "1")
    with pytest.raises(InputError, match="drawn again"):
        prepared(tmp_path, *(structure_set(images, width=width, **APPROVED) for width in (6, 8)))


def test_a_rejected_set_is_no_label(tmp_path):
    assert prepared(tmp_path, structure_set(series(tmp_path / "site", "1"), **REJECTED))[1] is None


def test_a_table_can_choose_the_draft(tmp_path):
    images = series(tmp_path / "site", "1")
    (tmp_path / "site/cases.csv").write_text("image,mask\n1,1.dcm\n")
    assert prepared(tmp_path, structure_set(images, **APPROVED), structure_set(images, width=8))[1] == 8
