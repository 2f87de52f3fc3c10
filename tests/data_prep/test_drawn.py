"""Which classes a site and a case drew."""

import numpy as np
import pytest

from data_prep.sites.datalist import load_site
from data_prep.sites.prepare import prepare
from data_prep.task import SeriesRule, TargetClass, Task
from tests.support import (
    FUNDUS,
    PROSTATE,
    REAL,
    ZONES,
    disc,
    lopsided,
    needs_real_data,
    photograph,
    save_picture,
    save_volume,
    volume,
    write_site,
)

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
    outcome = prepare(task, source, tmp_path / "out")
    assert "liver is nowhere more than its tumour" in outcome.faults[0] and "'drawn: [tumour]'" in outcome.faults[0]
    assert {case.drawn for case in outcome.sites[0].cases} == {("tumour",)}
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
def test_zones_whose_values_are_swapped_are_refused(tmp_path, swapped):
    for number in range(3):
        save_volume(volume(number).voxels, tmp_path / f"site/{number}.nii")
        save_volume(np.uint8([0, 2, 1] if swapped else [0, 1, 2])[zones()], tmp_path / f"site/{number}_mask.nii")
    if swapped:
        assert "lies in front of" in prepare(ZONES, tmp_path / "site", tmp_path / "out").faults[0]
        (tmp_path / "site/site.yaml").write_text("labels: {1: transition_zone, 2: peripheral_zone}")
    found, warnings = drawn(tmp_path / "site", ZONES)
    assert found == [tuple(ZONES.class_names)] * 3 and "lies in front of" not in warnings


def two_classes(second):
    return Task("two", "volume", [TargetClass("brain"), TargetClass(second)])


def write_heads(folder, corners, first=0):
    """The second class is a block of 3 x 3 x 2 voxels at each corner, or is missing."""
    for number, corner in enumerate(corners, first):
        mask = np.zeros((40, 40, 6), np.uint8)
        mask[1:7, 1:7, 1:5] = 1
        if corner:
            mask[corner[0] : corner[0] + 3, corner[1] : corner[1] + 3, 2:4] = 2
        save_volume(volume(number, mask.shape).voxels, folder / f"{number}.nii")
        save_volume(mask, folder / f"{number}_mask.nii")
    return folder


def drew(site, name):
    return sum(case.drew(name) for case in site.cases)


STEADY, SCATTERED = [(10, 10), (11, 10), (10, 11)], [(10, 10), (34, 12), (12, 33), (30, 30)]


@pytest.mark.parametrize(
    ("name", "corners", "meaning"),
    [("jaw", STEADY, "not drawn"), ("Herd", SCATTERED, "absent"), ("small_lesion", STEADY, "absent")],
)
def test_an_organ_keeps_its_place_and_a_finding_wanders_or_is_named_so(tmp_path, name, corners, meaning):
    outcome = prepare(two_classes(name), write_heads(tmp_path / "site", [*corners, *[None] * 6]), tmp_path / "out")
    assert not outcome.faults and f"hold no {name}, which counts as {meaning}" in " ".join(outcome.warnings)
    assert drew(outcome.sites[0], name) == len(corners) + 6 * (meaning == "absent")


@pytest.mark.parametrize(("answer", "expected"), [({"always": ["jaw"]}, 1), ({"drawn": ["brain", "jaw"]}, 4)])
def test_where_the_masks_do_not_tell_the_site_is_asked(tmp_path, answer, expected):
    source, task = write_heads(tmp_path / "site", [(10, 10), None, None, None]), two_classes("jaw")
    outcome = prepare(task, source, tmp_path / "out")
    assert "'always: [jaw]'" in outcome.faults[0] and drew(outcome.sites[0], "jaw") == 1
    outcome = prepare(task, source, tmp_path / "out", options=answer)
    assert not outcome.faults and drew(outcome.sites[0], "jaw") == expected


@pytest.mark.parametrize("together", [True, False])
def test_another_site_shows_that_every_patient_has_it(tmp_path, together):
    write_heads(tmp_path / "archive/north", [(10, 10)] * 5)
    write_heads(tmp_path / "archive/south", [(10, 10), None, None], first=10)
    for source in ["archive"] if together else ["archive/north", "archive/south"]:
        outcome = prepare(two_classes("jaw"), tmp_path / source, tmp_path / "out")
    assert not outcome.faults and drew(outcome.sites[-1], "jaw") == 1


def test_an_empty_file_of_an_organ_did_not_draw_it(tmp_path):
    for number in range(3):
        write_site(tmp_path / "site", [number], mask="case{}_brain")
        save_volume(np.roll(lopsided(), 6, 0) * np.uint8(number > 0), tmp_path / f"site/case{number}_jaw.nii")
    assert drawn(tmp_path / "site", two_classes("jaw"))[0] == [("brain",), ("brain", "jaw"), ("brain", "jaw")]


def test_an_empty_mask_of_an_organ_is_a_fault_and_one_of_a_lesion_is_none(tmp_path):
    save_volume(0 * lopsided(), write_site(source := tmp_path / "site", range(5)) / "case0_segmentation.nii.gz")
    outcome = prepare(PROSTATE, source, tmp_path / "out")
    assert "case0_segmentation.nii.gz: is empty" in outcome.faults[0] and len(outcome.sites[0].cases) == 4
    for task, options in ((PROSTATE, {"drawn": ["prostate"]}), (Task("a", "volume", [TargetClass("lesion")]), {})):
        outcome = prepare(task, source, tmp_path / task.name, options=options)
        assert not outcome.faults and len(outcome.sites[0].cases) == 5


@needs_real_data
@pytest.mark.slow
def test_a_clinic_that_left_organs_undrawn_is_right_when_prepared_alone(tmp_path):
    names = ["brainstem", "spinal_cord", "right_parotid", "left_parotid", "mandible"]
    task = Task("head", "volume", list(map(TargetClass, names)), series=SeriesRule("CT"))
    outcome = prepare(task, REAL / "head-neck/C", tmp_path / "out")
    assert not outcome.faults and [drew(outcome.sites[0], name) for name in names] == [12, 14, 14, 12, 3]
