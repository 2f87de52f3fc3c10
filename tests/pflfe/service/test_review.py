"""Reviews through the HTTP API, with the store and the worker in this process."""

import csv
import io
import json
import shutil
import zipfile

import nibabel as nib
import numpy as np
import pydicom
import pytest

from data_prep.phantoms import SCANNERS, make_phantom, write_dicom_series
from data_prep.sites.datalist import load_site
from data_prep.sites.prepare import prepare
from pflfe.clinic.site_model import open_model
from pflfe.service.job import Job
from pflfe.service.jobs import Store
from pflfe.service.settings import ServeSettings
from pflfe.service.web import create_app
from pflfe.service.worker import work_once
from tests.pacs import KINDS, pacs, receive
from tests.programs import call
from tests.support import PROSTATE, ROOT, TINY, disc, photograph, save_picture, write_site


@pytest.fixture(scope="module")
def model(run):
    return open_model(run / "sites/synthetic-b", {"rtstruct": True})


class Desk:
    def __init__(self, folder, model):
        self.store, self.model = Store(folder), model
        self.web = create_app(self.store, model, ServeSettings(pacs="PACS@127.0.0.1:1")).test_client()

    def upload(self, paths, **fields):
        job = self.web.post(
            "/api/jobs",
            data={"file": [(path.open("rb"), f"{path.parent.name}/{path.name}") for path in paths], **fields},
        ).json
        work_once(self.store, self.model, to_pacs=False)
        return self.store.find(job["id"])

    def file(self, job, name):
        return self.web.get(f"/api/jobs/{job.id}/results/{job.scans[0]['name']}/{name}")

    def dicom(self, job, name):
        return pydicom.dcmread(io.BytesIO(self.file(job, name).data))

    def mask(self, job):
        return nib.load(self.store.current(job, job.scans[0]) / "mask.nii.gz")

    def review(self, job, verdict, mask=None, **fields):
        if isinstance(mask, nib.Nifti1Image):
            mask = io.BytesIO(mask.to_bytes()), "edited.nii"
        data = {"verdict": verdict, "reviewer": "Reader A", **fields} | ({"mask": mask} if mask else {})
        return self.web.post(f"/api/jobs/{job.id}/scans/{job.scans[0]['name']}/review", data=data)

    def correct(self, job, **fields):
        """Clears the lowest outlined slice."""
        labels = np.array((image := self.mask(job)).dataobj)
        labels[:, :, np.flatnonzero(labels.any((0, 1)))[0]] = 0
        assert (
            answer := self.review(job, "corrected", nib.Nifti1Image(labels, image.affine), **fields)
        ).status_code == 200, answer.json
        return labels

    def rows(self, **query):
        return self.web.get("/api/scans", query_string=query).json["scans"]


@pytest.fixture
def desk(model, tmp_path):
    return Desk(tmp_path / "store", model)


def predecessors(report):
    studies = report.get("PredecessorDocumentsSequence", [])
    return [each.ReferencedSeriesSequence[0].ReferencedSOPSequence[0].ReferencedSOPInstanceUID for each in studies]


def test_a_correction_is_measured_signed_and_served_also_after_a_restart(desk, model, study):
    job = desk.upload(study("a"), psa="6.5 ng/ml")
    first, own = desk.dicom(job, "sr.dcm"), (desk.store.results(job.id) / "a/mask.nii.gz").read_bytes()
    labels = desk.correct(job, psa="8")
    desk = Desk(desk.store.root.parent, model)
    (job,) = desk.store.jobs()
    millilitres = labels.sum() * abs(np.linalg.det(desk.mask(job).affine)) / 1000
    result = desk.file(job, "result.json").json
    assert (result["volume_ml"], result["psa_density"]) == pytest.approx((millilitres, 8 / millilitres))
    seg, report = desk.dicom(job, "seg.dcm"), desk.dicom(job, "sr.dcm")
    assert seg.SegmentSequence[0].SegmentAlgorithmType == "SEMIAUTOMATIC" and seg.pixel_array.sum() == labels.sum()
    assert (
        report.VerificationFlag == "VERIFIED"
        and report.VerifyingObserverSequence[0].VerifyingObserverName == "Reader A"
    )
    assert predecessors(report) == [first.SOPInstanceUID] and "v2 FINAL corrected" in report.SeriesDescription
    assert "corrected by Reader A" in desk.file(job, "report.html").text
    assert (
        zipfile.ZipFile(io.BytesIO(desk.web.get(f"/api/jobs/{job.id}/results.zip").data)).read("a/seg.dcm")
        == desk.file(job, "seg.dcm").data
    )
    assert (desk.store.results(job.id) / "a/mask.nii.gz").read_bytes() == own
    assert "SYNTHETIC_PHANTOM_a_2024-01-01_seg.dcm" in desk.file(job, "seg.dcm").headers["Content-Disposition"]


