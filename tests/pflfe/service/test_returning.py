"""A patient who comes back, and what is kept for that."""

import re

import pytest
from pydicom import Dataset

from pflfe.clinic.course import Study, change
from pflfe.clinic.measures import Prostate
from pflfe.clinic.patient import patient_of
from tests.desk import SHAPE, VOXEL_ML, Ball, ball, series
from tests.support import PROSTATE, snapshot

HIM = {
    "PatientName": "Testov\u00e1^Jan",
    "PatientID": "P1",
    "IssuerOfPatientID": "north",
    "PatientBirthDate": "19500101",
}
VOLUME = Prostate([0, 350]).followed(PROSTATE)[0]


def patient(**tags):
    header = Dataset()
    header.update(HIM | tags)
    return patient_of(header)


def test_a_name_reads_as_a_person_would_write_it():
    assert patient(PatientName="O'Brien^Se\u00e1n^Patrick^Dr^Jr")["name"] == "O'Brien Jr, Se\u00e1n Patrick (Dr)"


@pytest.mark.parametrize(
    ("before", "now", "words"),
    [
        ((40, 32, 50), (44, 35, 55), "+4.0 mL (+10%) since 2020-01-01. That lies within"),
        ((40, 32, 50), (70, 56, 87), "+30.0 mL (+75%) since 2020-01-01. That lies beyond"),
        ((40, None, None), (36, 29, 45), "-4.0 mL (-10%) since 2020-01-01. That lies within"),
        ((40, 32, 50), (51, None, None), "beyond"),
        ((40, None, None), (44, None, None), "Neither has an interval"),
    ],
)
def test_a_change_is_judged_by_the_intervals(before, now, words):
    keys = ("volume_ml", "volume_ml_low", "volume_ml_high")
    earlier, today = (Study("2020-01-01", dict(zip(keys, each, strict=True))) for each in (before, now))
    assert words in change([earlier], today, VOLUME)


@pytest.fixture
def visit(tmp_path):
    def visit(year, **tags):
        own = {"StudyDate": f"{year}0301", "StudyInstanceUID": f"1.2.{year}", "SpecificCharacterSet": "ISO_IR 192"}
        return series(tmp_path / str(year), seed=year, **HIM | own | tags)

    return visit


def test_the_report_shows_only_what_was_signed_for_this_patient_earlier_also_after_expiry(desk, visit):
    for year, radius, verdict, tags in (
        (2018, 0.2, "accepted", {}),
        (2019, 0.22, "rejected", {}),
        (2020, 0.24, None, {}),
        (2021, 0.3, "accepted", {"PatientBirthDate": "19610101"}),
        (2026, 0.32, "accepted", {}),
    ):
        job = (desk := desk.restarted(Ball(radius))).upload(visit(year, **tags))
        if verdict:
            desk.review(job, verdict, psa="4")
    desk.expire()
    assert not desk.rows() and not list(desk.folder.rglob("report.html")) + list(desk.folder.rglob("image.*"))
    job = (desk := desk.restarted(Ball())).upload(visit(2024), psa="6")
    report, page = desk.file(job, "report.html").text, desk.web.post(f"{desk.path(job)}/preview").json["course"]
    volume = ball(SHAPE, 0.2).sum() * VOXEL_ML
    assert set(re.findall(r"(\d{4})-03-01", report)) == {"2018", "2024"} and report.count("<circle") == 4
    assert f"<b>{volume:.1f}</b>" in report and f"<b>{4 / volume:.3f}</b>" in report and "Left out: 1" in report
    assert "2021-03-01" in page and "the date of birth does not" in page and page.count("<circle") == 4
    assert "2018-" not in desk.file(job, "result.json").text
    (kept,) = desk.rows(q="P1 2018-03-01")
    assert kept["expired"] and desk.web.delete(f"/api/jobs/{kept['job']}").status_code == 204
    assert "2018" not in desk.web.post(f"{desk.path(job)}/preview").json["course"]


def test_a_study_that_comes_again_after_its_expiry_is_still_signed_and_is_not_sent_again(
    pflfe, desk, archive, paths, tmp_path
):
    labels = desk.correct(job := desk.receive(paths))
    desk.deliver()
    pflfe("reviewed", desk.folder, tmp_path / "out")
    desk.expire()
    assert "deleted after 30 days" in desk.job(job)["error"] and not snapshot(desk.store.input(job))
    desk.receive(paths)
    desk.deliver()
    assert (desk.labels(job) == labels).all() and len(archive.offers) == 2
    assert "corrected by Reader A" in desk.file(job, "report.html").text
