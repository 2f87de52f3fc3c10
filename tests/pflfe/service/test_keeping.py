"""The review page's three rules in a browser, case by case. test_any_hand.py holds them in any order."""

import time

import numpy as np
import pytest
from playwright.sync_api import expect

from data_prep.phantoms import write_dicom_series
from data_prep.scan import Scan
from pflfe.clinic.measures import Regions
from pflfe.clinic.site_model import open_task
from pflfe.service.accounts import set_account
from tests.browser import PASSWORD, labels_on, on_screen, open_review, sign, sign_in
from tests.desk import AFFINE, SHAPE, Ball, ball, series
from tests.programs import free_port
from tests.support import save_volume, slow_but

DAYS = ("20240101", "20200101")


@pytest.fixture
def job(site, paths, tmp_path):
    return site.desk.upload(paths + series(tmp_path / "a/t1", seed=1, SeriesNumber=2, EchoTime=10))


@pytest.fixture
def accounts(site):
    def accounts(**keys):
        for name in ("Reader A", "Reader B"):
            set_account(site.desk.folder, name, PASSWORD)
        site.desk.keys |= keys
        site.restart()

    return accounts


def clear_a_slice(page):
    page.locator("#slice").fill("3")
    page.keyboard.press("c")
    return labels_on(page)


def signed_labels(site, job):
    return Scan(labels := site.desk.labels(job), site.desk.mask(job).affine).as_viewed(labels)


@pytest.mark.parametrize("keys", slow_but("Control Enter", "Enter"))
def test_a_held_key_signs_one_patient(page, site, tmp_path, keys):
    jobs = [site.desk.upload(series(tmp_path / name, name, seed)) for seed, name in enumerate("abc")]
    site.review(page, jobs[2])
    page.get_by_label("Then open the next").check()
    page.locator("#sign").focus()
    for key in keys.split():
        page.keyboard.down(key)
    expect(page.locator("#others")).to_contain_text("This is the next one")
    expect(page.locator("#sign")).to_be_enabled()
    page.locator("#sign").focus()
    for _ in range(5):
        page.keyboard.down("Enter")
        page.wait_for_timeout(100)
    assert [bool(row["review"]) for row in site.desk.rows()] == [True, False, False]


def test_a_held_key_does_not_answer_the_question_that_it_brings_up(page, site, job):
    site.desk.review(job, "rejected", reviewer="Reader B", reason="Wrong organ")
    site.review(page, job)
    page.keyboard.down("Control")
    page.keyboard.down("Enter")
    page.wait_for_timeout(300)
    assert not page.questions
    with page.expect_event("dialog"):
        page.keyboard.up("Enter")
    assert "Reader B (name typed, not checked)" in page.questions[0]


def test_typing_stays_in_its_field_wherever_the_pointer_goes(page, site, job):
    site.review(page, job)
    before = labels_on(page)
    for opener, field, text in (("#psa", "#psa", "6.5"), ("#reject", "#reason", "cut off, c.f. 2")):
        page.locator(opener).click()
        page.locator("#main").hover()
        page.mouse.wheel(0, 100)
        page.keyboard.type(text)
        expect(page.locator(field)).to_have_value(text)
    page.locator("#patient").click()
    page.keyboard.type("c.")
    assert np.array_equal(labels_on(page), before)


def test_a_series_that_is_chosen_and_not_shown_and_a_hidden_outline_are_not_signed(page, site, job):
    site.review(page, job)
    page.get_by_label("Series").select_option(index=2)
    page.locator("#sign").click()
    expect(page.locator("#problem")).to_contain_text("not shown yet")
    page.get_by_label("Series").select_option(index=1)
    page.get_by_label("Outline", exact=True).uncheck()
    page.locator("#sign").click()
    expect(page.locator("#problem")).to_contain_text("was hidden")
    assert not site.desk.job(job)["reviews"]
    sign(page)


