import gzip
import io
import re
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import highdicom as hd
import nibabel as nib
import numpy as np
import pydicom
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from scipy import ndimage

from data_prep.phantoms import write_dicom_series
from data_prep.readers.scans import read_scan
from data_prep.scan import Scan
from tests.pacs import orthanc
from tests.programs import call, free_port, program, wait_for
from tests.support import PROSTATE, oblique_affine, save_volume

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
    expect(page.locator("#rows tr").first).to_contain_text("PSA density", timeout=60_000)
    expect(page.get_by_label("PSA")).to_be_empty()
    with page.expect_download() as download:
        page.get_by_role("link", name="DICOM SEG").first.click()
    assert pydicom.dcmread(download.value.path()).PatientName == MARKUP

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
    page.get_by_label("Find by name").fill("ONERROR sent")
    expect(page.locator("#rows tr")).to_have_count(1)
    expect(page.locator("#rows tr")).to_contain_text("<img src=x")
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


def open_review(page, service, job):
    page.goto(f"http://127.0.0.1:{service.port}/review?job={job['id']}&scan={job['scans'][0]['name']}")
    expect(page.get_by_role("button", name="Accept and sign")).to_be_enabled(timeout=60_000)
    page.get_by_label("Your name").fill("Reader A")
    page.locator("#main").focus()


def sign(page):
    page.get_by_role("button", name="Sign the correction").click()
    expect(page.locator("#state")).to_contain_text("Corrected", timeout=60_000)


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


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_a_stroke_lands_on_the_voxel_under_the_pointer_at_any_zoom(page, service, tmp_path, geometry):
    """In every slice one voxel is bright. The pointer goes to where the screen shows it."""
    voxels = np.random.default_rng(0).integers(100, 130, (40, 48, 9), np.uint16)
    voxels[:4] = 400  # a broad band at the edge sets the grey scale
    places = [(14 + k, 30 - 2 * k, k) for k in range(9)]
    for place in places:
        voxels[place] = 3000
    paths = write_dicom_series(Scan(voxels, GEOMETRIES[geometry]), tmp_path / "spots", "spots")
    job = service.finished(service.upload({f"spots/{path.name}": path for path in paths})[1]["id"])
    open_review(page, service, job)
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
    mask = nib.Nifti1Image.from_bytes(
        gzip.decompress(service.ask(f"/api/jobs/{job['id']}/results/spots/mask.nii.gz")[1])
    )
    painted = sorted(map(tuple, nib.affines.apply_affine(mask.affine, np.argwhere(mask.get_fdata())).round(2)))
    np.testing.assert_allclose(
        painted, sorted(map(tuple, nib.affines.apply_affine(GEOMETRIES[geometry], places).round(2))), atol=0.02
    )


def test_a_study_from_orthanc_is_corrected_signed_and_ends_there_as_final(page, start, study, tmp_path):
    pacs_port = free_port()
    keys = {"pacs": f"ORTHANC@127.0.0.1:{pacs_port}", "dicom_port": free_port()}
    service = start(**keys)
    with orthanc(tmp_path / "pacs", pacs_port, service.dicom_port) as ask:
        (identifier,) = {ask("/instances", path.read_bytes())["ParentStudy"] for path in study("a")}
        ask("/modalities/pflfe/store", identifier.encode())
        (job,) = wait_for(lambda: service.jobs(pacs="sent"))
        path = f"/api/jobs/{job['id']}/results/study"
        before = nib.Nifti1Image.from_bytes(gzip.decompress(service.ask(f"{path}/mask.nii.gz")[1]))
        open_review(page, service, job)
        volume, number = page.inner_text("#sizes b"), int(page.locator("#slice").input_value())
        for key in ("c", "Control+z"):
            page.keyboard.press(key)
            assert (page.inner_text("#sizes b") == volume) == (key != "c")
        page.keyboard.press(",")
        asked = []
        page.once("dialog", lambda dialog: (asked.append(dialog.type), dialog.dismiss()))
        page.get_by_role("link", name="Worklist").click(no_wait_after=True)
        page.get_by_label("PSA").fill("6,5 ng/ml")
        shown = float(page.inner_text("#sizes b"))
        sign(page)
        assert asked == ["beforeunload"]
        service.kill()
        service = start(service.store, **keys)
        wait_for(lambda: service.jobs(pacs="sent"))
        final = {}
        for series in ask(f"/studies/{identifier}/series"):
            tags = series["MainDicomTags"]
            saved = tmp_path / f"{tags['Modality']}-{'FINAL' in tags['SeriesDescription']}.dcm"
            saved.write_bytes(ask(f"/instances/{series['Instances'][0]}/file", read=lambda answer: answer.read()))
            final[saved.stem] = saved
    expected = np.array(before.dataobj)
    assert nib.aff2axcodes(before.affine)[2] == "S"
    expected[:, :, number] = expected[:, :, number - 1]
    assert not np.array_equal(expected, before.dataobj)
    seg, report = hd.seg.segread(final["SEG-True"]), pydicom.dcmread(final["SR-True"])
    sources = [pydicom.dcmread(each).SOPInstanceUID for each in sorted((tmp_path / "a").iterdir())]
    assert np.array_equal(seg.get_pixels_by_source_instance(sources)[..., 0].T, expected)
    assert service.ask(f"{path}/result.json")[1]["psa_density"] == pytest.approx(6.5 / shown, rel=0.005)
    assert report.VerificationFlag == "VERIFIED"
    assert pydicom.dcmread(final["SR-False"]).SOPInstanceUID in str(report.PredecessorDocumentsSequence[0])
    for name in ("SEG-True", "SR-True"):
        assert "Error" not in call("dciodvfy", final[name])[1]


def test_a_scan_dropped_while_another_uploads_keeps_its_own_psa(page, service, study):
    held = []
    page.route("**/api/jobs", lambda route: held.append(route))
    page.goto(f"http://127.0.0.1:{service.port}/")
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


def test_the_list_keeps_the_focus_and_says_when_the_service_is_gone(page, start, study):
    service = start(quiet_seconds=600)
    service.finished(service.upload({f"a/{path.name}": path for path in study("a")})[1]["id"])
    page.goto(f"http://127.0.0.1:{service.port}/")
    (delete := page.get_by_role("button", name="Delete")).focus()
    call("storescu", "127.0.0.1", service.dicom_port, *study("b"))
    expect(page.locator("#rows")).to_contain_text("Receiving")
    service.kill()
    expect(page.locator("#offline")).to_contain_text("does not answer")
    expect(page.locator("#rows")).not_to_contain_text("Receiving")
    expect(delete).to_be_focused()
    asked = []
    page.once("dialog", lambda dialog: (asked.append(dialog.message), dialog.accept()))
    page.keyboard.press("Enter")
    expect(page.locator("#refused")).to_contain_text("was not deleted")
    assert "SYNTHETIC, PHANTOM (a)" in asked[0]


def test_the_review_page_shows_no_size_that_is_withheld(page, service, phantoms, tmp_path):
    scan = read_scan(phantoms / "new-scan", PROSTATE)
    half = save_volume(scan.voxels[:, :, 8:], tmp_path / "half.nii.gz", scan.affine)
    job = service.finished(service.upload({half.name: half})[1]["id"])
    assert "gland_cut" in job["scans"][0]["flag_codes"]
    open_review(page, service, job)
    assert page.inner_text("#sizes b") == "withheld" and "mL" not in page.inner_text("#sizes")
