"""Reviews through the HTTP API: what is signed, and that the record keeps it."""

import io
import shutil
import zipfile
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest

from data_prep.phantoms import write_dicom_series
from data_prep.readers.scans import read_scan
from data_prep.scan import Scan
from pflfe.clinic.site_model import open_model
from pflfe.service.access_log import THE_SERVICE
from pflfe.service.job import Job
from tests.desk import AFFINE, SHAPE, VOXEL_ML, Ball, Desk, ball, series
from tests.pacs import predecessors
from tests.programs import call
from tests.support import ROOT, snapshot


def test_a_correction_is_measured_signed_and_served_also_after_a_restart(desk, paths):
    job = desk.upload(paths, psa="6.5 ng/ml")
    first, own = desk.dicom(job, "sr.dcm"), desk.scan(job)["entry"]
    labels = desk.correct(job, psa="8")
    desk = desk.restarted()
    result = desk.file(job, "result.json").json
    assert (result["volume_ml"], result["psa_density"]) == pytest.approx((ml := labels.sum() * VOXEL_ML, 8 / ml))
    seg, report = desk.dicom(job, "seg.dcm"), desk.dicom(job, "sr.dcm")
    assert seg.SegmentSequence[0].SegmentAlgorithmType == "SEMIAUTOMATIC" and seg.pixel_array.sum() == labels.sum()
    assert (report.PreliminaryFlag, report.VerificationFlag) == ("FINAL", "UNVERIFIED")
    assert predecessors(report) == [first.SOPInstanceUID] and "v2 FINAL corrected" in report.SeriesDescription
    assert "corrected by Reader A (name typed, not checked)" in desk.file(job, "report.html").text
    packed = zipfile.ZipFile(io.BytesIO(desk.web.get(f"/api/jobs/{job}/results.zip").data))
    assert packed.read("a/seg.dcm") == desk.file(job, "seg.dcm").data
    assert desk.file(job, f"result.json?entry={own}").json["volume_ml"] == pytest.approx(
        ball(SHAPE, 0.25).sum() * VOXEL_ML
    )
    assert "SYNTHETIC_PHANTOM_a_2024-01-01_seg.dcm" in desk.file(job, "seg.dcm").headers["Content-Disposition"]


def test_a_rejected_result_has_no_outline_and_no_number(desk, paths, tmp_path):
    job = desk.upload(paths)
    assert desk.review(job, "rejected", reason="<b>wrong organ").status_code == 200
    assert [desk.file(job, name).status_code for name in ("seg.dcm", "mask.nii.gz")] == [404, 404]
    assert desk.file(job, "result.json").json["volume_ml"] is None
    assert "&lt;b&gt;wrong" in desk.file(job, "report.html").text
    (tmp_path / "sr.dcm").write_bytes(desk.file(job, "sr.dcm").data)
    assert "Error" not in call("dciodvfy", tmp_path / "sr.dcm")[1]
    said = call("dsrdump", "+Pl", tmp_path / "sr.dcm")[1]
    assert "Do not use it" in said and "NUM" not in said


@pytest.mark.parametrize("name", ["seg.dcm", "rtstruct.dcm", "mask.nii.gz"])
def test_a_correction_comes_in_any_format_and_an_unchanged_one_counts_as_accepted(desk, paths, tmp_path, name):
    desk = desk.restarted(Ball(rtstruct=True))
    job, twin, other = desk.upload(paths), desk.upload(paths), desk.upload(series(tmp_path / "b", "b"))

    def correct(job, like):
        return desk.review(job, "corrected", (io.BytesIO(desk.file(like, name).data), name))

    assert correct(job, job).json["scans"][0]["review"]["verdict"] == "accepted"
    labels = desk.correct(twin)
    assert correct(job, twin).status_code == 200 and np.array_equal(desk.labels(job), labels)
    assert not name.endswith(".dcm") or "another patient" in correct(other, twin).json["error"]


