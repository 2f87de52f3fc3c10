"""The review page's tools, in a browser."""

import io

import nibabel as nib
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from scipy import ndimage

from data_prep.phantoms import write_dicom_series
from data_prep.readers.scans import read_scan
from data_prep.scan import Scan
from pflfe.clinic.measures import Fundus, ProstateZones
from pflfe.clinic.site_model import open_model, open_task
from pflfe.evaluation.metrics import dice
from tests.browser import circle, on_screen, sign
from tests.desk import SHAPE, Ball, ball
from tests.support import FUNDUS, ZONES, disc, oblique_affine, photograph, save_picture, save_volume, slow_but

SLICE = SHAPE[1::-1]  # rows and columns


def brightest_spot(page):
    """Where the screen shows the one bright voxel."""
    canvas = page.locator("#main")
    box, pixels = canvas.bounding_box(), np.asarray(Image.open(io.BytesIO(canvas.screenshot())).convert("RGB"), int)
    parts, _ = ndimage.label(ndimage.binary_opening(pixels.min(2) > 110, np.ones((5, 5))))  # without thin lines
    y, x = np.argwhere(parts == np.bincount(parts.ravel()).argmin()).mean(0) + 0.5
    return np.array([box["x"] + x, box["y"] + y])


GEOMETRIES = {
    "oblique": oblique_affine((20, -12, 15), (2, 1.5, 5)),
    "flipped": oblique_affine((0, 0, 0), (-2, -1.5, 5)),
    "reversed and transposed": oblique_affine((0, 180, 90), (2, 1.5, 5)),
}


@pytest.mark.parametrize("geometry", slow_but("reversed and transposed", *GEOMETRIES))
def test_a_stroke_lands_on_the_voxel_under_the_pointer_at_any_zoom(page, site, tmp_path, geometry):
    """In every slice one voxel is bright. The pointer goes to where the screen shows it."""
    voxels = np.random.default_rng(0).integers(100, 130, (40, 48, 9), np.uint16)
    voxels[:4] = 400  # a broad band at the edge sets the grey scale
    places = [(14 + k, 30 - 2 * k, k) for k in range(9)]
    for place in places:
        voxels[place] = 3000
    paths = write_dicom_series(Scan(voxels, GEOMETRIES[geometry]), tmp_path / "spots", "spots")
    site.review(page, job := site.desk.upload(paths))
    page.agreeing = True
    page.locator("#size").fill("1")
    page.keyboard.press("b")
    for number in range(9):
        page.locator("#slice").fill(str(number))
        page.keyboard.press("c")
        page.keyboard.press("r")
        page.mouse.move(*(spot := brightest_spot(page)))
        page.keyboard.down("Control")
        page.mouse.wheel(0, -150 * (number - 2))
        page.keyboard.up("Control")
        page.mouse.down(button="right")
        page.mouse.move(*(spot + np.array([25, -15])))
        page.mouse.up(button="right")
        page.mouse.move(0, 0)
        page.mouse.click(*brightest_spot(page))
    sign(page)
    mask = site.desk.mask(job)
    painted = sorted(map(tuple, nib.affines.apply_affine(mask.affine, np.argwhere(mask.get_fdata())).round(2)))
    np.testing.assert_allclose(
        painted, sorted(map(tuple, nib.affines.apply_affine(GEOMETRIES[geometry], places).round(2))), atol=0.02
    )


def as_viewed(site, job):
    return Scan(labels := site.desk.labels(job), site.desk.mask(job).affine).as_viewed(labels)


def round_(radius, centre, shape=SLICE):
    """`centre` is across and down from the image's corner, as the pointer gives it."""
    return disc(radius, shape, (centre[1] - 0.5, centre[0] - 0.5))


def test_traces_replace_and_fill_and_the_slices_between_them_are_interpolated(page, site, paths):
    site.review(page, job := site.desk.upload(paths))
    page.keyboard.press("t")
    for number, radius, centre in ((3, 4, (12, 14)), (7, 8, (16, 14))):
        page.locator("#slice").fill(str(number))
        circle(page, SLICE, centre, radius)
    expect(page.locator("#hint")).to_contain_text("between slices 4 and 8")
    page.agreeing = True  # to replacing the model's slices
    page.keyboard.press("i")
    expect(page.locator("#findings")).to_contain_text("If you sign")
    shown = float(page.inner_text("#sizes b"))
    sign(page)
    found = as_viewed(site, job)
    for number in range(3, 8):  # a slanted cone
        assert dice(found[number] > 0, round_(number + 1, (number + 9, 14))) > 0.9
    assert np.array_equal(found[8:], ball(SHAPE, 0.25).T[8:])
    assert site.desk.file(job, "result.json").json["volume_ml"] == pytest.approx(shown, abs=0.05)


