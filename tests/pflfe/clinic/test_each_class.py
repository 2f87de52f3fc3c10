"""Each class has its own confidence, calibration, flags and interval. A stand-in gives the probabilities."""

import math
from dataclasses import asdict
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from data_prep.remarks import Remark
from data_prep.scan import Scan
from data_prep.task import TargetClass, Task
from pflfe.clinic.held_out import Drawn, HeldOut, Trial, without_scores_of_few
from pflfe.clinic.measures import Polyps, ProstateZones, Regions
from pflfe.clinic.report import render_report
from pflfe.clinic.result import Review
from pflfe.clinic.review import reviewed
from pflfe.clinic.site_model import SiteModel
from pflfe.clinic.trust import Checks
from pflfe.runs.calibration import fitted_to
from tests.results import CARD, predicted
from tests.support import POLYP, PROSTATE, ZONES, disc

HEART = Task("heart", "volume", [TargetClass("wall"), TargetClass("left_ventricle"), TargetClass("right_ventricle")])
SCAN = Scan(np.ones((60, 60, 12)), np.diag([1.0, 2.0, 4.0, 1.0]))
LABELS = np.zeros(SCAN.shape, np.uint8)
LABELS[10:40, 20:30, 2:7] = np.arange(1, 4).repeat(10)[:, None, None]  # 4 mL each


def examined(confidences, held_out=None, task=HEART, measures=None, scan=SCAN, labels=LABELS, checks=None):
    """Under the limits of a task of one's own. A probability p in a region gives a confidence of 2p / (1 + p)."""
    chances = np.stack([own * sure / (2 - sure) for own, sure in zip(task.regions(labels), confidences, strict=True)])
    model = object.__new__(SiteModel)
    model.task, model.measures, model.checks = task, measures or Regions(), checks or Checks(min_confidence=None)
    model.card, model.keeps_probabilities, model.network = CARD, False, torch.nn.Identity()
    model.segmenter = SimpleNamespace(predict=lambda *_: predicted(scan, labels, task, chances))
    model.reference = {"held_out": {"classes": {name: asdict(own) for name, own in (held_out or {}).items()}}}
    return model.examine(scan)


def test_two_sure_classes_do_not_hide_an_unsure_one():
    reported = examined([0.99, 0.85, 0.99]).as_json()
    assert reported["flags"] == ["The model is unsure of the left ventricle (confidence 0.85, limit 0.9)."]
    assert reported["confidence"] == pytest.approx(0.85)
    assert list(reported["confidence_by_class"].values()) == pytest.approx([0.99, 0.85, 0.99])


def test_each_interval_follows_from_its_own_class():
    reported = examined([0.99, 0.95, 0.95], {"right_ventricle": HeldOut(3, 3.0, 0.85, 3)}).as_json()
    errors = {"wall": 2 * 0.01, "left_ventricle": 2 * 0.05, "right_ventricle": 1.1 * 3 * 0.05 * math.sqrt(4 / 3)}
    for name, error in errors.items():
        factor = math.exp(1.8 * error)
        assert reported[f"{name}_volume_interval_ml"] == pytest.approx([4 / factor, 4 * factor])


def test_lucky_held_out_cases_lower_no_limit_and_only_the_class_that_is_not_believed_is_withheld():
    lucky = dict.fromkeys(HEART.class_names, HeldOut(4, 0.22, 0.97, 4))
    result = examined([0.99, 0.65, 0.88], lucky)
    reported = result.as_json()
    assert reported["flag_codes"] == ["not_believed", "unsure"]
    assert [own["volume_ml"] for own in reported["classes"].values()] == pytest.approx([4, None, 4])
    assert reported["left_ventricle_volume_ml"] is reported["left_ventricle_volume_interval_ml"] is None
    assert reported["volume_ml"] is None and "left ventricle are withheld" in render_report(result, "scan")