def test_what_is_no_review_changes_nothing(desk, paths):
    job = desk.upload(paths)
    before, elsewhere = snapshot(desk.folder), nib.Nifti1Image(np.ones((4, 4, 4), np.uint8), np.eye(4))
    huge = nib.Nifti1Image(np.zeros((1, 1, 1), np.uint8), np.eye(4)).header
    huge.set_data_shape((1024, 1024, 500))
    for arguments, fields, words in (
        (["acepted"], {}, "Did you mean 'accepted'"),
        (["accepted"], {"reviewer": " "}, "reviewer's name"),
        (["accepted"], {"psa": "high"}, "such as 6.5"),
        (["rejected"], {"reason": "  "}, "reason is blank"),
        (["corrected"], {}, "one file"),
        (["corrected", elsewhere], {}, "edited.nii: is on another grid"),
        (["corrected", (io.BytesIO(huge.binaryblock + bytes(4)), "huge.nii")], {}, "past the limit of 33,554,432"),
        (["corrected", (io.BytesIO(b"\1"), "labels.raw")], {}, "does not fit"),
    ):
        error = desk.review(job, *arguments, **fields).json["error"]
        assert words in error and "--" not in error and "/" not in error.replace("ng/mL", "")
    assert snapshot(desk.folder) == before


def test_of_two_reviewers_the_second_is_told_and_one_alone_is_not(desk, paths):
    job = desk.upload(paths)
    opened = desk.scan(job)["revision"]
    asked = ("editor=1", "editor=2", "viewer=2", "editor=1", "viewer=1")
    assert [desk.web.get(f"{desk.path(job)}?{each}").json["others_editing"] for each in asked] == [0, 1, 1, 0, 0]
    desk.correct(job, revision=opened)
    refused = desk.review(job, "accepted", reviewer="Reader B", revision=opened)
    assert refused.status_code == 409 and "Reader A has corrected" in refused.json["error"]
    assert len(desk.job(job)["reviews"]) == 1


@pytest.fixture
def two_series(paths, tmp_path):
    return paths + series(tmp_path / "a/t1", seed=1, SeriesNumber=2, EchoTime=10)


@pytest.mark.parametrize("event", ["rejected", "another series", "no such series", "name mended", "another model"])
def test_a_correction_outlasts(desk, two_series, event):
    labels = desk.correct(job := desk.receive(two_series))
    if event == "rejected":
        desk.review(job, "rejected")
    elif event == "another series":
        desk.again(job, series="2")
        assert np.array_equal(desk.labels(job), ball(SHAPE, 0.25))
        desk.again(job, series="")
    elif event == "no such series":
        desk.again(job, series="7")
        assert "has no series 7" in desk.job(job)["error"] and desk.job(job)["state"] == "failed"
        assert desk.scan(job)["review"]["verdict"] == "corrected"
    elif event == "name mended":
        desk.receive(series(two_series[0].parent, PatientName="SYNTHETIC^PHANTOM^MENDED"))
        assert desk.scan(job)["renamed"] and desk.rows()[0]["title"] == "SYNTHETIC, PHANTOM MENDED"
    else:
        (desk := desk.restarted(Ball(0.3))).receive(two_series)
        assert "ball0.3" in [each["weights"] for each in desk.scan(job)["history"]]
    answer = desk.review(job, "accepted", psa="5").json
    assert answer["state"] == "done" and answer["scans"][0]["review"]["verdict"] == "corrected"
    assert np.array_equal(desk.labels(job), labels) and not desk.scan(job)["renamed"]


def test_a_signature_stays_with_its_mask_under_another_model_and_a_reader_can_go_to_any_outline(desk, paths):
    desk.review(job := desk.receive(paths), "accepted")
    (desk := desk.restarted(Ball(0.3))).receive(paths)
    desk.review(job, "accepted", psa="5")
    assert np.array_equal(desk.labels(job), ball(SHAPE, 0.25))
    assert desk.file(job, "result.json").json["model"]["weights"] == "ball0.25"
    (newer,) = (each for each in desk.scan(job)["history"] if each["weights"] == "ball0.3")
    before = desk.rows()
    (shown,) = desk.web.post(f"{desk.path(job)}/show", data={"entry": newer["id"]}).json["scans"]
    assert shown["headline"] == newer["headline"] and not shown["review"] and desk.rows() == before
    assert desk.review(job, "accepted", revision=before[0]["revision"]).json["code"] == "entry"
    assert desk.review(job, "accepted").json["replaced_review"]["weights"] == "ball0.25"
    assert np.array_equal(desk.labels(job), ball(SHAPE, 0.3))


