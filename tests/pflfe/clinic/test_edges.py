"""Blank slices and margins are the scan's edge."""

import dataclasses

import numpy as np
import pytest

from data_prep.scan import Scan
from pflfe.clinic.edges import Edges
from pflfe.clinic.held_out import HeldOut, Trial
from pflfe.clinic.measures import Prostate, Regions
from tests.results import predicted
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
