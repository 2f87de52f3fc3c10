import re
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pydicom
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.programs import call, program

MARKUP = "<img src=x onerror=alert(1)>^</script><b>"


@pytest.fixture
def page():
    path = program("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path)
        yield browser.new_context(viewport={"width": 1280, "height": 800}).new_page()
        browser.close()


def test_upload_a_folder_scroll_the_report_and_download_the_seg(page, service, study, tmp_path):
    paths = study("visitor", PatientName=MARKUP)
    page.goto(f"http://127.0.0.1:{service.port}/")
    page.set_input_files("#folder", paths[0].parent)
    page.get_by_label("PSA").fill("6,5")
    page.get_by_role("button", name="Segment").click()
    expect(page.locator("article").first).to_contain_text("PSA density", timeout=60_000)
    expect(page.get_by_label("PSA")).to_be_empty()
    with page.expect_download() as download:
        page.get_by_role("link", name="DICOM SEG").first.click()
    assert pydicom.dcmread(download.value.path()).PatientName == MARKUP
    page.screenshot(path=tmp_path / "list.png")

    with page.context.expect_page() as opened:
        page.get_by_role("link", name="Open the report").first.click()
    report = opened.value
    report.wait_for_load_state()
    expect(report.locator("header")).to_contain_text(MARKUP.replace("^", ", "))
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
    page.goto(f"http://127.0.0.1:{service.port}/")
    page.get_by_label("Find by name").fill("ONERROR")
    expect(page.locator("article")).to_have_count(1)
    expect(page.locator("article")).to_contain_text("<img src=x")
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
