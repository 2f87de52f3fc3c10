"""A scan whose patient changes or is stored twice, and what else the pages must say truly."""

import shutil

import nibabel as nib
import numpy as np
import pytest
from playwright.sync_api import expect

from data_prep.task import TargetClass
from pflfe.clinic.measures import Regions
from pflfe.service import backup
from tests.browser import sign
from tests.desk import Ball, Desk, series
from tests.support import PROSTATE

ALPHA = {"PatientName": "Alpha^Ann", "PatientID": "P600", "PatientBirthDate": "19550304"}
BETA = ALPHA | {"PatientName": "Beta^Bob", "PatientBirthDate": "19440506"}
NOBODY = ALPHA | {"PatientName": "Anonymous", "PatientBirthDate": ""}


@pytest.fixture
def study(tmp_path):
    return lambda who: series(tmp_path / who["PatientName"] / "a", **who)


@pytest.fixture
def asked(page):
    """The questions that the page has put, each of which is answered with yes."""
    page.agreeing = True
    return page.questions


def give_psa(desk, job, **fields):
    return desk.web.post(f"{desk.path(job)}/inputs", data={"psa": "15", **fields})


@pytest.mark.parametrize("how", ["unsigned", "signed", "by way of nobody", "given while it came"])
def test_a_psa_and_a_decision_stay_with_the_patient_that_they_were_for(desk, study, how):
    job = desk.receive(study(ALPHA))
    if how == "given while it came":
        desk.receive(study(BETA), work=False)
    seen = give_psa(desk, job).json
    if how == "signed":
        desk.correct(job)
        desk.deliver()
    if how == "by way of nobody":
        assert desk.open(desk.receive(study(NOBODY)))["psa"] == 15
    (row,) = desk.receive(study(BETA)) and desk.rows(unreviewed="true")
    assert (row["title"], row["psa"], row["review"], row["pacs"]) == ("Beta, Bob", None, None, "held")
    assert "Alpha, Ann, ID P600, born 1955-03-04" in row["doubt"] and "PSA" not in row["headline"]
    assert give_psa(desk, job, whose=seen["whose"]).json["code"] == "patient"
    assert desk.sign(row, doubt_mark="").json["code"] == "doubt"
    assert desk.sign(row, doubt_mark=row["doubt_mark"]).status_code == 200 and not desk.open(job)["doubt"]
    report = str(desk.dicom(job, "sr.dcm")) + desk.file(job, "report.html").text
    assert "another patient" in report and "Alpha" not in report and "psa" not in desk.file(job, "result.json").json


def test_a_correction_and_its_psa_come_back_with_their_patient_and_can_be_signed_for_the_other(desk, study):
    labels = desk.correct(job := desk.receive(study(ALPHA)), psa="15")
    signed = desk.open(job)["entry"]
    for who in (BETA, ALPHA):
        desk.receive(study(who))
    assert [desk.open(job)[key] for key in ("entry", "psa", "doubt", "outdated")] == [signed, 15, "", []]
    desk.receive(study(BETA))
    assert desk.open(job, signed)["review"]["signed_for"].startswith("Alpha")
    assert desk.sign(desk.open(job, signed)).json["psa"] is None and np.array_equal(desk.labels(job), labels)


def test_of_two_copies_each_names_the_other_until_one_is_rejected_and_one_signed(desk, study):
    desk.review(right := desk.upload(study(ALPHA)), "accepted")
    desk.review(wrong := desk.receive(study(BETA)), "accepted")
    desk.deliver()
    assert "Beta, Bob" in desk.open(right)["doubt"] and "Alpha, Ann" in desk.open(wrong)["doubt"]
    assert "FLAGGED" in desk.dicom(wrong, "sr.dcm").SeriesDescription
    assert [desk.open(job)["in_pacs"] for job in (right, wrong)] == [False, True]
    desk.review(wrong, "rejected", reason="Another patient's")
    assert desk.open(right)["doubt"] and not desk.open(wrong)["doubt"]
    assert desk.sign(desk.open(right)).json["changed"] and not desk.open(right)["doubt"]


@pytest.mark.parametrize("signed", [False, True])
def test_an_open_page_drops_the_psa_of_a_patient_who_has_changed_and_asks(page, site, study, asked, signed):
    desk = site.desk
    give_psa(desk, job := desk.receive(study(ALPHA)))
    if signed:
        desk.review(job, "accepted")
        desk.deliver()
    site.review(page, job)
    page.get_by_label("PSA").fill("16")
    desk.receive(study(BETA))
    expect(page.locator("#patient")).to_have_text("Beta, Bob")
    expect(page.get_by_label("PSA")).to_have_value("")
    expect(page.locator("#state")).to_have_text("Not signed for this patient" if signed else "Not signed")
    sign(page)
    assert "Alpha, Ann" in asked[0] and "Sign it for Beta, Bob" in asked[0] and desk.open(job)["review"]["psa"] is None
    desk.deliver()
    page.goto(site.address)
    with page.expect_event("dialog"):
        page.get_by_role("button", name="Delete").click()
    assert "The PACS keeps the report" in asked[-1]