def test_a_rejected_result_has_no_outline_and_no_number(desk, study, tmp_path):
    job = desk.upload(study("a"))
    assert desk.review(job, "rejected", reason="<b>wrong organ").status_code == 200
    assert [desk.file(job, name).status_code for name in ("seg.dcm", "mask.nii.gz")] == [404, 404]
    assert (
        desk.file(job, "result.json").json["volume_ml"] is None
        and "&lt;b&gt;wrong" in desk.file(job, "report.html").text
    )
    (tmp_path / "sr.dcm").write_bytes(desk.file(job, "sr.dcm").data)
    assert "Error" not in call("dciodvfy", tmp_path / "sr.dcm")[1]
    said = call("dsrdump", "+Pl", tmp_path / "sr.dcm")[1]
    assert "Do not use it" in said and "NUM" not in said


@pytest.mark.parametrize("name", ["seg.dcm", "rtstruct.dcm", "mask.nii.gz"])
def test_a_correction_comes_in_any_format_and_an_unchanged_one_counts_as_accepted(desk, study, name):
    paths = study("a")
    job, twin, other = desk.upload(paths), desk.upload(paths), desk.upload(study("b"))
    assert (
        desk.review(job, "corrected", (io.BytesIO(desk.file(job, name).data), name)).json["scans"][0]["review"][
            "verdict"
        ]
        == "accepted"
    )
    labels = desk.correct(twin)
    assert desk.review(job, "corrected", (io.BytesIO(desk.file(twin, name).data), name)).status_code == 200
    assert np.array_equal(desk.mask(job).dataobj, labels)
    if name.endswith(".dcm"):
        assert (
            "another patient"
            in desk.review(other, "corrected", (io.BytesIO(desk.file(twin, name).data), name)).json["error"]
        )


def test_what_is_no_review_changes_nothing(desk, study):
    job = desk.upload(study("a"))
    elsewhere = nib.Nifti1Image(np.ones((4, 4, 4), np.uint8), np.eye(4))
    for arguments, fields, words in (
        (["acepted"], {}, "Did you mean 'accepted'"),
        (["accepted"], {"reviewer": " "}, "reviewer's name"),
        (["accepted"], {"psa": "high"}, "such as 6.5"),
        (["corrected"], {}, "one file"),
        (["corrected", elsewhere], {}, "edited.nii: is on another grid"),
        (["corrected", (io.BytesIO(b"\1"), "labels.raw")], {}, "does not fit"),
    ):
        error = desk.review(job, *arguments, **fields).json["error"]
        assert words in error and "--" not in error and "/" not in error.replace("ng/mL", "")
    assert not job.reviews and not (desk.store.root / job.id / "reviews").exists()


def test_of_two_reviewers_the_second_is_told(desk, study):
    job = desk.upload(study("a"))
    ((opened,), path) = desk.rows(), f"/api/jobs/{job.id}/scans/a"
    assert [desk.web.get(f"{path}?editor={page}").json["others_editing"] for page in "121"] == [0, 1, 1]
    desk.correct(job, revision=opened["revision"])
    refused = desk.review(job, "accepted", reviewer="Reader B", revision=opened["revision"])
    assert refused.status_code == 409 and "Reader A has corrected" in refused.json["error"] and len(job.reviews) == 1


def test_held_results_reach_the_pacs_once_signed_and_stay_signed_until_the_images_change(desk, model, study):
    def arrive(paths):
        job = receive(desk.store, paths)
        work_once(desk.store, model, to_pacs=True, hold=True)
        return job

    paths = study("a")
    with pacs(desk.store, dict.fromkeys(KINDS, 0)) as archive:
        job = arrive(paths[1:])
        desk.store.expire(0)
        assert job.pacs == "held" and desk.store.jobs()
        desk.review(job, "rejected")
        assert job.pacs is None
        desk.review(job, "accepted")
        desk.correct(job)
        archive.deliver()
        assert job.pacs == "sent" and all("FINAL corrected" in each.SeriesDescription for each in archive.offers)
        assert arrive(paths[1:]).scans[0]["review"]["verdict"] == "corrected"
        assert not arrive(paths).scans[0].get("review") and job.pacs == "held"
        desk.review(job, "accepted")
        archive.deliver()
    first, last = (each for each in archive.offers if each.Modality == "SR")
    assert first.SOPInstanceUID in predecessors(last) and last.SeriesNumber > first.SeriesNumber
    desk.store.expire(0)
    assert desk.store.jobs()  # the earlier images' correction was never exported