@pytest.mark.parametrize(("dice", "kind"), [(0.57, "flags"), (0.72, "notes"), (0.85, None)])
def test_a_class_that_tested_poorly_says_so_however_sure_the_model_is(dice, kind):
    reported = examined([0.999] * 3, {"left_ventricle": HeldOut(6, 2.5, dice, 6)}).as_json()
    said = [each for each in ("flags", "notes") if any("left ventricle" in text for text in reported[each])]
    assert said == [kind] * bool(kind) and (not kind or f"{dice:.2f}" in " ".join(reported[kind]))


def test_a_class_that_is_not_outlined_beside_others_is_flagged():
    reported = examined([0.99] * 3, labels=LABELS * (LABELS != 2)).as_json()
    assert reported["flags"] == ["No left ventricle was outlined."] and reported["wall_volume_ml"] == pytest.approx(4)


@pytest.mark.parametrize(
    ("unsure", "withheld"), [(1, {"peripheral_zone", "transition_zone"}), (0, {*ZONES.class_names})]
)
def test_a_zone_that_is_not_believed_takes_the_other_with_it_and_the_gland_both(unsure, withheld):
    confidences = np.where(np.arange(3) == unsure, 0.6, 0.99)
    result = examined(confidences, task=ZONES, measures=ProstateZones([1, 350]), labels=LABELS.clip(2) * (LABELS > 0))
    assert result.findings.withheld == withheld and result.findings.value("transition_zone_volume_ml") is None
    assert (result.findings.value("volume_ml") is None) == (result.findings.value("width_mm") is None) == (unsure == 0)


def test_a_polyp_that_is_not_believed_keeps_its_outline_and_has_no_size_even_once_accepted():
    picture, labels = Scan(np.full((40, 56, 3), 150, np.uint8)), disc(8).astype(np.uint8)
    result = examined([0.6], task=POLYP, measures=Polyps(), scan=picture, labels=labels)
    accepted = reviewed(picture, labels, POLYP, Polyps(), {}, Review("accepted", "A", "2024", "x"), result.as_json())
    for own in (result, accepted):
        (polyp,) = own.as_json()["polyps"]
        assert polyp["outline"] and polyp["diameter_pixels"] is own.as_json()["area_percent"] is None
        assert "its size is withheld" in render_report(own, "frame")


@pytest.mark.parametrize("doubt", ["unlike_training", "coarse_pixels", "mirrored"])
def test_a_scan_of_another_kind_has_no_interval_and_no_volume_where_the_model_is_unsure(doubt, monkeypatch):
    monkeypatch.setattr("pflfe.clinic.trust._wrong_kind", lambda *_: [Remark(doubt, "It is odd.")])
    reported = examined([0.99, 0.85, 0.99]).as_json()
    assert [own["volume_ml"] for own in reported["classes"].values()] == pytest.approx([4, None, 4])
    assert reported["wall_volume_interval_ml"] is None and "no interval" in " ".join(reported["notes"])


def test_a_class_is_calibrated_only_on_the_cases_that_drew_it():
    said = {"confidence_by_class": {"cord": 0.9, "mandible": 0.9}, "edges_reached": {}, "padded": False}
    cases = [
        {"group": "a", "classes": {"cord": {"dice": 0.7}, "mandible": {"dice": 0.9}}, **said},
        {"group": "b", "classes": {"cord": {"dice": 0.5}}, **said},
    ]
    reference = fitted_to(cases)
    cord, mandible = (HeldOut.stored(reference, name) for name in ("cord", "mandible"))
    assert (cord.overconfidence, cord.dice, mandible.overconfidence, mandible.dice) == pytest.approx((4, 0.6, 1, 0.9))
    handed_on = without_scores_of_few({"members": [reference]}, 2)
    assert [HeldOut.stored(handed_on, name).dice for name in ("cord", "mandible")] == pytest.approx([0.6, None])
    cases[0]["classes"]["mandible"]["dice"] = 0.4
    mandible = HeldOut.stored(without_scores_of_few(fitted_to(cases), 2), "mandible")
    assert examined([0.999] * 3, {"wall": mandible}).as_json()["flags"][0].count("poorly when") and not mandible.dice


