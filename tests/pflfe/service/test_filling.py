"""Filling between drawn slices, in a browser, against volumes worked out on paper.

The scan has pixels of 1 mm and slices of 3 mm, which are counted from 1 here, as the page counts them.
"""

import numpy as np
import pytest
from playwright.sync_api import expect
from scipy import ndimage

from data_prep.task import TargetClass, Task
from pflfe.clinic.measures import Regions
from pflfe.clinic.site_model import Examiner, open_task
from tests.browser import circle, labels_on, on_screen, sign
from tests.desk import Ball
from tests.support import oblique_affine, save_volume, slow_but

SIDE, MIDDLE = 64, (32, 32)
HEART = Task(
    "heart", "volume", [TargetClass(name, always=True) for name in ("right_ventricle", "myocardium", "cavity")]
)


def discs_ml(radii):
    """Of one disc a slice. The hand's circle has twenty corners, and 98.4% of a true one's area."""
    return 0.984 * np.pi * np.sum(np.square(radii)) * 3 / 1000


def ml(region):
    return region.sum() * 3 / 1000


@pytest.fixture
def opened(page, site, tmp_path):
    def opened(model):
        site.restart(model)
        voxels = np.random.default_rng(0).integers(100, 300, (SIDE, SIDE, 20), np.uint16)
        job = site.desk.upload([save_volume(voxels, tmp_path / "scan.nii", oblique_affine((0, 0, 0), (1, 1, 3)))])
        site.review(page, job)
        return job

    return opened


def trace(page, radii, structure=None, centre=MIDDLE):
    """`radii` are by slice."""
    if structure:
        page.get_by_label("Structure").select_option(structure)
    page.keyboard.press("t")
    for number, radius in radii.items():
        page.locator("#slice").fill(str(number - 1))
        circle(page, (SIDE, SIDE), centre, radius)


def fill(page):
    page.keyboard.press("i")
    return labels_on(page)


@pytest.mark.parametrize("order", slow_but("gland first", "zone first", "each filled at once"))
def test_the_gland_and_its_zone_are_each_filled_between_their_own_slices(page, site, opened, order):
    job = opened(open_task("prostate_zones", "north"))
    structures = [({6: 14, 10: 22, 14: 22, 17: 16}, "prostate"), ({8: 7, 12: 11, 16: 7}, "transition zone")]
    for radii, name in structures[:: 1 if order == "gland first" else -1]:
        trace(page, radii, name)
        if order == "each filled at once":
            fill(page)
    fill(page)
    assert not page.questions
    sign(page)
    labels, result = site.desk.labels(job), site.desk.file(job, "result.json").json
    assert ndimage.label(labels == 3)[1] == 1 and 1 not in labels
    volumes = {name: sizes["volume_ml"] for name, sizes in result["classes"].items()}
    assert volumes["transition_zone"] == pytest.approx(discs_ml([7, 8, 9, 10, 11, 10, 9, 8, 7]), rel=0.04)
    assert volumes["prostate"] == pytest.approx(discs_ml([14, 16, 18, 20, 22, 22, 22, 22, 22, 20, 18, 16]), rel=0.03)


def test_a_zone_that_was_left_in_pieces_is_asked_about(page, site, opened):
    job = opened(open_task("prostate_zones", "north"))
    trace(page, {8: 22, 12: 22})
    fill(page)
    trace(page, {9: 9, 11: 9}, "transition zone")
    with page.expect_event("dialog"):
        page.keyboard.press("Control+Enter")
    assert "transition zone between slices 9 and 11" in page.questions[0] and not site.desk.job(job)["reviews"]


def test_two_zones_that_are_traced_side_by_side_make_up_the_gland(page, opened):
    opened(open_task("prostate_zones", "north"))
    trace(page, {6: 8, 10: 8}, "peripheral zone", (32, 42))
    trace(page, {6: 10, 10: 10}, "transition zone", (32, 23))
    labels = fill(page)
    assert [ml(labels == 2), ml(labels == 3)] == pytest.approx([discs_ml([8] * 5), discs_ml([10] * 5)], rel=0.04)


