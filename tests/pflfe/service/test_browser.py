import re
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import nibabel as nib
import pydicom
from playwright.sync_api import expect

from tests.desk import AFFINE, SHAPE, ball, series
from tests.programs import call

MARKUP = "<img src=x onerror=alert(1)>^</script><b>"


def test_upload_a_folder_scroll_the_report_and_download_the_seg(page, service, study, tmp_path):
    paths = study("visitor", PatientName=MARKUP)
    page.goto(service.link)
    page.set_input_files("#folder", paths[0].parent)
    page.get_by_label("PSA").fill("6,5")
    page.get_by_role("button", name="Segment").click()
    expect(page.locator("#rows tr").first).to_contain_text("PSA density", timeout=60_000)
    expect(page.get_by_label("PSA")).to_be_empty()
    with page.expect_download() as download:
        page.get_by_role("link", name="DICOM SEG").first.click()
    assert pydicom.dcmread(download.value.path()).PatientName == MARKUP

    with page.context.expect_page() as opened:
        page.get_by_role("link", name="Open the report").first.click()
    report = opened.value
    report.wait_for_load_state()
    expect(report.locator("header")).to_contain_text("<img src / x onerror / alert(1)>, </script><b>")
    assert report.locator("img").count() == 0
    assert [report.inner_text(f".{side}") for side in ("left", "right", "top", "bottom")] == list("RLAP")
    stage, first = report.locator("#stage"), int(report.inner_text("#number"))
    stage.hover()
    views = [stage.screenshot()]
    report.mouse.wheel(0, 100)
    expect(report.locator("#number")).to_have_text(str(first + 1))
    views.append(stage.screenshot())
    report.keyboard.press("ArrowUp")
    assert stage.screenshot() == views[0]
    report.keyboard.press("o")
    views.append(stage.screenshot())
    report.get_by_label("Level").fill("0.9")
    assert len({*views, stage.screenshot()}) == 4
    assert len(re.findall(rb"/Type\s*/Page\b", report.pdf())) == 1


def test_a_name_from_the_dicom_door_stays_text_in_the_list(page, service, study):
    assert call("storescu", "127.0.0.1", service.dicom_port, *study("sent", PatientName=MARKUP))[0] == 0
    page.goto(service.link)
    page.get_by_label("Find by name").fill("ONERROR sent")
    expect(page.locator("#rows tr")).to_have_count(1)
    expect(page.locator("#rows tr")).to_contain_text("<img src / x")
    assert page.locator("img").count() == 0


def test_another_page_in_the_same_browser_gets_nothing_in_or_out(page, service, tmp_path):
    other = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=other.serve_forever, daemon=True).start()
    before = len(service.jobs())
    page.goto(f"http://127.0.0.1:{other.server_port}/")
    attempt = """async (url) => {
        const body = new FormData();
        body.append("file", new Blob(["x"]), "x.nii");
        await fetch(url, {method: "POST", mode: "no-cors", body}).catch(() => {});
        return fetch(url).then((answer) => answer.text(), () => "blocked");
    }"""
    assert page.evaluate(attempt, f"http://127.0.0.1:{service.port}/api/jobs") == "blocked"
    assert len(service.jobs()) == before
    other.shutdown()


def test_a_scan_dropped_while_another_uploads_keeps_its_own_psa(page, service, study):
    held = []
    page.route("**/api/jobs", lambda route: held.append(route))
    page.goto(service.link)
    page.get_by_label("Find by name").fill("nobody")
    page.set_input_files("#folder", study("first")[0].parent)
    page.get_by_label("PSA").fill("high")
    page.get_by_role("button", name="Segment").click()
    expect(page.locator("#problem")).to_contain_text("such as 6.5")
    page.get_by_label("PSA").fill("1,250")
    page.get_by_role("button", name="Segment").click()
    expect(page.locator("#problem")).to_contain_text("could mean 1250 or 1.250")
    page.get_by_label("PSA").fill("4")
    page.get_by_role("button", name="Segment").click()
    page.set_input_files("#folder", study("second")[0].parent)
    expect(page.get_by_label("PSA")).to_be_empty()
    page.get_by_label("PSA").fill("9")
    assert len(held) == 1
    page.unroute("**/api/jobs")
    expect(page.locator("#rows")).to_contain_text("first", timeout=60_000)
    expect(page.get_by_label("PSA")).to_have_value("9")
    page.get_by_role("button", name="Segment").click()
    expect(page.locator("#rows")).to_contain_text("second", timeout=60_000)
    assert [service.jobs(name=name)[0]["psa"] for name in ("first", "second")] == [4, 9]


