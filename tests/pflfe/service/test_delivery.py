"""The store, the worker and the courier in this process, against a PACS whose answers the test decides."""

import errno

import pydicom
import pytest
from pydicom.uid import ComprehensiveSRStorage

from pflfe.clinic import result_folder
from pflfe.clinic.site_model import open_model
from pflfe.service import jobs
from pflfe.service.jobs import Store
from pflfe.service.worker import work_once
from tests.pacs import KINDS, pacs, receive


@pytest.fixture(scope="module")
def model(run):
    return open_model(run / "sites/synthetic-b", {"rtstruct": True})


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


@pytest.mark.parametrize(
    ("for_the_seg", "state", "words"),
    [(None, "refused", "does not take Segmentation"), (0xA900, "refused", "0xA900"), (0x0111, "sent", "0x0111")],
)
def test_the_answer_to_one_object_holds_up_no_other_and_a_final_one_ends_the_tries(
    store, model, study, for_the_seg, state, words
):
    job = receive(store, study("a"))
    work_once(store, model, to_pacs=True)
    answers = dict.fromkeys(KINDS[1:], 0) | ({KINDS[0]: for_the_seg} if for_the_seg else {})
    with pacs(store, answers) as archive:
        archive.deliver()
        archive.deliver()
    assert [offer.Modality for offer in archive.offers] == ["SEG", "SR", "RTSTRUCT"][not for_the_seg :]
    assert job.pacs == state and words in job.delivery["study/seg.dcm"]["status"]


def test_only_the_object_that_met_a_passing_failure_is_sent_again(store, model, study):
    job = receive(store, study("a"))
    work_once(store, model, to_pacs=True)
    answers = dict(zip(KINDS, (0, 0xA700, 0), strict=True))
    with pacs(store, answers) as archive:
        archive.deliver()
        assert job.pacs == "waiting"
        answers[ComprehensiveSRStorage] = 0
        archive.deliver()
    assert [offer.Modality for offer in archive.offers] == ["SEG", "SR", "RTSTRUCT", "SR"] and job.pacs == "sent"


def test_a_result_names_the_one_in_the_pacs_even_if_a_failure_came_between(store, model, study):
    paths = study("a")
    with pacs(store, dict.fromkeys(KINDS, 0)) as archive:
        for part, state in ((paths[:8], "done"), (paths[9:], "failed"), (paths[8:9], "done")):
            job = receive(store, part)
            work_once(store, model, to_pacs=True)
            assert job.state == state
            archive.deliver()
    first, last = (offer for offer in archive.offers if offer.Modality == "SR")
    (series,) = last.PredecessorDocumentsSequence[0].ReferencedSeriesSequence
    assert series.ReferencedSOPSequence[0].ReferencedSOPInstanceUID == first.SOPInstanceUID


def test_an_aborted_study_waits_for_the_rest_also_over_a_restart(store, study, monkeypatch):
    paths = study("a")
    assert receive(store, paths[:8], aborted=True).state == "receiving"
    (reopened := Store(store.root.parent)).queue_complete_studies(0)
    assert reopened.jobs()[0].state == "receiving"
    assert receive(reopened, paths[8:]).state == "queued"
    monkeypatch.setattr(jobs, "_ABORTED_SECONDS", 0)
    assert "broke off" in receive(reopened, paths[:1], aborted=True).error


def test_the_newest_copy_of_an_instance_wins_and_slices_that_share_a_uid_all_stay(store, study):
    receive(store, study("a"))
    job = receive(store, study("a", PatientName="MENDED", ImageComments="again"))
    assert [pydicom.dcmread(path).PatientName for path in store.input(job.id).iterdir()] == ["MENDED"] * 16
    store.delete(job)
    assert len(list(store.input(receive(store, study("a", SOPInstanceUID="1.2.3")).id).iterdir())) == 16


@pytest.mark.parametrize("full", [(result_folder, "write_image"), (pydicom.Dataset, "save_as")])
def test_a_study_outlasts_a_full_disk(store, model, study, monkeypatch, full):
    def refuse(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    job = receive(store, study("a"))
    with monkeypatch.context() as patch:
        patch.setattr(*full, refuse)
        for _ in range(6):
            with pytest.raises(OSError, match="No space"):
                work_once(store, model, to_pacs=True)
    work_once(store, model, to_pacs=True)
    assert (job.state, job.pacs) == ("done", "waiting")