def test_late_images_need_a_new_signature_and_the_old_outline_is_not_laid_over_them(desk, paths):
    desk.correct(job := desk.receive(paths[1:]))
    desk.receive(paths)
    row = desk.scan(job)
    assert not row["review"] and row["pacs"] == "waiting" and row["standing"]["review"]["verdict"] == "corrected"
    refused = desk.web.post(f"{desk.path(job)}/show", data={"entry": row["standing"]["id"]})
    assert "Later images have replaced" in refused.json["error"]
    assert "corrected by" in desk.file(job, f"report.html?entry={row['standing']['id']}").text


def test_the_same_voxels_in_another_order_bring_back_the_correction_in_its_place(desk, paths):
    labels, scan = desk.correct(job := desk.receive(paths)), read_scan(paths[0].parent, desk.model.task)
    turned = nib.Nifti1Image(scan.voxels, AFFINE).slicer[::-1]
    for path in desk.store.input(job).iterdir():
        path.unlink()
    desk.receive(write_dicom_series(Scan(np.asarray(turned.dataobj), turned.affine), paths[0].parent, "a"))
    desk.review(job, "accepted")
    found, expected = (nib.as_closest_canonical(each) for each in (desk.mask(job), nib.Nifti1Image(labels, AFFINE)))
    assert len(desk.job(job)["reviews"]) == 2 and np.array_equal(found.dataobj, expected.dataobj)


def test_a_psa_and_a_series_are_set_and_an_empty_field_clears_them(desk, two_series):
    job = desk.upload(two_series)
    assert [each["number"] for each in desk.web.get(f"/api/jobs/{job}/series").json["series"]] == ["1", "2"]
    for fields, expected in (({"series": "2", "psa": "4"}, (2, 4)), ({"series": "", "psa": ""}, (1, None))):
        assert desk.again(job, **fields).status_code == 202
        result = desk.file(job, "result.json").json
        assert (result["scan"]["series"], result.get("psa")) == expected
    assert desk.review(job, "accepted", psa="5").json["psa"] == 5
    assert "Sign it again" in desk.again(job, psa="6").json["error"]
    assert desk.review(job, "accepted", psa="").json["psa"] is None


def test_a_preview_gives_the_flags_of_a_correction_and_saves_nothing(desk, paths):
    job, labels = desk.upload(paths), ball(SHAPE, 0.25)
    labels[2, 2, 5], before = 1, snapshot(desk.folder)
    mask = io.BytesIO(nib.Nifti1Image(labels, AFFINE).to_bytes()), "dot.nii"
    preview = desk.web.post(f"{desk.path(job)}/preview", data={"mask": mask}).json
    assert preview["flags"] == ["The outline has 2 separate parts."]
    assert f"{labels.sum() * VOXEL_ML:.1f} mL" in preview["headline"] and snapshot(desk.folder) == before


def test_errors_speak_to_the_user_of_a_page(desk, paths, tmp_path):
    of_a_ct = series(tmp_path / "ct", "ct", Modality="CT")
    error = desk.job(desk.upload(of_a_ct))["scans"][0]["error"]
    assert error.endswith(": is a CT, and has no series that is axial T2 MR. Drop a study that has one.")
    assert desk.rows()[0]["patient"]["id"] == "ct"
    assert "rop" not in (error := desk.job(desk.receive(of_a_ct))["scans"][0]["error"]) and "Send only" in error
    gone = desk.web.get("/api/jobs/0/results/a/report.html", headers={"Accept": "text/html,*/*;q=0.8"})
    assert gone.status_code == 404 and gone.mimetype == "text/html" and "It was deleted" in gone.text
    (seg := paths[0].with_name("seg.dcm")).write_bytes(desk.file(desk.upload(paths), "seg.dcm").data)
    assert (
        desk.job(desk.upload([*paths, seg]))["unused_mask"] and "review page" in desk.job(desk.upload([seg]))["error"]
    )