def test_a_refused_delivery_says_why_and_when_and_can_be_tried_again(desk, model, study):
    job = receive(desk.store, study("a"))
    work_once(desk.store, model, to_pacs=True)
    answers = dict.fromkeys(KINDS, 0) | {KINDS[0]: 0xA900}
    with pacs(desk.store, answers) as archive:
        archive.deliver()
        (failure,) = desk.rows()[0]["undelivered"].values()
        assert "0xA900" in failure["status"] and failure["time"] > job.received
        answers[KINDS[0]] = 0
        desk.web.post(f"/api/jobs/{job.id}/deliver")
        archive.deliver()
    assert job.pacs == "sent" and [each.Modality for each in archive.offers[3:]] == ["SEG"]


def test_a_psa_and_another_series_need_no_new_upload(desk, model, study):
    job = desk.upload(study("a"))
    scan, _ = make_phantom(SCANNERS["synthetic-b"], np.random.default_rng(5))
    write_dicom_series(scan, desk.store.input(job.id) / "a/second", "a", SeriesNumber=2)
    assert [each["number"] for each in desk.web.get(f"/api/jobs/{job.id}/series").json["series"]] == ["1", "2"]
    for series in "21":
        assert desk.web.post(f"/api/jobs/{job.id}/again", data={"series": series, "psa": "4"}).status_code == 202
        work_once(desk.store, model, to_pacs=False)
        result = desk.file(job, "result.json").json
        assert (result["scan"]["series"], result["psa"]) == (int(series), 4)
    assert desk.review(job, "accepted").status_code == 200
    assert "Sign it again" in desk.web.post(f"/api/jobs/{job.id}/again", data={"psa": "5"}).json["error"]


def test_errors_speak_to_the_user_of_a_page(desk, study):
    error = desk.upload(study("ct", Modality="CT")).scans[0]["error"]
    assert error.endswith(": is a CT, and has no series that is axial T2 MR. Drop a study that has one.")
    assert desk.rows()[0]["patient"]["id"] == "ct"
    gone = desk.web.get("/api/jobs/0/results/a/report.html", headers={"Accept": "text/html,*/*;q=0.8"})
    assert gone.status_code == 404 and gone.mimetype == "text/html" and "It was deleted" in gone.text
    job = desk.upload(paths := study("a"))
    (seg := paths[0].with_name("seg.dcm")).write_bytes(desk.file(job, "seg.dcm").data)
    assert desk.upload([*paths, seg]).unused_mask and "review page" in desk.upload([seg]).error


def test_the_worklist_finds_filters_and_pages(desk):
    def add(number, name, flags=(), **more):
        patient = {"name": name, "id": f"ID{number}", "study_date": "", "accession": f"A-{number:03}"}
        scan = {"name": "s", "error": "", "headline": "", "flags": flags, "notes": [], "files": [], "patient": patient}
        scan |= {"error_code": "", "flag_codes": flags}
        desk.store.update(Job(str(number), "web", "export.zip", "done", number, scans=[scan | more]))

    add(1, "P\u0159\u00edklad, S\u00f8ren", ["cut"])
    add(2, "Priklad, Other", review=dict.fromkeys(("verdict", "reviewer", "time", "reason", "psa", "for_pacs"), ""))
    for number in range(3, 61):
        add(number, "Phantom")
    for query, found in (
        ({"q": "soren PRIKLAD"}, [1]),
        ({"q": "p\u0159\u00edklad"}, [2, 1]),
        ({"q": "priklad", "unreviewed": "true"}, [1]),
        ({"flagged": "true"}, [1]),
        ({"q": "A-017"}, [17]),
        ({"q": "id59"}, [59]),
        ({"page": 2}, list(range(10, 0, -1))),
    ):
        assert [int(row["job"]) for row in desk.rows(**query)] == found


def test_a_result_in_a_store_of_the_first_release_is_found_and_reviewed(tmp_path):
    stored = ROOT / "tests/format1/stored"
    desk = Desk(shutil.copytree(stored / "store", tmp_path / "store"), open_model(stored / "finished/sites/north"))
    (row,) = desk.rows(q="phantom scan.zip")
    desk.correct(job := desk.store.find(row["job"]))
    assert desk.dicom(job, "sr.dcm").VerificationFlag == "VERIFIED" and desk.file(job, "result.json").json["psa"] == 6.5


