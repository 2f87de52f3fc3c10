"""What reaches a PACS whose answers the test decides, and what the node keeps of a transfer."""

import errno

import pydicom
import pytest
from pydicom.uid import ComprehensiveSRStorage

from pflfe.clinic import result_folder
from pflfe.service import intake
from tests.desk import Ball, Desk, series
from tests.pacs import KINDS, pacs, predecessors


@pytest.fixture
def eager(archive, tmp_path):
    """Of a hospital that asks for preliminary results."""
    return Desk(tmp_path / "store", Ball(rtstruct=True), pacs=archive.address, hold_for_review=False)


def test_by_default_nothing_leaves_before_it_is_signed_and_a_rejection_of_that_never(desk, archive, paths):
    job = desk.receive(paths)
    desk.deliver()
    desk.expire()
    assert desk.job(job)["pacs"] == "held" and not archive.offers
    desk.review(job, "rejected")
    desk.deliver()
    assert desk.job(job)["pacs"] is None and not archive.offers
    desk.review(job, "accepted")
    desk.correct(job)
    desk.deliver()
    assert ["FINAL corrected" in each.SeriesDescription for each in archive.offers] == [True, True]
    desk.review(job, "rejected")
    desk.deliver()
    assert "FINAL REJECTED" in archive.offers[2].SeriesDescription and desk.job(job)["pacs"] == "sent"
    assert archive.offers[1].SOPInstanceUID in predecessors(archive.offers[2])


def test_signing_twice_more_changes_and_sends_nothing(desk, archive, paths):
    job = desk.receive(paths)
    seen = desk.scan(job)["revision"]
    for _ in range(3):
        assert desk.review(job, "accepted", revision=seen, psa="4").status_code == 200
        desk.deliver()
    assert len(archive.offers) == 2 and len(desk.job(job)["reviews"]) == 1


def test_a_waiting_preliminary_result_is_held_after_a_restart_with_holding_on(eager, archive, paths):
    job = eager.receive(paths)
    assert eager.job(job)["pacs"] == "waiting"
    (desk := eager.restarted(hold_for_review=True)).deliver()
    assert desk.job(job)["pacs"] == "held" and not archive.offers


@pytest.mark.parametrize("signed", [False, True])
def test_trying_a_series_sends_nothing_and_undoes_no_signature(eager, archive, paths, tmp_path, signed):
    job = eager.receive(paths + series(tmp_path / "t1", seed=1, SeriesNumber=2, EchoTime=10))
    if signed:
        eager.correct(job)
    eager.deliver()
    sent = len(archive.offers)
    eager.again(job, series="2")
    eager.deliver()
    row = eager.scan(job)
    assert eager.file(job, "result.json").json["scan"]["series"] == 2 and not row["review"]
    assert len(archive.offers) == sent == 3 and bool(row["standing"]) == signed


def test_what_the_pacs_lacks_stays_and_age_counts_from_the_last_event(desk, archive, paths, monkeypatch):
    job = desk.receive(paths)
    later = intake.time.time() + 31 * 86400
    monkeypatch.setattr(intake.time, "time", lambda: later)
    archive.answers[KINDS[0]] = 0xA900
    desk.review(job, "accepted")
    desk.deliver()
    desk.expire(40)
    (failure,) = desk.rows()[0]["undelivered"].values()
    assert "0xA900" in failure["status"] and failure["time"] == later
    archive.answers[KINDS[0]] = 0
    desk.web.post(f"/api/jobs/{job}/deliver")
    desk.deliver()
    desk.expire(29)
    assert desk.job(job)["pacs"] == "sent" and [each.Modality for each in archive.offers] == ["SEG", "SR", "SEG"]
    desk.expire(31)
    assert not desk.rows()


def test_one_image_again_and_then_an_abort_leave_a_signed_study_untouched(desk, archive, paths):
    desk.review(job := desk.receive(paths), "accepted")
    before = desk.rows()
    desk.receive(paths[:1], aborted=True)
    assert desk.rows() == before
    desk.deliver()
    assert len(archive.offers) == 2 and desk.job(job)["state"] == "done"


