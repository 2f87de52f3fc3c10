"""The confidence limit and the intervals, from a site's held-out cases to each place that shows them."""

import csv
import json
import math
import shutil
from dataclasses import asdict

import numpy as np
import pytest

from data_prep.errors import InputError
from data_prep.scan import Scan
from data_prep.sites.datalist import load_site
from pflfe.clinic import batch
from pflfe.clinic.held_out import HeldOut, Trial
from pflfe.clinic.result import Review
from pflfe.clinic.result_folder import write_result
from pflfe.clinic.review import reviewed
from pflfe.clinic.site_model import open_model
from pflfe.clinic.trust import Checks
from tests.programs import call
from tests.support import PROSTATE


@pytest.fixture
def model(run):
    """Afresh for each test, as some change its calibration."""
    return open_model(run / "sites/synthetic-b", {"checks::overconfidence": 0})


def test_values_worked_out_on_paper():
    pairs = [(0.95, 0.9), (0.9, 0.8), (0.95, 0.9), (None, 0.0), (None, None)]
    fitted = HeldOut.fitted(Trial(patient, *pair) for patient, pair in zip("aabcd", pairs, strict=True))
    assert (fitted.cases, fitted.overconfidence, fitted.dice, fitted.patients) == pytest.approx((3, 2, 2.6 / 4, 3))
    assert fitted.confidence_limit(0.8) == pytest.approx(0.9)
    assert fitted.volume_factor(0.95) == pytest.approx(math.exp(1.8 * 0.1 * math.sqrt(4 / 3)))


def test_a_false_outline_raises_the_overconfidence_and_has_no_dice():
    fitted = HeldOut.fitted([Trial("a", 0.9, 0.9), Trial("b", 0.9, None)])
    assert (fitted.overconfidence, fitted.dice) == pytest.approx((1.1 / 0.2, 0.9))


@pytest.mark.parametrize("pairs", [[], [(None, 0.0)], [(1.0, 0.9)], [(0.9, 1.0)]])
def test_cases_that_say_nothing_of_the_error_give_no_overconfidence(pairs):
    assert HeldOut.fitted(Trial("a", *pair) for pair in pairs).overconfidence == 0


def test_an_ensemble_has_the_mean_of_the_members_that_were_tried_on_a_class():
    earlier = {"held_out": {"cases": 3, "overconfidence": 1.0}}  # as release 0.5.0 stored it, for all classes
    members = [earlier, {"held_out": {"classes": {"liver": asdict(HeldOut(4, 2.0, 0.9, 4))}}}, {}]
    assert HeldOut.stored({"members": members}, "liver") == HeldOut(4, 1.5, 0.9, 4, usual_edges=[])
    assert HeldOut.stored({"members": members}, "spleen") == HeldOut(3, 1.0, usual_edges=[])


def test_a_bundle_is_calibrated_on_its_validation_and_test_cases(model, data):
    site, errors, doubts = load_site(data / "synthetic-b"), [], []
    for case in site.section("validation") + site.section("test"):
        image, truth = case.read()
        result = model.examine(image)
        errors.append(1 - 2 * (result.labels & truth).sum() / (result.labels.sum() + truth.sum()))
        doubts.append(1 - result.as_json()["confidence"])
    stored = HeldOut.stored(model.reference, "prostate")
    expected = 2, sum(errors) / sum(doubts), 1 - np.mean(errors)
    assert (stored.cases, stored.overconfidence, stored.dice) == pytest.approx(expected)


@pytest.mark.parametrize(("expected_dice", "flagged"), [(0.79, True), (0.81, False)])
def test_an_outline_is_flagged_where_held_out_cases_suggest_a_low_dice(model, scan, expected_dice, flagged):
    sure = model.examine(scan).as_json()["confidence"]
    model.reference["held_out"] = {"cases": 5, "overconfidence": (1 - expected_dice) / (1 - sure)}
    assert ("unsure" in " ".join(model.examine(scan).findings.flags)) == flagged


@pytest.mark.parametrize(("own", "used"), [(None, HeldOut(0, 1.5)), (1.2, HeldOut(0, 1.5)), (2.0, HeldOut(3, 2.0))])
def test_a_sites_own_cases_can_only_raise_the_recipes_overconfidence(own, used):
    reference = {"held_out": asdict(HeldOut(3, own))} if own else {}
    assert Checks(overconfidence=1.5).calibration(reference, PROSTATE)["prostate"] == used


