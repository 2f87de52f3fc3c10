import numpy as np
import pytest
from scipy import ndimage
from skimage import draw, measure
from skimage.draw import polygon2mask

from data_prep.errors import InputError
from data_prep.scan import Scan
from pflfe.clinic.measures import Fundus, Polyps, Prostate
from pflfe.clinic.outlines import outlines
from tests.results import predicted
from tests.support import FUNDUS, POLYP, PROSTATE, disc
from transforms import CentreCrop

SCAN = Scan(np.ones((60, 60, 12)), np.diag([1.0, 2.0, 4.0, 1.0]))
PHOTOGRAPH = Scan(np.full((40, 56, 3), 150, np.uint8))


def box(*sides):
    labels = np.zeros(SCAN.shape, np.uint8)
    labels[sides or np.s_[10:50, 20:35, 2:7]] = 1
    return labels


def gland(labels, scan=SCAN, psa=None, **options):
    return Prostate([10, 350])(scan, predicted(scan, labels, **options), PROSTATE, {} if psa is None else {"psa": psa})


def values(findings):
    return {each.key: each.value for each in findings.measurements}


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1), (1, 2, 0)])
def test_a_box_of_40_by_30_by_20_mm_in_any_axis_order(axes):
    scan = Scan(SCAN.voxels.transpose(axes), SCAN.affine[:, [*axes, 3]])
    findings = gland(box().transpose(axes), scan, psa=6)
    expected = {"volume_ml": 24, "width_mm": 40, "height_mm": 30, "length_mm": 20, "ellipsoid_volume_ml": 12.48}
    assert values(findings) == pytest.approx(expected | {"psa": 6, "psa_density": 0.25})
    assert not findings.flags and not findings.notes


def test_psa_density_needs_a_psa_and_a_gland():
    assert "psa_density" not in values(gland(box()))
    assert values(gland(0 * box(), psa=6)) == {"volume_ml": None, "psa": 6, "psa_density": None}


@pytest.mark.parametrize(
    ("labels", "words"),
    [
        (box(*np.s_[:40, 20:35, 2:7]), "touches the edge"),
        (box() | box(*np.s_[10:50, 20:35, 8:10]), "skips slices"),
        (box() | box(*np.s_[10:50, 40:45, 2:7]), "2 separate parts"),
        (box(*np.s_[10:50, 20:35, 2:6]) | box(*np.s_[10:26, 20:35, :2]), "may end inside"),
        (box(*np.s_[10:50, 20:35, 1:6]) | box(*np.s_[20:30, 20:35, 0]), "may end inside"),
        (box(*np.s_[10:50, 20:35, 7:]), "ends inside"),
        (box(*np.s_[10:20, 20:35, 2:7]), "implausible"),
    ],
)
def test_each_geometric_flag(labels, words):
    (flag,) = gland(labels).flags
    assert words in flag


def test_the_edge_of_the_models_view_is_flagged_and_an_end_slice_only_noted():
    assert "field of view" in gland(box(), crop=CentreCrop(40)).flags[0]
    assert not gland(box(), crop=CentreCrop(50)).flags
    findings = gland(box(*np.s_[10:50, 20:35, 2:7]) | box(*np.s_[20:30, 20:35, :2]))
    assert "end slice" in findings.notes[0] and not findings.flags


def test_a_large_part_that_post_processing_removed_is_flagged():
    raw = (box() | box(*np.s_[10:50, 40:45, 2:7]))[None].astype(np.float32)
    assert "33% of this size" in gland(box(), probabilities=raw).flags[0]


def test_polyps_are_counted_and_sized_in_pixels_largest_first():
    labels = np.zeros((40, 56), np.uint8)
    labels[2:4, 2:4] = labels[10:22, 30:46] = 1
    findings = Polyps()(PHOTOGRAPH, predicted(PHOTOGRAPH, labels, POLYP), POLYP, {})
    assert values(findings) == pytest.approx({"polyp_count": 2, "area_percent": 8.75})
    first = findings.details["polyps"][0]
    assert first["box"] == {"left": 30, "top": 10, "width": 16, "height": 12}
    assert first["diameter_pixels"] == pytest.approx(20, abs=1)
    assert np.min(first["outline"], 0).tolist() == [29.5, 9.5]


def test_a_polyps_diameter_is_that_of_scikit_image():
    rng = np.random.default_rng(0)
    for _ in range(20):
        labels = (ndimage.gaussian_filter(rng.normal(size=(40, 56)), 1.5) > 0.1).astype(np.uint8)
        polyps = Polyps()(PHOTOGRAPH, predicted(PHOTOGRAPH, labels, POLYP), POLYP, {}).details["polyps"]
        parts = sorted(measure.regionprops(measure.label(labels)), key=lambda part: -part.area)
        expected = [part.feret_diameter_max for part in parts]
        assert [each["diameter_pixels"] for each in polyps] == pytest.approx(expected, abs=0.5)


def test_a_polyps_outline_is_not_that_of_a_ragged_hole_in_it():
    labels = np.zeros((40, 56), np.uint8)
    labels[5:35, 5:45] = 1
    labels[draw.disk((20, 25), 10)] = 0
    (polyp,) = Polyps()(PHOTOGRAPH, predicted(PHOTOGRAPH, labels, POLYP), POLYP, {}).details["polyps"]
    assert [np.min(polyp["outline"], 0).tolist(), np.max(polyp["outline"], 0).tolist()] == [[4.5, 4.5], [44.5, 34.5]]


def eye(labels, scan=PHOTOGRAPH, **options):
    findings = Fundus()(scan, predicted(scan, labels.astype(np.uint8), FUNDUS, **options), FUNDUS, {})
    return values(findings)["vertical_cup_to_disc_ratio"], " ".join(findings.flags)


def test_the_cup_to_disc_ratio_is_vertical():
    labels = np.zeros((40, 56))
    labels[10:30, 10:40], labels[15:23, 12:38] = 1, 2
    assert eye(labels) == (0.4, "")


def test_the_ratio_is_withheld_where_it_would_mislead():
    whole = 1 * disc(10) + disc(4)
    assert eye(0 * whole) == (None, "")
    shaded = Scan(PHOTOGRAPH.voxels * (np.arange(56) < 30)[:, None].astype(np.uint8))
    astray = np.stack([disc(10), disc(4) | disc(4, centre=(18, 45))]).astype(np.float32)
    for (ratio, flags), words in [
        (eye(np.roll(whole, -9, 0)), "cut off"),
        (eye(whole, shaded), "cut off"),
        (eye(1 * disc(10)), "No cup"),
        (eye(whole, probabilities=astray), "outside the disc"),
    ]:
        assert ratio is None and words in flags


def test_measurements_that_do_not_fit_the_task_are_refused():
    with pytest.raises(InputError, match=r"Fundus.*polyp.*Regions"):
        Fundus().check(POLYP)


@pytest.mark.parametrize("seed", range(10))
def test_outlines_refill_to_the_mask_with_its_holes(seed):
    region = np.random.default_rng(seed).random((13, 17)) < 0.6
    assert np.array_equal(sum(polygon2mask(region.shape, polygon) for polygon in outlines(region)) % 2, region)