@pytest.mark.parametrize(
    ("for_the_seg", "state", "words"),
    [(None, "refused", "does not take Segmentation"), (0xA900, "refused", "0xA900"), (0x0111, "sent", "0x0111")],
)
def test_the_answer_to_one_object_holds_up_no_other_and_a_final_one_ends_the_tries(
    eager, paths, for_the_seg, state, words
):
    job = eager.receive(paths)
    with pacs(dict.fromkeys(KINDS[1:], 0) | ({KINDS[0]: for_the_seg} if for_the_seg else {})) as archive:
        (desk := eager.restarted(pacs=archive.address)).deliver()
        desk.deliver()
    assert [offer.Modality for offer in archive.offers] == ["SEG", "SR", "RTSTRUCT"][not for_the_seg :]
    assert desk.job(job)["pacs"] == state and words in desk.job(job)["delivery"]["study/seg.dcm"]["status"]


def test_only_the_object_that_met_a_passing_failure_is_sent_again(eager, archive, paths):
    job = eager.receive(paths)
    for answer, state in ((0xA700, "waiting"), (0, "sent")):
        archive.answers[ComprehensiveSRStorage] = answer
        eager.deliver()
        assert eager.job(job)["pacs"] == state
    assert [offer.Modality for offer in archive.offers] == ["SEG", "SR", "RTSTRUCT", "SR"]


def test_a_pacs_that_is_down_is_named_and_need_not_hear_of_a_rejection(eager, paths):
    with pacs() as gone:
        desk = eager.restarted(pacs=gone.address)
    job = desk.receive(paths)
    desk.deliver()
    assert "does not answer" in desk.rows()[0]["undelivered"]["sr.dcm"]["status"]
    assert desk.review(job, "rejected").json["pacs"] is None


def test_a_result_names_the_one_in_the_pacs_even_if_a_failure_came_between(eager, archive, paths):
    for part, state in ((paths[:8], "done"), (paths[9:], "failed"), (paths[8:9], "done")):
        assert eager.job(eager.receive(part))["state"] == state
        eager.deliver()
    first, last = (offer for offer in archive.offers if offer.Modality == "SR")
    assert predecessors(last) == [first.SOPInstanceUID]


def test_an_aborted_study_waits_for_the_rest_also_over_a_restart(desk, paths, monkeypatch):
    job = desk.receive(paths[:8], aborted=True)
    (desk := desk.restarted()).work()
    assert desk.job(job)["state"] == "receiving"
    assert desk.job(desk.receive(paths[8:-1]))["state"] == "done"
    monkeypatch.setattr(intake, "_ABORTED_SECONDS", 0)
    assert "broke off" in desk.job(desk.receive(paths[-1:], aborted=True))["error"]
    assert "mL" in desk.rows()[0]["headline"]


def test_the_newest_copy_of_an_instance_wins_and_slices_that_share_a_uid_all_stay(desk, paths):
    desk.receive(paths)
    job = desk.receive(series(paths[0].parent, PatientName="MENDED"))
    assert [pydicom.dcmread(path).PatientName for path in desk.store.input(job).iterdir()] == ["MENDED"] * 12
    desk.web.delete(f"/api/jobs/{job}")
    for part in (slice(None), slice(1)):
        desk.receive(series(paths[0].parent, SOPInstanceUID="1.2.3")[part])
        assert len(list(desk.store.input(job).iterdir())) == 12


@pytest.mark.parametrize("full", [(result_folder, "write_image"), (pydicom.Dataset, "save_as")])
def test_a_study_outlasts_a_full_disk(eager, paths, monkeypatch, full):
    def refuse(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    job = eager.receive(paths, work=False)
    with monkeypatch.context() as patch:
        patch.setattr(*full, refuse)
        for _ in range(6):
            with pytest.raises(OSError, match="No space"):
                eager.work()
    eager.work()
    assert (eager.job(job)["state"], eager.job(job)["pacs"]) == ("done", "waiting")