@pytest.mark.parametrize("zipped", [False, True])
def test_patients_who_are_dropped_together_are_each_their_own(desk, tmp_path, zipped):
    paths = [path for seed in (1, 2, 12) for path in series(tmp_path / f"all/PAT-{seed}", f"PAT-{seed}", seed)]
    job = desk.upload([tmp_path / shutil.make_archive(tmp_path / "all", "zip", tmp_path / "all")] if zipped else paths)
    assert [row["patient"]["id"] for row in desk.rows(q="PAT-1")] == ["PAT-1", "PAT-12"]
    packed = zipfile.ZipFile(io.BytesIO(desk.web.get(f"{desk.path(job, 2)}/results.zip").data))
    assert {name.split("/")[0] for name in packed.namelist()} == {"PAT-2"}
    assert desk.web.get(f"/api/jobs/{job}/results/summary.csv").text.count(",ok,") == 3
    desk.again(job, scan="PAT-2", psa="3")
    assert [scan["values"].get("psa") for scan in desk.job(job)["scans"]] == [None, None, 3]
    desk.correct(job, 1)
    assert desk.web.delete(desk.path(job)).status_code == 204
    desk.expire()  # the correction waits for its export
    desk = desk.restarted()
    assert [row["patient"]["id"] for row in desk.rows()] == ["PAT-12"]
    assert desk.review(job, "accepted", psa="4").status_code == 200
    (stored,) = desk.store.input(job).iterdir()
    inside = zipfile.ZipFile(next(stored.iterdir())).namelist() if zipped else [stored.name]
    assert {name.split("/")[0] for name in inside} == {"PAT-12"}
    assert not any(b"PAT-2" in content for path, content in snapshot(desk.folder).items() if path.suffix != ".zip")


def test_the_worklist_finds_filters_and_pages(desk, paths):
    (record,) = desk.store.find(job := desk.upload(paths)).scans
    desk.review(job, "accepted")
    (signed,) = desk.store.find(job).scans
    desk.web.delete(f"/api/jobs/{job}")
    cut = replace(record, entries=[replace(record.current, flags=["cut"])])
    for number, (name, own) in enumerate(
        [("P\u0159\u00edklad, S\u00f8ren", cut), ("Priklad, Other", signed)] + [("Phantom", record)] * 58, 1
    ):
        patient = {"name": name, "id": f"ID{number}", "accession": f"A-{number:03}"}
        scan = replace(own, patient=patient, entries=[replace(each, patient=patient) for each in own.entries])
        job = Job(str(number), "web", "export.zip", "done", number, scans=[scan])
        desk.store.commit("uploaded", THE_SERVICE, None, job)
    for query, found in (
        ({"q": "soren PRIKLAD"}, [1]),
        ({"q": "p\u0159\u00edklad"}, [2, 1]),
        ({"q": "priklad", "unreviewed": "true"}, [1]),
        ({"flagged": "true"}, [1]),
        ({"q": "A-017"}, [17]),
        ({"q": "id6"}, [6, 60]),
        ({"page": 2}, list(range(10, 0, -1))),
    ):
        assert [int(row["job"]) for row in desk.rows(**query)] == found


def test_a_result_in_a_store_of_the_first_release_is_found_and_reviewed(tmp_path):
    stored = ROOT / "tests/format1/stored"
    desk = Desk(shutil.copytree(stored / "store", tmp_path / "store"), open_model(stored / "finished/sites/north"))
    (row,) = desk.rows(q="phantom scan.zip")
    desk.correct(row["job"])
    assert desk.file(row["job"], "result.json").json["psa"] == 6.5
    assert len(desk.restarted().scan(row["job"])["history"]) == 2