def test_a_brush_that_comes_round_fills_and_undo_shows_the_slice_that_it_changes(page, site, paths):
    site.review(page, site.desk.upload(paths))
    page.locator("#size").fill("1")
    page.keyboard.press("b")
    page.locator("#slice").fill("2")
    volumes = [float(page.inner_text("#sizes b"))]
    circle(page, SLICE, (16, 14), 8)
    for key in ("ArrowDown", "Control+z"):
        volumes.append(float(page.inner_text("#sizes b")))
        page.keyboard.press(key)
    expect(page.locator("#slice")).to_have_value("2")
    filled, ring = volumes[1] - volumes[0], float(page.inner_text("#sizes b")) - volumes[0]
    assert filled == pytest.approx(np.pi * 8.5**2 * 0.054, rel=0.1) and ring < filled / 3


def test_the_zoom_outlasts_a_change_of_plane_and_contrast_moves_no_other_plane(page, site, paths):
    site.review(page, site.desk.upload(paths))
    plain = page.locator("#main").screenshot()
    for key in "+++21":
        page.keyboard.press(key)
    assert page.locator("#main").screenshot() != plain
    page.keyboard.press("w")
    page.keyboard.press("2")
    number = page.inner_text("#number")
    page.keyboard.press("1")
    circle(page, SLICE, (16, 8), 2)
    page.keyboard.press("2")
    assert page.inner_text("#number") == number


def test_a_gland_is_shared_out_between_its_zones_as_they_are_traced(page, site, paths):
    site.restart(Ball(task=ZONES, measures=ProstateZones([10, 350])))
    site.review(page, job := site.desk.upload(paths))
    page.locator("#slice").fill("6")
    page.keyboard.press("t")
    for name, radius, centre in (("prostate", 9, (16, 14)), ("transition zone", 3, (16, 11))):
        page.get_by_label("Structure").select_option(name)
        circle(page, SLICE, centre, radius)
    sign(page)
    found = as_viewed(site, job)[6]
    assert (
        dice(found > 1, round_(9, (16, 14))) > 0.95 and dice(found == 3, round_(3, (16, 11))) > 0.85 and 1 not in found
    )


@pytest.mark.parametrize(
    "model",
    [lambda: Ball(task=FUNDUS, measures=Fundus()), lambda: open_task("fundus", "north")],
    ids=["corrected", "first"],
)
def test_a_disc_and_its_cup_are_traced_in_a_picture(page, site, tmp_path, model):
    site.restart(model())
    site.review(page, job := site.desk.upload([save_picture(photograph(), tmp_path / "eye.png")]))
    page.keyboard.press("t")
    for name, radius in (("disc", 14), ("cup", 7)):
        page.get_by_label("Structure").select_option(name)
        circle(page, (40, 56), (28, 20), radius)
    expect(page.locator("#findings")).to_contain_text("cup-to-disc ratio 0.50")
    sign(page)
    assert site.desk.file(job, "result.json").json["vertical_cup_to_disc_ratio"] == 0.5


def test_a_click_has_the_model_outline_the_other_of_two_glands(page, site, two_sites, phantoms, tmp_path):
    site.restart(
        model := open_model(two_sites / "sites/synthetic-b", {"image_size": 64})
    )  # as the scan is twice as wide
    scan, truth = (
        read_scan(phantoms / "new-scan", model.task),
        nib.load(phantoms / "new-scan-truth.nii.gz").get_fdata() > 0,
    )
    twins = Scan(np.concatenate([scan.voxels] * 2), scan.affine)
    site.review(page, job := site.desk.upload([save_volume(twins.voxels, tmp_path / "twins.nii", twins.affine)]))
    glands = [twins.as_viewed(np.concatenate(each)) for each in ((truth, truth & False), (truth & False, truth))]
    other = min(glands, key=lambda gland: dice(gland, as_viewed(site, job) > 0))
    number, row, column = np.argwhere(other).mean(0)
    page.locator("#slice").fill(str(round(number)))
    page.keyboard.press("l")
    page.mouse.click(*on_screen(page, other.shape[1:], (column, row)))
    expect(page.locator("#history-title")).to_have_text("History (2)")
    sign(page)
    assert dice(other, as_viewed(site, job) > 0) > 0.7 and site.desk.scan(job)["review"]["verdict"] == "accepted"
