"""Blank slices and margins are the scan's edge."""

import dataclasses

import numpy as np
import pytest

from data_prep.scan import Scan
from data_prep.sites.datalist import load_site
from pflfe.clinic.edges import Edges
from pflfe.clinic.held_out import Drawn, HeldOut, Trial
from pflfe.clinic.measures import Prostate, Regions
from pflfe.clinic.result import Result, Review
from pflfe.clinic.review import reviewed
from pflfe.runs.calibration import drawn_in
from tests.results import CARD, predicted
from tests.support import POLYP, PROSTATE, disc

SHAPE, AFFINE = (60, 60, 12), np.diag([1.0, 2.0, 4.0, 1.0])
TISSUE = np.random.default_rng(0).uniform(50, 100, SHAPE)
GLAND = np.zeros(SHAPE, np.uint8)
GLAND[10:50, 20:35, 2:9] = 1
ACROSS, DOWN, THROUGH = np.indices(SHAPE)


def blanked(where, fill=0, axes=(0, 1, 2)):
    """The scan, and what is left of the gland in it."""
    scan = Scan(np.where(where, fill, TISSUE).transpose(axes), AFFINE[:, [*axes, 3]])
    return scan, (GLAND * ~where).transpose(axes)


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1)])
@pytest.mark.parametrize("fill", [0, -1024])
@pytest.mark.parametrize(
    ("where", "code"),
    [
        (THROUGH > 5, "gland_cut"),
        (THROUGH < 5, "gland_cut"),
        (THROUGH == 6, "gland_cut"),
        (ACROSS > 30, "gland_at_edge"),
        (ACROSS + DOWN > 70, "gland_at_edge"),
        (ACROSS + 10 * THROUGH > 100, "gland_at_edge"),
    ],
    ids=["above", "below", "one slice", "a margin", "a corner", "an oblique end"],
)
def test_a_gland_that_a_blank_area_cuts_has_no_volume(where, code, fill, axes):
    scan, labels = blanked(where, fill, axes)
    findings = Prostate([10, 350])(scan, predicted(scan, labels), PROSTATE, {})
    assert code in [flag.code for flag in findings.flags] and findings.value("volume_ml") is None


@pytest.mark.parametrize(
    "where",
    [THROUGH > 9, ACROSS > 55, np.hypot(ACROSS - 30, DOWN - 40) < 6],
    ids=["slices beyond it", "a margin beyond it", "the black of a rectal balloon"],
)
def test_a_whole_gland_beside_a_blank_area_is_measured(where):
    scan = blanked(where)[0]
    findings = Prostate([10, 350])(scan, predicted(scan, GLAND), PROSTATE, {})
    assert not findings.flags and findings.value("volume_ml") == pytest.approx(40 * 30 * 28 / 1000)


@pytest.mark.parametrize(("where", "code"), [(THROUGH > 5, "perhaps_cut"), (ACROSS > 30, "at_edge")])
@pytest.mark.parametrize("held_out_so", [0, 1, 3])
def test_any_class_at_an_edge_is_flagged_unless_several_held_out_scans_were_like_that(where, code, held_out_so):
    scan, labels = blanked(where)
    edges = list(Edges(scan, PROSTATE).reached_by(labels > 0))
    held_out = HeldOut.fitted(Trial(str(number), 0.9, 0.9, edges * (number < held_out_so)) for number in range(6))
    prediction = dataclasses.replace(predicted(scan, labels), held_out={"prostate": held_out})
    findings, unusual = Regions()(scan, prediction, PROSTATE, {}), held_out_so < 2
    assert [flag.code for flag in findings.flags] == [code] * unusual and bool(findings.unbounded) == unusual


@pytest.mark.parametrize(
    ("slices", "blank", "flagged"),
    [(np.s_[:6], 99, False), (np.s_[5:], 99, True), (np.s_[:], 6, True)],
    ids=["the usual end", "the other end", "padding at the usual end"],
)
def test_what_is_usual_at_one_end_excuses_neither_the_other_nor_padding(slices, blank, flagged):
    usual = Edges(Scan(TISSUE[..., :7], AFFINE), PROSTATE).reached_by(GLAND[..., :7] > 0)
    whole, labels = blanked(blank <= THROUGH)
    scan, held_out = Scan(whole.voxels[..., slices], AFFINE), {"prostate": HeldOut(usual_edges=list(usual))}
    findings = Regions()(
        scan, dataclasses.replace(predicted(scan, labels[..., slices]), held_out=held_out), PROSTATE, {}
    )
    assert [flag.code for flag in findings.flags] == ["perhaps_cut"] * flagged


def test_the_black_bar_of_a_picture_is_its_edge():
    pixels, region = np.full((40, 56, 3), 150, np.uint8), disc(8)
    pixels[0, 0] = 200
    assert Edges(Scan(pixels), POLYP).reached_by(region) == {}
    pixels[:, 32:] = region[:, 32:] = 0
    assert Edges(Scan(pixels), POLYP).reached_by(region) == {"blank margin": "side"}