def test_a_wall_and_its_cavity_are_filled_on_different_slices_and_then_moved_against_each_other(page, opened):
    opened(Examiner(HEART, Regions(), "north", False))
    trace(page, {5: 8, 9: 12, 12: 12}, "cavity", (38, 32))
    trace(page, {4: 14, 9: 19, 13: 19}, "myocardium", (38, 32))  # round the cavity, on slice 9
    trace(page, {6: 6, 10: 6}, "right ventricle", (11, 32))
    labels = fill(page)
    cavity, outer = discs_ml([8, 9, 10, 11, 12, 12, 12, 12]), discs_ml([14, 15, 16, 17, 18, 19, 19, 19, 19, 19])
    assert [ml(labels == each) for each in (1, 2, 3)] == pytest.approx(
        [discs_ml([6] * 5), outer - cavity, cavity], rel=0.05
    )
    trace(page, {9: 6, 12: 6}, "cavity", (38, 32))
    smaller = fill(page)
    assert np.array_equal(smaller > 1, labels > 1) and not page.questions  # the wall takes what the cavity gives up
    assert ml(smaller == 3) == pytest.approx(discs_ml([8, 7.5, 7, 6.5, 6, 6, 6, 6]), rel=0.06)


def test_a_second_filling_keeps_a_stroke_from_another_plane_and_the_gaps_that_are_done(page, opened):
    opened(open_task("prostate", "north"))
    trace(page, {4: 10, 8: 10, 12: 10})
    filled = fill(page)
    expect(page.locator("#told")).to_contain_text("Filled the prostate on slices 5 to 7 and 9 to 11")
    expect(page.locator("#place")).to_have_text("5 of 20 filled")
    expect(page.locator("#between")).to_be_disabled()
    for key in "2b":
        page.keyboard.press(key)
    for number in (6, 11):
        page.mouse.click(*on_screen(page, (60, SIDE), (44, 3 * (20.5 - number))))
    brushed = labels_on(page)
    stroke = brushed > filled
    assert stroke[5].any() and stroke[10].any()
    page.keyboard.press("1")
    trace(page, {10: 6})
    labels = fill(page)
    assert labels[10][stroke[10]].all() and np.array_equal(labels[:8], brushed[:8]) and not page.questions
    assert ml(labels[10] > stroke[10]) == pytest.approx(discs_ml([8]), rel=0.08)
    page.keyboard.press("Control+z")
    assert np.array_equal(labels_on(page)[10], brushed[10])


def test_the_models_slices_are_replaced_only_after_a_question_about_each_touched_gap(page, opened):
    opened(Ball(0.4))
    page.keyboard.press("e")
    for number in (8, 17):
        page.locator("#slice").fill(str(number - 1))
        page.mouse.click(*on_screen(page, (SIDE, SIDE), (32, 20)))
    touched = labels_on(page)
    assert np.array_equal(fill(page), touched) and "slices 9 to 16" in page.questions[0]
    trace(page, {1: 4, 3: 8})
    labels = fill(page)
    assert np.array_equal(labels[7:17], touched[7:17]) and ml(labels[1]) == pytest.approx(discs_ml([6]), rel=0.1)
    page.agreeing = True
    assert not np.array_equal(fill(page)[8:16], touched[8:16])


def test_an_outline_tapers_towards_an_empty_slice_that_was_cleared(page, opened):
    opened(open_task("prostate", "north"))
    trace(page, {10: 20})
    page.locator("#slice").fill("14")
    page.keyboard.press("c")
    assert ml(fill(page)) == pytest.approx(discs_ml([20, 16, 12, 8, 4]), rel=0.05)


def test_another_part_in_the_same_slices_stays_and_far_parts_are_not_joined(page, opened):
    opened(Ball(0.15))
    before = labels_on(page)
    trace(page, {8: 4, 12: 8}, centre=(10, 10))
    trace(page, {14: 5, 16: 5}, centre=(54, 54))
    labels = fill(page)
    assert labels[before > 0].all() and ndimage.label(labels)[1] == 3 and not page.questions
    assert ml(labels > before) == pytest.approx(discs_ml([4, 5, 6, 7, 8, 5, 5, 5]), rel=0.06)


def test_clearing_and_copying_take_the_chosen_structure_alone(page, opened):
    opened(Examiner(HEART, Regions(), "north", False))
    trace(page, {5: 6}, "right ventricle", (11, 32))
    trace(page, {5: 8}, "cavity")
    for key in ("ArrowDown", ",", "ArrowUp", "c"):
        page.keyboard.press(key)
    assert [set(each.ravel()) for each in labels_on(page)[4:6]] == [{0, 1}, {0, 3}]
    page.keyboard.press("x")
    assert not labels_on(page)[4].any()
