"""Uploads, transfers, other series, reviews, expiry, restarts and a change of model, in any order."""

import hashlib
import io
import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

import nibabel as nib
import numpy as np
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from pflfe.service.archive import export_reviewed
from tests.desk import Ball, Desk, series
from tests.pacs import KINDS, pacs

PICK = st.integers(0, 5)


class Service(RuleBasedStateMachine):
    """It notes what readers were shown and what they signed, and holds the store and the PACS against that."""

    def __init__(self, sendings):
        super().__init__()
        self.sendings, self.stack = sendings, ExitStack()
        self.folder = Path(self.stack.enter_context(tempfile.TemporaryDirectory()))
        self.archive = self.stack.enter_context(pacs())
        self.desk = Desk(self.folder / "store", pacs=self.archive.address)
        self.kept = {}  # by job: each entry with the digest of its mask
        self.signed = {}  # by job: each decision's verdict, and the voxels that the page showed
        self.preliminary = False

    def teardown(self):
        self.stack.close()

    def ready(self):
        return [row for row in self.desk.rows() if row.get("entry") and row["state"] in ("done", "failed")]

    def row(self, pick):
        return (rows := self.ready())[pick % len(rows)]

    @initialize()
    def begin(self):
        self.desk.receive(self.sendings["whole"])

    @rule()
    def upload(self):
        self.desk.upload(self.sendings["whole"])

    @rule(kind=st.sampled_from(["whole", "mended", "late", "one"]), aborted=st.booleans())
    def send(self, kind, aborted):
        self.desk.receive(self.sendings[kind], aborted)

    @precondition(ready)
    @rule(pick=PICK, number=st.sampled_from(["", "2", "7"]))
    def try_a_series(self, pick, number):
        self.desk.again(self.row(pick)["job"], series=number)

    @precondition(ready)
    @rule(pick=PICK, entry=PICK)
    def go_back(self, pick, entry):
        history = self.desk.scan(job := self.row(pick)["job"])["history"]
        self.desk.web.post(f"{self.desk.path(job)}/show", data={"entry": history[entry % len(history)]["id"]})

    @precondition(ready)
    @rule(
        pick=PICK,
        verdict=st.sampled_from(["accepted", "corrected", "rejected"]),
        twice=st.booleans(),
        now=st.booleans(),
    )
    def review(self, pick, verdict, twice, now):
        job = self.row(pick)["job"]
        if (view := self.desk.web.get(f"{self.desk.path(job)}/view")).status_code != 200:
            return
        start = 4 + int.from_bytes(view.data[:4], "little")
        labels = np.frombuffer(view.data[start:], np.uint8).reshape(2, -1)[1].copy()
        if verdict == "corrected":
            labels[np.flatnonzero(labels)[: pick + 1]] = 0
        for _ in range(1 + twice):
            mask = (io.BytesIO(labels.tobytes()), "labels.raw") if verdict == "corrected" else None
            answer = self.desk.review(job, verdict, mask)
            assert answer.status_code == 200, answer.json
            own = self.signed.setdefault(job, {})
            own.setdefault(answer.json["reviews"][-1]["id"], (verdict, int(labels.sum())))
            assert own[answer.json["reviews"][-1]["id"]][1] == labels.sum()
            if now:
                self.desk.deliver()

    @rule(answer=st.sampled_from([0, 0, 0xA700]))
    def deliver(self, answer):
        self.archive.answers[KINDS[1]] = answer
        self.desk.deliver()

    @rule(export=st.booleans())
    def expire(self, export):
        if export and any(self.desk.folder.rglob("for-training")):
            export_reviewed(self.desk.folder, self.folder / "out")
        before = {job.id: job.scans for job in self.desk.store.jobs()}
        self.desk.expire()
        for job in before.keys() - {job.id for job in self.desk.store.jobs()}:
            assert job not in self.signed
            self.kept.pop(job, None)
            self.archive.taken[:] = [] if any(each.delivery for each in before[job]) else self.archive.taken

    @rule(radius=st.sampled_from([0.25, 0.3]), hold=st.booleans())
    def restart(self, radius, hold):
        self.desk = self.desk.restarted(Ball(radius), hold_for_review=hold)
        self.preliminary |= not hold

    @invariant()
    def nothing_is_lost_or_changed(self):
        for job in self.desk.store.jobs():
            now = {}
            for entry in (entry for record in job.scans for entry in record.entries):
                files = (self.desk.store.folder(job, entry) / name for name in entry.files if name != "report.html")
                now[entry.id] = entry, hashlib.sha256(b"".join(map(Path.read_bytes, files))).digest()
            assert list(now.items())[: len(self.kept.get(job.id, ()))] == self.kept.get(job.id, [])
            self.kept[job.id] = list(now.items())
        for job, decisions in self.signed.items():
            (record,) = self.desk.store.find(job).scans
            assert [entry.id for entry in record.decided] == list(decisions)
            for entry, (verdict, voxels) in zip(record.decided, decisions.values(), strict=True):
                mask = self.desk.store.folder(self.desk.store.find(job), entry) / "mask.nii.gz"
                assert not mask.exists() if verdict == "rejected" else nib.load(mask).get_fdata().sum() == voxels
        assert self.kept.keys() == {job.id for job in self.desk.store.jobs()}

    @invariant()
    def the_pacs_holds_only_what_it_should(self):
        taken = self.archive.taken
        assert len({each.SOPInstanceUID for each in taken}) == len(taken)
        assert self.preliminary or all("FINAL" in each.SeriesDescription for each in taken)
        final = ["FINAL" in each.SeriesDescription for each in taken]
        assert final == sorted(final)  # nothing preliminary follows a signature
        job = next((job for job in self.desk.store.jobs() if job.door == "dicom"), None)
        signed = list(self.signed.get(job and job.id, {}).values())
        segs = [each for each in taken if each.Modality == "SEG" and "FINAL" in each.SeriesDescription]
        assert {int(each.pixel_array.sum()) for each in segs} <= {own[1] for own in signed if own[0] != "rejected"}
        if signed and taken and not self.desk.store.waiting:  # the highest version is the last decision
            last = max(each.SeriesNumber for each in taken)
            (report,) = (each for each in taken if each.SeriesNumber == last)
            assert ("REJECTED" in report.SeriesDescription) == (signed[-1][0] == "rejected")
            assert signed[-1][0] == "rejected" or (segs[-1].SeriesNumber, segs[-1].pixel_array.sum()) == (
                last - 1,
                signed[-1][1],
            )


def test_nothing_is_lost_or_sent_twice_and_what_is_final_was_signed(tmp_path):
    first = series(tmp_path / "a")
    whole = first[1:] + series(tmp_path / "t1", seed=1, SeriesNumber=2, EchoTime=10)
    mended = series(tmp_path / "mended/a", PatientName="MENDED")[1:]
    sendings = {"whole": whole, "mended": mended, "late": first[:1], "one": first[1:2]}
    options = settings(
        max_examples=int(os.environ.get("PFLFE_ORDERS", 6)),
        stateful_step_count=20,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: Service(sendings), settings=options)
