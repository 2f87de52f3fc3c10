"""Which classes a site and a case drew."""

import numpy as np
import pytest

from data_prep.sites.datalist import load_site
from data_prep.sites.prepare import prepare
from data_prep.task import TargetClass, Task
from tests.support import FUNDUS, ZONES, disc, lopsided, photograph, save_picture, save_volume, volume, write_site

BOTH, DISC = ("disc", "cup"), ("disc",)


def write_eyes(folder, cups, apart=False):
    for number, cup in enumerate(cups):
        save_picture(photograph(number), folder / f"{number}.png")
        if not apart:
            save_picture(disc(12).astype(np.uint8) + cup * disc(5), folder / f"{number}_mask.png")
        for name, radius in [("disc", 12), ("cup", 5)][: (1 + cup) * apart]:
            save_picture(disc(radius), folder / f"{number}_{name}.png")
    return folder


def drawn(source, task=FUNDUS):
    outcome = prepare(task, source, source.with_name("out"))
    assert not outcome.faults
    by_id = {case.id: case.drawn for case in load_site(outcome.sites[0].folder).cases}
    return sorted(by_id.values(), key=len), " ".join(outcome.warnings)


@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize("cups", [(False, False, False), (False, True, True), (True, True, True)])
def test_a_mask_without_a_cup_did_not_draw_it_and_the_guess_is_said(tmp_path, cups, apart):
    found, warnings = drawn(write_eyes(tmp_path / "site", cups, apart))
    assert found == [BOTH if cup else DISC for cup in cups]
    assert (f"{cups.count(False)} of 3 mask(s) hold no cup, which counts as not drawn" in warnings) != all(cups)


def test_the_site_and_the_table_have_the_last_word(tmp_path):
    source = write_eyes(tmp_path / "site", (False, True, True))
    (source / "site.yaml").write_text("drawn: [disc, Cup]")
    assert drawn(source) == ([BOTH] * 3, "")
    (source / "site.yaml").write_text("drawn: [disc]")
    found, warnings = drawn(source)
    assert found == [DISC] * 3 and "holds cup, which 'drawn' does not list" in warnings
    assert {case.read()[1].max() for case in load_site(tmp_path / "out/site").cases} == {1}
    (source / "cases.csv").write_text(
        'image,mask,drawn\n0.png,0_mask.png,\n1.png,1_mask.png,"disc, cup"\n2.png,2_mask.png,'
    )
    assert drawn(source)[0] == [DISC, DISC, BOTH]
    (source / "site.yaml").write_text("drawn: [cupp]")
    assert "Did you mean 'cup'" in prepare(FUNDUS, source, tmp_path / "out").faults[0]


def test_a_site_that_drew_only_an_inner_class_is_asked_to_say_so(tmp_path):
    task = Task("a", "volume", [TargetClass("liver"), TargetClass("tumour", "liver")], [{1: "tumour"}])
    source = write_site(tmp_path / "site", range(3))
    assert "liver is nowhere more than its tumour" in drawn(source, task)[1]
    (source / "site.yaml").write_text("drawn: [tumour]")
    assert drawn(source, task) == ([("tumour",)] * 3, "")


def test_a_cup_without_its_disc_is_refused(tmp_path):
    (write_eyes(tmp_path / "site", [True] * 4, apart=True) / "0_disc.png").unlink()
    assert "no companion file for 'disc'" in prepare(FUNDUS, tmp_path / "site", tmp_path / "out").faults[0]


def zones():
    """Posterior is where j is high, on the tests' grid."""
    labels = 2 * lopsided()
    labels[:, 5:][labels[:, 5:] > 0] = 1
    return labels


def test_prep_prints_a_table_of_sites_by_classes(pflfe, tmp_path, capsys):
    write_site(tmp_path / "archive/gland", range(3))
    for number in range(10, 13):
        write_site(tmp_path / "archive/zoned", [number], mask=None)
        for name, value in (("PZ", 1), ("TZ", 2)):
            save_volume((zones() == value).astype(np.uint8), tmp_path / f"archive/zoned/case{number}_{name}.nii")
    pflfe("prep", "prostate_zones", tmp_path / "archive", tmp_path / "out")
    printed = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["gland", "3", "-", "-"] in printed and ["zoned", "3", "3", "3"] in printed
    for case in load_site(tmp_path / "out/zoned").cases:
        assert np.array_equal(ZONES.regions(case.read()[1]), [zones() > 0, zones() == 1, zones() == 2])


@pytest.mark.parametrize("swapped", [False, True])
def test_zones_whose_values_are_swapped_are_flagged(tmp_path, swapped):
    for number in range(3):
        save_volume(volume(number).voxels, tmp_path / f"site/{number}.nii")
        save_volume(np.uint8([0, 2, 1] if swapped else [0, 1, 2])[zones()], tmp_path / f"site/{number}_mask.nii")
    found, warnings = drawn(tmp_path / "site", ZONES)
    assert found == [tuple(ZONES.class_names)] * 3 and ("lies in front of" in warnings) == swapped