@pytest.mark.parametrize(("usual", "limit"), [(0.97, 0.9), (0.92, 0.9), (0.87, 0.83), (0.7, 0.72)])
def test_a_class_that_is_usually_less_sure_has_a_lower_limit_down_to_a_floor(usual, limit):
    held_out = {"wall": HeldOut(6, 1.0, 0.85, 6, usual)}
    codes = [examined([limit + step, 0.99, 0.99], held_out).as_json()["flag_codes"] for step in (-0.005, 0.005)]
    assert codes == [["unsure"], []]


def test_poor_outlines_do_not_say_which_confidence_is_usual():
    poor = [Trial("b", 0.6, 0.3), Trial("c", 0.7, None)]
    assert HeldOut.fitted(poor).confidence is None
    assert HeldOut.fitted([*poor, Trial("a", 0.9, 0.9), Trial("e", 0.8, 0.8), Trial("d", 0.82, 0.7)]).confidence == 0.82


@pytest.mark.parametrize(("usual", "limit"), [(0.98, 0.95), (0.95, 0.92), (0.85, 0.81)])
def test_a_very_overconfident_class_is_not_flagged_at_its_usual_confidence(usual, limit):
    assert HeldOut(4, 4.0, 0.8, 4, usual).confidence_limit(0.8) == pytest.approx(limit)


@pytest.mark.parametrize("overconfidence", [1.2, 3.0])
def test_a_published_model_of_few_patients_does_not_hold_both_factors_of_their_dice(overconfidence):
    reference = {"held_out": {"classes": {"wall": asdict(HeldOut(2, overconfidence, 0.85, 2, 0.9))}}}
    told = HeldOut.stored(without_scores_of_few(reference, 5), "wall")
    assert told.dice is None and bool(told.confidence) != bool(told.overconfidence)


@pytest.mark.parametrize(("dice", "poor"), [((0.0, 0.7, 0.8), False), ((0.3, 0.5, 0.9), True), ((0.2,), True)])
def test_one_failure_among_fair_outlines_does_not_make_a_class_poor(dice, poor):
    fitted = HeldOut.fitted(Trial(str(own), 0.9, own) for own in dice)
    members = {"members": [{"held_out": {"classes": {"wall": asdict(fitted)}}}, {}]}
    assert fitted.dice < 0.6 and fitted.poor == HeldOut.stored(members, "wall").poor == poor


@pytest.mark.parametrize(("lacking", "codes"), [(1, ["no_outline"]), (2, [])])
def test_a_class_that_the_sites_patients_often_lack_raises_no_flag_when_it_is_not_outlined(lacking, codes):
    held_out = HeldOut.fitted([], [Drawn(str(number), (), 20.0 * (number >= lacking)) for number in range(10)])
    reported = examined([0.99] * 3, {"left_ventricle": held_out}, labels=LABELS * (LABELS != 2)).as_json()
    assert reported["flag_codes"] == codes and "No left ventricle" in " ".join(reported["flags"] + reported["notes"])


@pytest.mark.parametrize("limits", [{"min_confidence": 0.1}, {"min_dice": 0.1}, {"max_distance": 99}, {}])
def test_a_model_with_looser_checks_says_so_in_every_output(limits):
    result = examined([0.99] * 3, checks=Checks(**limits))
    for said in (result.as_json()["notes"], result.statement(), [render_report(result, "scan")]):
        assert " ".join(said).count("checks are looser") == len(limits)
    assert all(key in " ".join(result.statement()) for key in limits)


@pytest.mark.parametrize(("value", "withheld"), [(70, True), (100, False)], ids=["painted", "clipped"])
def test_an_outline_of_one_grey_value_in_an_mr_scan_has_no_volume(value, withheld):
    labels = LABELS.clip(max=1)
    scan = Scan(np.where(labels, value, np.random.default_rng(0).uniform(50, 100, labels.shape)), SCAN.affine)
    reported = examined([0.99], task=PROSTATE, scan=scan, labels=labels).as_json()
    assert reported["flag_codes"] == ["painted_over"] * withheld and (reported["volume_ml"] is None) == withheld