def test_a_model_withholds_the_volume_of_a_scan_whose_upper_half_is_padding(model, scan):
    reported = model.examine(Scan(scan.voxels * (np.arange(scan.shape[2]) < 7), scan.affine), {"psa": 6}).as_json()
    assert reported["volume_ml"] is reported["volume_interval_ml"] is reported["psa_density"] is None
    assert {"gland_cut", "gland_perhaps_cut"} & set(reported["flag_codes"])


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1)])
def test_a_whole_scan_between_blank_slices_gets_the_result_of_the_scan_alone(model, scan, axes):
    margins = [(0, 0), (0, 0), (5, 2)]
    padded = Scan(np.pad(scan.voxels, margins).transpose(axes), scan.affine[:, [*axes, 3]])
    alone, between = model.examine(Scan(scan.voxels, scan.affine)), model.examine(padded)
    assert np.array_equal(between.labels, np.pad(alone.labels, margins).transpose(axes))
    assert np.array_equal(model.segmenter.segment(model.network, padded), between.labels)  # as MONAI Label asks
    assert between.findings.flags == alone.findings.flags
    assert between.findings.values() == pytest.approx(alone.findings.values())


def test_a_structure_that_usually_tapers_into_an_end_is_flagged_where_it_is_widest_there():
    scan, tapering = Scan(TISSUE[..., :7], AFFINE), GLAND[..., :7].copy()
    tapering[26:, :, 6] = 0
    held_out = {"prostate": HeldOut(usual_edges=list(Edges(scan, PROSTATE).reached_by(tapering > 0)))}
    for labels, codes in ((tapering, []), (GLAND[..., :7], ["perhaps_cut"])):
        findings = Regions()(scan, dataclasses.replace(predicted(scan, labels), held_out=held_out), PROSTATE, {})
        assert [flag.code for flag in findings.flags] == codes and "within the scan" in findings.headline


def codes_of(scan, labels, held_out):
    prediction = dataclasses.replace(predicted(scan, labels), held_out=held_out)
    return [flag.code for flag in Regions()(scan, prediction, PROSTATE, {}).flags]


@pytest.mark.parametrize(("slices", "codes"), [(7, []), (5, ["perhaps_cut"])])
def test_an_outline_at_its_usual_end_is_flagged_when_it_is_shorter_than_the_sites_masks(slices, codes):
    whole = Edges(Scan(TISSUE[..., :7], AFFINE), PROSTATE)
    drawn = whole.reached_by(GLAND[..., :7] > 0), whole.length_of(GLAND[..., :7] > 0)
    held_out = HeldOut.fitted([], [Drawn(str(number), *drawn) for number in range(5)])
    assert held_out.least_length == pytest.approx(20 * np.exp(-0.25))  # five slices of 4 mm, and the least deviation
    assert codes_of(Scan(TISSUE[..., :slices], AFFINE), GLAND[..., :slices], {"prostate": held_out}) == codes


def test_where_a_class_usually_meets_the_margin_another_may_graze_it_and_not_be_cut_by_it():
    held_out, (cut, half) = {"skin": HeldOut(usual_edges=["blank margin"])}, blanked(ACROSS > 30)
    grazed = blanked((np.flatnonzero(GLAND.any((1, 2)))[-1] < ACROSS) & (DOWN > 30))[0]
    assert codes_of(grazed, GLAND, {}) == codes_of(cut, half, held_out) == ["at_edge"]
    assert codes_of(grazed, GLAND, held_out) == []


def test_a_corrected_outline_is_excused_the_edges_that_the_models_was():
    scan, labels = Scan(TISSUE[:30], AFFINE), GLAND[:30]
    prediction = dataclasses.replace(predicted(scan, labels), held_out={"prostate": HeldOut(usual_edges=["rim"])})
    earlier = Result(scan, labels, Regions()(scan, prediction, PROSTATE, {}), PROSTATE, Regions(), CARD).as_json()
    review = Review("corrected", "A", "2024", "x")
    assert not reviewed(scan, labels, PROSTATE, Regions(), {}, review, earlier).findings.flags
    del earlier["usual_edges"]
    assert reviewed(scan, labels, PROSTATE, Regions(), {}, review, earlier).as_json()["flag_codes"] == ["at_edge"]


def test_a_bundle_learns_its_usual_length_from_the_training_masks(data):
    site = load_site(data / "synthetic-b")
    cases = site.outlined("training", 0)
    lengths = [
        np.count_nonzero(labels.any((0, 1))) * scan.spacing[2] for scan, labels in (case.read() for case in cases)
    ]
    assert sorted(each.length for each in drawn_in(cases, PROSTATE)["prostate"]) == pytest.approx(sorted(lengths))