@pytest.mark.parametrize("report", ["kept", "damaged"])
def test_a_decision_that_cannot_be_read_marks_its_scan_and_its_version_is_not_used_again(
    desk, archive, paths, tmp_path, report
):
    desk.review(job := desk.receive(paths), "accepted")
    backup.back_up(desk.folder, out := tmp_path / "copy")
    desk.deliver()
    lost = desk.store.root / job / "entries" / desk.review(job, "rejected").json["signed"]
    desk.deliver()
    shutil.copytree(out, desk.folder, dirs_exist_ok=True)
    for name in ["entry.json"] + ["sr.dcm"] * (report == "damaged"):
        (lost / name).write_text("{")
    (desk := desk.restarted()).deliver()
    (row,) = desk.rows(unreviewed="true")
    assert row["unaccounted"] and "cannot be read" in row["doubt"] and row["pacs"] == "held"
    assert "cannot be read" in desk.file(job, "report.html").text and len(archive.offers) == 3
    assert desk.sign(row).json["changed"] and not desk.restarted().open(job)["doubt"]
    desk.deliver()
    versions = [each.SeriesDescription.split()[3] for each in archive.offers if each.Modality == "SR"]
    assert versions == ["v2", "v3", "v4"]


def test_the_tally_follows_the_class_that_changed_most(tmp_path, paths):
    task = PROSTATE.__class__(**vars(PROSTATE) | {"classes": [TargetClass("wall"), TargetClass("cavity")]})
    job = (desk := Desk(tmp_path / "store", Ball(task=task, measures=Regions()))).upload(paths)
    labels = desk.labels(job)
    cavity = np.argwhere(labels == 2)
    labels[tuple(cavity[::2].T)] = 1  # the whole keeps its size
    desk.review(job, "corrected", nib.Nifti1Image(labels, desk.mask(job).affine))
    (tally,) = desk.web.get("/api/model").json["reviews"]
    assert tally["median_size_change_percent"] == pytest.approx(50) and len(cavity) % 2 == 0


def test_a_flag_that_a_correction_leaves_true_stays_a_flag(tmp_path, paths):
    job = (desk := Desk(tmp_path / "store", Ball(0.7, measures=Regions()))).upload(paths)
    labels, before = desk.labels(job), desk.open(job)
    labels[14:18, 12:16, 6] = 0
    desk.review(job, "corrected", nib.Nifti1Image(labels, desk.mask(job).affine))
    after = desk.open(job)
    assert "perhaps_cut" in {*before["flag_codes"]} & {*after["flag_codes"]}
    assert not [note for note in after["notes"] if "may end" in note]


def test_a_name_is_found_with_its_umlaut_written_out(desk, tmp_path):
    for seed, name in enumerate(("M\u00fcller", "Mueller", "Miller")):
        desk.upload(series(tmp_path / str(seed), str(seed), seed, PatientName=name, SpecificCharacterSet="ISO_IR 192"))
    assert [len(desk.rows(q=each)) for each in ("Mueller", "m\u00fcller", "Muller")] == [2, 2, 1]


def test_the_page_signs_on_no_plain_enter_and_says_only_what_is_so(page, site, tmp_path, asked):
    name = {"PatientName": "Montgomery-Smythe^Maximilian", "PatientBirthDate": "19550304", "AccessionNumber": "A" * 16}
    job = site.desk.receive(series(tmp_path / "a", **name))
    site.desk.upload(series(tmp_path / "b", "b", 1))
    page.set_viewport_size({"width": 1400, "height": 800})
    page.goto(site.address)
    page.locator("#search").fill("Montgomery")
    site.review(page, job, "Doctor Wilhelmina Featherstonehaugh")
    page.locator("#slice").fill("5")
    with page.expect_response(lambda answer: "editor=" in answer.url):
        page.keyboard.press("c")
    page.reload()
    expect(page.locator("#unsaved")).to_be_visible()
    assert page.locator("#others").is_hidden()
    page.get_by_label("Your name").press("Enter")
    page.get_by_label("PSA").fill("x")
    page.locator("#sign").click()
    expect(page.locator("#problem")).to_contain_text("must be a number")
    assert not site.desk.open(job)["review"]
    page.get_by_label("PSA").fill("4")
    expect(page.locator("#problem")).to_be_hidden()
    page.get_by_label("Then open the next").check()
    sign(page)
    expect(page.locator("#problem")).to_contain_text('No other scan that matches the search "Montgomery"')
    assert page.locator("#others").is_hidden()
    assert page.locator("#patient").evaluate("(name) => name.scrollWidth <= name.clientWidth")