def test_a_choice_made_while_the_series_is_segmented_stays(page, site, job):
    site.review(page, job)
    held = []
    page.route("**/view?*", lambda route: held.append(route))
    page.get_by_label("Series").select_option(index=2)
    with page.expect_request("**/view?*"):
        page.get_by_role("button", name="Update the result").click()
    (chosen,) = page.get_by_label("Series").select_option(index=1)
    with page.expect_response("**/series?*"):
        page.unroute("**/view?*")
    expect(page.locator("#again")).to_be_visible()
    expect(page.get_by_label("Series")).to_have_value(chosen)


def test_a_tab_never_signs_as_the_reader_of_another_unasked(page, site, job, accounts):
    accounts()
    page.goto(site.address)
    sign_in(page)
    page.get_by_role("link", name="Review").click()
    expect(page.locator("#sign")).to_have_text("Accept and sign as Reader A")
    page.route("**/api/session", lambda route: route.abort())  # so it has not heard of the other yet
    page.context.request.post(f"{site.address}api/session", form={"name": "Reader B", "password": PASSWORD})
    with page.expect_response("**/review") as answer:
        page.locator("#sign").click()
    assert answer.value.json()["code"] == "reader"
    page.unroute("**/api/session")
    expect(page.locator("#sign")).to_have_text("Accept and sign as Reader B")
    with page.expect_event("dialog"):
        page.locator("#sign").click()
    assert "no longer as Reader A" in page.questions[0] and not site.desk.store.find(job).scans[0].decided


def test_going_back_changes_nothing_and_a_replaced_decision_says_so(page, site, job):
    site.desk.review(job, "accepted", psa="4")
    site.desk.review(job, "rejected", reviewer="Reader B", reason="Wrong organ")
    before = site.desk.rows()
    site.review(page, job)
    page.locator("#history-title").click()
    for place, badge in ((1, "Replaced"), (2, "Not signed")):
        page.locator("#history li").nth(place).get_by_role("button", name="Go back").click()
        expect(page.locator("#state .badge")).to_have_text(badge)
        assert "Signed:" not in page.inner_text("#findings") and "still stands" in page.inner_text("#findings")
    page.reload()
    expect(page.locator("#state .badge")).to_have_text("Not signed")
    entry = page.url.partition("entry=")[2]
    assert {link.get_attribute("href")[-len(entry) :] for link in page.locator("#links a").all()} == {entry}
    assert site.desk.rows() == before
    page.agreeing = True
    page.get_by_label("Your name").fill("Reader A")
    sign(page)
    assert site.desk.file(job, "result.json").json["psa"] == 4


def test_a_psa_is_kept_on_leaving_and_a_colleagues_is_replaced_only_after_a_question(page, site, job):
    site.review(page, job)
    page.get_by_label("PSA").fill("6,5")
    page.get_by_role("link", name="Worklist").click()
    page.get_by_role("link", name="Review").click()
    expect(page.get_by_label("PSA")).to_have_value("6.5")
    expect(page.locator("#findings")).to_contain_text("PSA density")
    page.get_by_label("PSA").fill("7")
    site.desk.web.post(f"{site.desk.path(job)}/inputs", data={"psa": "9"})
    assert not page.questions
    page.keyboard.press("Enter")
    expect(page.get_by_label("PSA")).to_have_value("9")
    assert "PSA 9. Replace that with your PSA 7?" in page.questions[0] and site.desk.scan(job)["psa"] == 9


def test_strokes_outlast_a_reload_another_tabs_work_and_a_colleagues_signature(page, site, job):
    site.review(page, job)
    before, drawn = labels_on(page), clear_a_slice(page)
    other = page.context.new_page()
    open_review(other, page.url, "Reader B")
    other.get_by_label("PSA").fill("5")
    sign(other)
    site.desk.again(job, series="2")
    expect(page.get_by_label("PSA")).to_have_value("5")
    page.agreeing = True
    page.reload()
    expect(page.locator("#state")).to_have_text("Unsaved changes")
    for key, labels in (("Control+z", before), ("Control+y", drawn)):
        page.keyboard.press(key)
        assert np.array_equal(labels_on(page), labels)
    sign(page)
    assert "Accepted by Reader B" in page.questions[-1] and np.array_equal(signed_labels(site, job), drawn)
    assert site.desk.scan(job)["review"]["psa"] == 5