def test_the_common_model_has_the_recipes_interval(two_sites, scan):
    reported = open_model(two_sites / "shared", {"checks::overconfidence": 1.5}).examine(scan).as_json()
    factor, volume = math.exp(1.8 * 1.5 * (1 - reported["confidence"])), reported["volume_ml"]
    assert reported["volume_interval_ml"] == pytest.approx([volume / factor, volume * factor], rel=1e-3)
    assert "at least 1.5 times as large" in " ".join(reported["notes"])


@pytest.mark.parametrize("believed", [True, False])
def test_an_outline_that_the_model_does_not_believe_has_no_volume(model, scan, believed):
    model.checks.withhold_under = model.examine(scan).as_json()["confidence"] + (-0.01 if believed else 0.01)
    reported = (result := model.examine(scan, {"psa": 6})).as_json()
    assert ("not_believed" not in reported["flag_codes"]) == believed and result.labels.any()
    assert (reported["volume_ml"] is not None) == (reported["psa_density"] is not None) == believed


def test_the_interval_reaches_the_json_the_page_and_the_sr(model, scan, tmp_path):
    write_result(model.examine(scan, {"psa": 6}), tmp_path / "out")
    reported = json.loads((tmp_path / "out/result.json").read_text())
    volume, (least, most) = reported["volume_ml"], reported["volume_interval_ml"]
    assert least < volume < most and reported["psa_density_interval"] == pytest.approx([6 / most, 6 / least])
    page = (tmp_path / "out/report.html").read_text()
    assert f"{least:.1f} to {most:.1f}" in page and f"{6 / most:.3f} to {6 / least:.3f}" in page
    assert "from 2 held-out" in page
    status, text = call("dsrdump", "+Pc", "+Pl", tmp_path / "out/sr.dcm")
    for side, reach in (("upper", most - volume), ("lower", volume - least), ("upper", 6 / least - 6 / volume)):
        assert f'{side} measurement uncertainty")="{round(reach, 4)}' in text
    assert status == 0 and "Error" not in call("dciodvfy", tmp_path / "out/sr.dcm")[1]


def test_the_summary_of_a_batch_has_both_ends(model, data, tmp_path):
    batch.segment_path(model, data / "synthetic-b", tmp_path)
    rows = list(csv.DictReader((tmp_path / "summary.csv").read_text("utf-8-sig").splitlines()))
    assert len(rows) == 5
    for row in rows:
        interval = json.loads((tmp_path / row["scan"] / "result.json").read_text())["volume_interval_ml"]
        ends = [row["volume_ml_low"], row["volume_ml_high"]]
        assert list(map(float, ends)) == pytest.approx(interval, abs=1e-4) if interval else ends == ["", ""]


def test_a_withheld_volume_has_none(model, scan):
    reported = model.examine(Scan(scan.voxels[:, :, :8], scan.affine), {"psa": 6}).as_json()
    assert reported["volume_interval_ml"] is reported["psa_density_interval"] is None


def test_a_bundle_without_held_out_cases_says_so(model, scan):
    del model.reference["held_out"]
    reported = model.examine(scan).as_json()
    assert reported["volume_interval_ml"] is None and "no interval" in " ".join(reported["notes"])
    assert ("limit 0.8)" in " ".join(reported["flags"])) == (reported["confidence"] < 0.8)


@pytest.mark.parametrize("verdict", ["accepted", "corrected", "rejected"])
def test_only_the_models_own_outline_keeps_its_interval_after_a_review(model, scan, verdict):
    result = model.examine(scan, {"psa": 6})
    labels, earlier = np.roll(result.labels, verdict == "corrected", 0), result.as_json()
    signed = reviewed(
        scan,
        labels,
        model.task,
        model.measures,
        {"psa": 9},
        Review(verdict, "Reader", "2026-01-01T12:00:00+00:00", "north"),
        earlier,
    )
    (least, most), reported, kept = earlier["volume_interval_ml"], signed.as_json(), verdict == "accepted"
    assert reported["volume_interval_ml"] == ([least, most] if kept else None)
    assert reported["psa_density_interval"] == ([9 / most, 9 / least] if kept else None)
    assert ("interval" in " ".join(reported["notes"])) == kept


@pytest.mark.parametrize("damaged", [[1], {"classes": {"prostate": {"dice": "high"}}}, {"classes": 3}])
def test_a_damaged_calibration_is_refused_on_opening(run, tmp_path, damaged):
    path = shutil.copytree(run / "sites/synthetic-b", tmp_path / "model") / "models/reference.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"held_out": damaged}))
    with pytest.raises(InputError, match=r"reference\.json"):
        open_model(tmp_path / "model")