def test_reviews_become_an_archive_a_site_and_a_new_model(pflfe, desk, run, phantoms, tmp_path):
    jobs = []
    for number in range(6):
        scan, _ = make_phantom(SCANNERS["synthetic-b"], np.random.default_rng(100 + number))
        jobs.append(desk.upload(write_dicom_series(scan, tmp_path / f"p{number}", f"p{min(number, 4)}")))
    corrected = [desk.correct(job) for job in jobs[:3]]
    for job, verdict in zip(jobs[3:], ("rejected", "accepted", "accepted"), strict=True):
        desk.review(job, verdict)
    desk.store.expire(0)
    assert desk.store.jobs() == jobs[:3]
    (tally,) = desk.web.get("/api/model").json["reviews"]
    assert [tally[key] for key in ("accepted", "corrected", "rejected")] == [2, 3, 1] and 0.8 < tally["median_dice"] < 1
    for number in (4, 5):
        desk.review(desk.upload(sorted((tmp_path / f"p{number}").iterdir())), "accepted")

    archive = shutil.copytree(phantoms / "sites/synthetic-b", tmp_path / "archive/synthetic-b")
    pflfe("prep", "prostate", archive.parent, tmp_path / "data", site="synthetic-b")
    pflfe("reviewed", desk.store.root.parent, archive / "reviewed")
    desk.store.expire(0)
    assert not desk.store.jobs()
    pflfe("reviewed", desk.store.root.parent, archive / "reviewed")
    rows = list(csv.DictReader((archive / "reviewed/cases.csv").read_text().splitlines()))
    assert sorted(row["group"] for row in rows) == ["p0", "p1", "p2", "p4", "p4"]
    pflfe("prep", "prostate", archive / "reviewed", tmp_path / "alone")
    pflfe("prep", "prostate", archive.parent, tmp_path / "data", site="synthetic-b")
    for site, count in ((load_site(tmp_path / "alone/reviewed"), 5), (load_site(tmp_path / "data/synthetic-b"), 10)):
        assert len(site.cases) == count
        assert [case.place for case in site.cases if case.origin == "accepted"] == ["training"] * 2
        labels = [case.read()[1] for case in site.cases if case.origin == "corrected"]
        assert sorted(each.sum() for each in labels) == sorted(each.sum() for each in corrected)
    pflfe("train", "prostate", tmp_path / "data", tmp_path / "new", **TINY, start_from=run / "sites/synthetic-b")
    card = json.loads((tmp_path / "new/sites/synthetic-b/models/model.json").read_text())
    assert card["descends_from"][0]["weights"] == desk.model.card["weights"]


def test_a_picture_is_corrected_by_the_pages_bytes_and_prepared_with_its_classes(pflfe, tmp_path):
    eye = (disc(12).astype(np.uint8) + disc(5)).astype(np.uint8)
    for number in range(3):
        save_picture(photograph(number), tmp_path / f"site/images/{number}.png")
        save_picture(eye, tmp_path / f"site/masks/{number}.png")
    pflfe("prep", "fundus", tmp_path / "site", tmp_path / "data")
    pflfe("train", "fundus", tmp_path / "data", tmp_path / "run", **TINY)
    desk = Desk(tmp_path / "store", open_model(tmp_path / "run/sites/site"))
    job = desk.upload([save_picture(photograph(9), tmp_path / "new/eye.png")])
    assert desk.review(job, "corrected", (io.BytesIO(eye.tobytes()), "labels.raw")).status_code == 200
    assert desk.file(job, "result.json").json["vertical_cup_to_disc_ratio"] == 9 / 23
    view = desk.web.get(f"/api/jobs/{job.id}/scans/eye/view").data
    assert view.endswith(photograph(9).tobytes() + eye.tobytes())
    pflfe("reviewed", tmp_path / "store", tmp_path / "site/reviewed")
    pflfe("prep", "fundus", tmp_path / "site", tmp_path / "data")
    (case,) = (case for case in load_site(tmp_path / "data/site").cases if case.origin == "corrected")
    assert np.array_equal(case.read()[1], eye) and case.drawn == ("disc", "cup")


def test_an_accepted_mask_of_a_patient_who_is_tested_in_any_fold_is_left_out(tmp_path):
    write_site(tmp_path / "site", range(6))
    rows = [
        f"case{seed}.nii.gz,case{seed}_segmentation.nii.gz,p{seed % 5},{'accepted' * (seed == 5)}" for seed in range(6)
    ]
    for count in (5, 6):
        (tmp_path / "site/cases.csv").write_text("\n".join(["image,mask,group,label_origin", *rows[:count]]))
        outcome = prepare(PROSTATE, tmp_path / "site", tmp_path / "data")
    assert len(outcome.sites[0].cases) == 5 and not outcome.faults
    assert any("only accepted" in warning for warning in outcome.warnings)


def test_an_ensemble_is_served_and_reviewed(pflfe, run, study, tmp_path):
    pflfe("ensemble", tmp_path / "joined", run / "sites/synthetic-a", run / "sites/synthetic-b")
    desk = Desk(tmp_path / "store", open_model(tmp_path / "joined"))
    desk.correct(job := desk.upload(study("a")))
    assert "ensemble of 2" in desk.dicom(job, "seg.dcm").ImageComments