def test_a_psa_that_came_with_a_colleagues_signature_is_not_overwritten_unseen(page, site, job):
    site.review(page, job)
    page.route("**/api/session", lambda route: None, times=1)  # the page hears no news while this poll hangs
    with page.expect_request("**/api/session"):
        pass
    site.desk.review(job, "accepted", reviewer="Reader B", psa="5")
    page.agreeing = True
    page.locator("#sign").click()
    expect(page.get_by_label("PSA")).to_have_value("5")
    sign(page)
    assert [each["psa"] for each in site.desk.job(job)["reviews"]] == [5, 5]


def test_signing_an_earlier_study_lets_todays_be_signed_again(page, site, tmp_path):
    today, earlier = (site.desk.upload(series(tmp_path / day, seed=int(day), StudyDate=day)) for day in DAYS)
    for job in (today, earlier):
        site.desk.review(job, "accepted")
    site.review(page, today)
    expect(page.locator("#findings")).to_contain_text("Sign again for a report that compares")
    sign(page)
    expect(page.locator("#findings")).not_to_contain_text("Sign again")
    assert "2020-01-01" in site.desk.file(today, "report.html").text


def test_a_signature_whose_answer_was_lost_is_not_made_twice(page, site, job):
    site.review(page, job)
    clear_a_slice(page)
    page.route("**/review", lambda route: (route.fetch(), route.abort()), times=1)
    page.agreeing = True
    with page.expect_event("requestfailed"):
        page.locator("#sign").click()
    sign(page)
    expect(page.locator("#state")).to_contain_text("Corrected")
    assert len(site.desk.job(job)["reviews"]) == 1


@pytest.mark.slow
def test_reading_by_keyboard_keeps_the_session_and_the_sign_in_hides_the_title(page, site, job, accounts):
    accounts(session_minutes=0.07)
    page.goto(site.address)
    sign_in(page)
    page.get_by_role("link", name="Review").click()
    expect(page).to_have_title("SYNTHETIC, PHANTOM: review")
    end = time.monotonic() + 6
    while time.monotonic() < end:
        page.keyboard.press("ArrowDown")
        page.wait_for_timeout(300)
    assert not page.locator("dialog").count()
    expect(page).to_have_title("Sign in")
    sign_in(page)
    expect(page).to_have_title("SYNTHETIC, PHANTOM: review")


def test_a_reader_changes_their_password(page, site, accounts):
    accounts()
    page.goto(site.address)
    sign_in(page)
    page.get_by_role("button", name="Change password").click()
    page.get_by_label("Present password").fill(PASSWORD)
    page.get_by_label("New password").fill(new := "some other plain words")
    page.get_by_label("The new one again").press_sequentially("other\n")
    expect(page.locator("dialog")).to_contain_text("differ")
    page.get_by_label("The new one again").fill(new)
    page.keyboard.press("Enter")
    expect(page.locator("#reader")).to_contain_text("Password changed")
    assert site.desk.web.post("/api/session", data={"name": "Reader A", "password": new}).status_code == 200


def test_an_upload_is_named_and_can_be_discarded(page, site, job, tmp_path):
    site.review(page, job)
    before = labels_on(page)
    page.set_input_files("#correction", save_volume(ball(SHAPE, 0.3), tmp_path / "mine.nii", AFFINE))
    expect(page.locator("#work")).to_contain_text("From mine.nii")
    page.agreeing = True
    page.get_by_role("button", name="Discard").click()
    expect(page.locator("#unsaved")).to_be_hidden()
    assert np.array_equal(labels_on(page), before)