def test_the_list_keeps_the_focus_and_says_when_the_service_is_gone(page, site, paths):
    site.desk.upload(paths)
    page.goto(site.address)
    (delete := page.get_by_role("button", name="Delete").last).focus()
    site.desk.receive(paths[:2], aborted=True)
    expect(page.locator("#rows")).to_contain_text("Receiving")
    site.stop()
    expect(page.locator("#offline")).to_contain_text("does not answer")
    expect(page.locator("#rows")).not_to_contain_text("Receiving")
    expect(delete).to_be_focused()
    page.agreeing, asked = True, page.questions
    page.keyboard.press("Enter")
    expect(page.locator("#refused")).to_contain_text("was not deleted")
    assert "SYNTHETIC, PHANTOM (a), study of 2024-01-01" in asked[0] and "Nobody has signed" in asked[0]


def test_the_list_is_found_as_it_was_left_and_deleting_takes_one_patient_and_names_the_signature(page, site, tmp_path):
    paths = [path for seed in (1, 2, 12) for path in series(tmp_path / f"PAT-{seed}", f"PAT-{seed}", seed)]
    site.desk.review(site.desk.upload(paths), "accepted", index=2)
    page.goto(site.address)
    page.get_by_label("Find by name").fill("PAT-1")
    page.get_by_label("Unreviewed").check()
    expect(page.locator("#rows tr td:first-child p")).to_have_text(["PAT-1", "PAT-12"])
    page.get_by_role("link", name="Review").last.click()
    page.get_by_role("link", name="Worklist").click()
    expect(page.get_by_role("link", name="Review").last).to_be_focused()
    expect(page.get_by_label("Find by name")).to_have_value("PAT-1")
    page.get_by_label("Unreviewed").uncheck()
    page.get_by_label("Find by name").fill("PAT-2")
    expect(page.locator("#rows tr")).to_have_count(1)
    with page.expect_download() as download:
        page.get_by_role("link", name="Zip").click()
    assert {name.split("/")[0] for name in zipfile.ZipFile(download.value.path()).namelist()} == {"PAT-2"}
    page.agreeing = True
    page.get_by_role("button", name="Delete").click()
    expect(page.locator("#rows tr")).to_have_count(0)
    assert "Accepted by Reader A" in page.questions[0] and len(site.desk.rows()) == 2


def test_a_report_with_three_flags_and_earlier_studies_fits_a_page_of_us_letter(page, desk, tmp_path):
    tags = {"PatientName": "O'Brien^Sean^Patrick^Dr^Jr", "PatientBirthDate": "19500101", "AccessionNumber": "A77"}
    for year in range(2018, 2024):
        job = desk.upload(series(tmp_path / str(year), seed=year, StudyDate=f"{year}0101", **tags), psa="4")
        desk.review(job, "accepted")
    labels = ball(SHAPE, 0.25)
    labels[:2, :2, 0] = 1
    paths = series(tmp_path / "now", **tags) + series(tmp_path / "now/again", SeriesNumber=2, **tags)
    desk.review(job := desk.upload(paths), "corrected", nib.Nifti1Image(labels, AFFINE), psa="5")
    page.set_content(desk.file(job, "report.html").text)
    assert page.locator(".flags li").count() >= 3 and page.locator(".course tr").count() == 7
    expect(page.locator("header")).to_contain_text(re.compile("Born 1950-01-01.*Accession A77"))
    assert len(re.findall(rb"/Type\s*/Page\b", page.pdf(format="Letter"))) == 1
