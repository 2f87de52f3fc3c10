import pytest

from data_prep.readers.tables import read_table
from data_prep.sites.layout import find_sites
from tests.support import PROSTATE, write_site

CLEAN = "image,mask,group,split\nä/1.nii.gz,b/x1.nii.gz,Ann,test\nä/2.nii.gz,b/x2.nii.gz,Bo,\nä/3.nii.gz,,Bo,\n"
EXPECTED = [
    ("1.nii.gz", ["x1.nii.gz"], "Ann", "test"),
    ("2.nii.gz", ["x2.nii.gz"], "Bo", ""),
    ("3.nii.gz", [], "Bo", ""),
]


def listing(folder, content, name="cases.csv"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return find_sites(folder, PROSTATE, {})[0].listing


@pytest.fixture
def site(tmp_path):
    return write_site(tmp_path, (1, 2, 3), "ä/{}", "b/x{}")


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace("\n", "\r\n"),
        CLEAN.replace("image,mask,group,split", " Image , MASK,Patient ID,Split").replace("test", "Test"),
        "Prostate cases, 2024,,\n,,,\n" + CLEAN.replace("\n", "\n,,,\n\n"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("group,split", "Subject ID,set"),
        CLEAN.replace("group,", "\xa0group\xa0,").replace("Bo,\n", "Bo\xa0,\n", 1),
    ],
)
def test_a_table_as_spreadsheets_save_it(site, content):
    cases = listing(site, content).cases
    assert [(c.image.path.name, [mask.path.name for mask in c.masks], c.group, c.split) for c in cases] == EXPECTED


def test_every_bad_row_is_listed_with_its_line(site):
    found = listing(site, CLEAN.replace("x1", "x9").replace("x2.nii.gz,Bo,", "x2.nii.gz,Bo,tset"))
    assert len(found.cases) == 1
    assert "line 2: 'b/x9.nii.gz' does not exist" in found.faults[0]
    assert "line 3: Unknown split 'tset'. Did you mean 'test'?" in found.faults[1]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [("group", "gruop", "Rename it 'group'"), (",Ann", ',"Ann', "line 2: a quote"), ("Ann", "Ann,Lee", "more cells")],
)
def test_a_slip_that_would_mix_patients_is_refused(site, old, new, words):
    found = listing(site, CLEAN.replace(old, new))
    assert not found.cases and words in found.faults[0]


def test_each_column_that_is_ignored_is_named(site):
    assert "ignored: person, part" in listing(site, CLEAN.replace("group,split", "person,part")).warnings[0]


@pytest.mark.parametrize(
    ("name", "encoding"), [("Dvořák", "cp1250"), ("Näsä", "cp1252"), ("山田", "shift_jis"), ("Ann", "utf-16")]
)
def test_another_encoding_is_refused_and_never_guessed(site, name, encoding):
    found = listing(site, CLEAN.replace("ä", "a").replace("Ann", name).encode(encoding))
    assert not found.cases and "cases.csv: is not in UTF-8" in found.faults[0] and "CSV UTF-8" in found.faults[0]


def test_a_table_without_the_columns_says_which_it_needs(site):
    assert "columns 'image' and 'mask'" in listing(site, "a,b\n1,2\n").faults[0]


def test_groups_survive_the_loss_of_leading_zeros(tmp_path):
    write_site(tmp_path, (1, 2, 3), "images/00{}", "masks/00{}")
    found = listing(tmp_path, "Case;Group\r\n1;A\r\n2;A\r\n3.nii.gz;B\r\n", "groups.csv")
    assert [case.group for case in found.cases] == ["A", "A", "B"] and not found.warnings


def test_utf_8_is_not_taken_for_japanese(tmp_path):
    name = "Fe\u00eb N\u00e4s\u00e4-Fe\u00e7f\u00f6l\u00e4"
    rows = [f"case{number}.nii.gz,case{number}_segmentation.nii.gz,{name if number else 'p'}" for number in range(2)]
    (tmp_path / "cases.csv").write_text("\n".join(["image,mask,group", *rows]), encoding="utf-8")
    assert read_table(tmp_path / "cases.csv", "group")[1][1]["group"] == name