def test_a_rejected_blank_cannot_be_accepted(page, site, paths):
    site.restart(open_task("prostate", "north"))
    site.desk.review(job := site.desk.upload(paths), "rejected", reason="Blurred")
    site.review(page, job)
    expect(page.locator("#sign")).to_have_text("Sign as empty")


def test_each_lesion_is_listed_and_leads_to_its_slice(page, site, paths):
    site.restart(Ball(0.2, measures=Regions(lesions=[1])))
    site.review(page, site.desk.upload(paths))
    page.locator("#size").fill("1")
    page.locator("#slice").fill("10")
    page.keyboard.press("b")
    page.mouse.click(*on_screen(page, SHAPE[1::-1], (4.5, 4.5)))
    expect(page.locator("#lesions button").last).to_contain_text("2: 0.054 mL, 3 mm across, axial slice 11")
    for key in ("ArrowUp", "2"):
        page.keyboard.press(key)
    page.locator("#lesions button").last.click()
    expect(page.locator("#number")).to_have_text("11 of 12")


def test_the_worklist_shows_birth_dates_failures_under_a_filter_and_what_is_not_sent(page, site, tmp_path):
    job = site.desk.receive(series(tmp_path / "a", PatientBirthDate="19500102"))
    site.desk.review(job, "accepted")
    site.desk.upload(series(tmp_path / "b", "b", 1))
    page.goto(site.address)
    page.get_by_label("Not sent").check()
    expect(page.locator("#rows tr")).to_have_count(1)
    expect(page.locator("#rows")).to_contain_text("Born 1950-01-02")
    expect(page.locator("#rows")).to_contain_text("Reader A (name typed, not checked)")
    with page.expect_event("dialog"):
        page.get_by_role("button", name="Delete").click()
    assert "born 1950-01-02" in page.questions[0]
    page.get_by_label("Unreviewed").check()
    ct = write_dicom_series(Scan(np.ones(SHAPE, np.uint16), AFFINE), tmp_path / "ct", "ct", Modality="CT")
    site.desk.receive(ct, study="ct")
    expect(page.locator("#rows")).to_contain_text("This study is a CT")
    site.desk.receive(series(tmp_path / "c", "c", 2)[:2], aborted=True, study="broken", work=False)
    page.agreeing = True
    page.locator("#rows tr", has_text="broke off").get_by_role("button", name="Delete").click()
    expect(page.locator("#rows")).not_to_contain_text("broke off")


def test_a_verified_record_that_was_deleted_is_recovered(page, site, job, accounts):
    accounts()
    page.goto(site.address)
    sign_in(page)
    page.get_by_role("link", name="Review").click()
    sign(page)
    page.get_by_role("link", name="Worklist").click()
    page.agreeing = True
    page.get_by_role("button", name="Delete").click()
    expect(page.locator("#rows tr")).to_have_count(0)
    page.get_by_label("Deleted").check()
    expect(page.locator("#rows")).to_contain_text("Deleted by Reader A")
    page.get_by_role("button", name="Recover").click()
    page.get_by_label("Deleted").uncheck()
    expect(page.locator("#rows")).to_contain_text("Accepted")


def test_a_result_is_not_on_its_way_while_the_pacs_is_down_and_its_report_outlasts_the_images(page, site, paths):
    site.desk.review(old := site.desk.upload(paths), "accepted")
    site.desk.expire()
    site.desk.keys["pacs"] = f"PACS@127.0.0.1:{free_port()}"
    site.restart()
    site.desk.review(job := site.desk.receive(paths), "accepted")
    site.desk.deliver()
    site.review(page, job)
    expect(page.locator("#state")).to_contain_text("Not sent: the PACS does not answer")
    page.goto(site.address)
    page.get_by_label("Find by name").fill("phantom")
    link = page.locator("#rows tr", has_text="deleted by age").get_by_role("link", name="Open the report")
    assert old in (address := link.get_attribute("href")) and "Reader A" in site.desk.web.get(f"/{address}").text
