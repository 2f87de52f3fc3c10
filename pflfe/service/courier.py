"""Store results in the PACS, object by object. What can change is tried again, and what cannot is shown."""

import dataclasses
import time
from collections.abc import Mapping
from typing import Any

from pydicom import Dataset, dcmread
from pynetdicom import AE
from pynetdicom.status import STATUS_SUCCESS, STATUS_WARNING, STORAGE_SERVICE_CLASS_STATUS, code_to_category

from data_prep.errors import InputError
from pflfe.service.job import Job
from pflfe.service.jobs import Store
from pflfe.service.settings import ServeSettings

Delivery = dict[str, Any]  # an object's `state` (waiting, sent or refused), in `status` why, and the `time` of that
_ALREADY_THERE = 0x0111
_PASSING = (0x0110, 0x0213, *range(0xA700, 0xA800))  # a failure in processing, or a lack of resources
_NO_ANSWER = {"state": "waiting", "status": "The PACS does not answer, or turns this sender away."}


def retry(store: Store, job: Job) -> None:
    """At once, and also what the PACS refused."""
    with store.changed:
        if job.state != "done" or not job.pacs:
            raise InputError("This job has nothing for the PACS.")
        delivery = {name: answer for name, answer in job.delivery.items() if answer["state"] == "sent"}
        store.not_before.pop(job.id, None)
        store.update(job, delivery=delivery, pacs=dataclasses.replace(job, delivery=delivery).pacs_state())


class Courier:
    def __init__(self, store: Store, settings: ServeSettings) -> None:
        self.store, self.settings, self.not_before = store, settings, store.not_before

    def deliver_once(self) -> None:
        with self.store.changed:
            waiting = [job for job in self.store.jobs() if job.pacs == "waiting"]
            job = next((job for job in waiting if self.not_before.get(job.id, 0) <= time.monotonic()), None)
            if job is None:
                self.store.changed.wait(0.5)
                return
            scans, first_try = job.scans, job.id not in self.not_before
            self.not_before[job.id] = time.monotonic() + self.settings.retry_seconds
            datasets = {
                name: dcmread(self.store.current(job, scan) / name.rpartition("/")[2])
                for scan in scans
                for name in job.objects(scan)
                if job.delivery.get(name, _NO_ANSWER)["state"] == "waiting"
            }
        answers = {name: answer | {"time": time.time()} for name, answer in self._send(job, datasets).items()}
        with self.store.changed:
            if job.pacs != "waiting" or job.scans is not scans or not self.store.find(job.id):  # replaced or deleted
                return
            self.not_before[job.id] = time.monotonic() + self.settings.retry_seconds
            delivery = job.delivery | answers
            pacs = dataclasses.replace(job, delivery=delivery).pacs_state() or "sent"
            self.store.update(job, delivery=delivery, pacs=pacs)
        if pacs != "waiting":
            self.not_before.pop(job.id, None)
        if pacs != "waiting" or first_try:
            reasons = " ".join(
                dict.fromkeys(str(each["status"]) for each in delivery.values() if each["state"] != "sent")
            )
            said = {
                "sent": "stored in the PACS.",
                "held": "what is reviewed was offered to the PACS.",
                "refused": "partly refused.",
                "waiting": "results wait and are retried.",
            }
            print(f"Job {job.id}: {said[pacs]} {reasons}".strip(), flush=True)

    def _send(self, job: Job, datasets: Mapping[str, Dataset]) -> dict[str, Delivery]:
        assert self.settings.destination
        title, host, port = self.settings.destination
        sender = AE(self.settings.ae_title)
        sender.connection_timeout = 10
        for kind in {dataset.SOPClassUID for dataset in datasets.values()}:
            sender.add_requested_context(kind)
        tls = (self.settings.tls(server=False, peers=True), host) if self.settings.dicom_ca else None
        try:
            association = sender.associate(host, port, ae_title=title, tls_args=tls)
        except OSError:
            return dict.fromkeys(datasets, _NO_ANSWER)
        try:
            with self.store.changed:
                if not self.store.find(job.id):
                    return {}
                if association.is_established and not job.offered:  # before it is sent, so that no crash can forget it
                    self.store.update(job, offered=True)
            return {name: _store(association, dataset) for name, dataset in datasets.items()}
        finally:
            association.release()


def _store(association: Any, dataset: Dataset) -> Delivery:
    if dataset.SOPClassUID in {context.abstract_syntax for context in association.rejected_contexts}:
        return {"state": "refused", "status": f"The PACS does not take {dataset.SOPClassUID.name}."}
    try:
        code = association.send_c_store(dataset).get("Status")
    except RuntimeError:  # it hung up
        code = None
    if code is None:
        return _NO_ANSWER
    stored = code == _ALREADY_THERE or code_to_category(code) in (STATUS_SUCCESS, STATUS_WARNING)
    meaning = STORAGE_SERVICE_CLASS_STATUS.get(code, ("", ""))[1]
    return {
        "state": "sent" if stored else "waiting" if code in _PASSING else "refused",
        "status": f"The PACS answered 0x{code:04X}" + (f" ({meaning})." if meaning else "."),
    }
