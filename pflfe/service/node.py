"""The DICOM door: answer C-ECHO, receive studies, and store the results to the PACS."""

import logging
import time
from typing import Any

from pydicom import dcmread
from pynetdicom import AE, ALL_TRANSFER_SYNTAXES, AllStoragePresentationContexts, _config, evt
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]
from pynetdicom.status import STATUS_SUCCESS, STATUS_WARNING, code_to_category

from pflfe.clinic.report import person
from pflfe.clinic.result_folder import DICOM_FILES
from pflfe.service.jobs import Job, Store
from pflfe.service.settings import ServeSettings

_SUCCESS, _OUT_OF_RESOURCES, _CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
_REJECTED_SENDER = (0x01, 0x01, 0x03)  # permanently, by the user: calling AE title not recognised
_MOST_ASSOCIATIONS = 128

# pynetdicom's log quotes what it receives.
logging.getLogger("pynetdicom").setLevel(logging.CRITICAL + 1)
_config.LOG_HANDLER_LEVEL = "none"


def start_node(store: Store, settings: ServeSettings) -> Any:
    def admit(event: evt.Event) -> None:
        caller = event.assoc.requestor
        if not settings.admits(caller.primitive.calling_ae_title.strip(), caller.address):  # type: ignore[union-attr]
            print(f"Turned away a DICOM sender at {caller.address}: it is not in --senders.", flush=True)
            event.assoc.acse.send_reject(*_REJECTED_SENDER)
            event.assoc.kill()

    def receive(event: evt.Event) -> int:
        dataset = event.dataset
        # Our own results come back where a PACS forwards everything, and must not start another round.
        if "Rows" not in dataset or dataset.get("Modality") == "SEG":
            return _SUCCESS
        if not dataset.get("StudyInstanceUID"):
            return _CANNOT_UNDERSTAND
        study = repr((str(dataset.get("PatientID")), str(dataset.StudyInstanceUID)))
        name = " ".join(filter(None, (person(dataset.get("PatientName")), str(dataset.get("PatientID") or ""))))
        try:
            stored = store.add_instance(study, name, event.encoded_dataset(), event.assoc, settings.max_bytes)
        except OSError:
            stored = False
        return _SUCCESS if stored else _OUT_OF_RESOURCES

    node = AE(settings.ae_title)
    node.maximum_associations, node.maximum_pdu_size = _MOST_ASSOCIATIONS, 1 << 20
    node.add_supported_context(Verification)
    for context in AllStoragePresentationContexts:
        node.add_supported_context(str(context.abstract_syntax), ALL_TRANSFER_SYNTAXES)
    handlers: Any = [
        (evt.EVT_REQUESTED, admit),
        (evt.EVT_C_STORE, receive),
        *(
            (ending, lambda event: store.sender_left(event.assoc))
            for ending in (evt.EVT_RELEASED, evt.EVT_ABORTED, evt.EVT_CONN_CLOSE)
        ),
    ]
    tls = settings.tls(server=True, peers=True) if settings.dicom_ca else None
    server: Any = node.start_server((settings.address, settings.dicom_port), False, tls, handlers)
    server.socket.listen(_MOST_ASSOCIATIONS)  # the standard backlog of 5 drops a burst of senders
    return server


class Courier:
    """Sends finished results, and tries again for as long as the PACS is down or refuses them."""

    def __init__(self, store: Store, settings: ServeSettings) -> None:
        self.store, self.settings = store, settings
        self.not_before: dict[str, float] = {}

    def deliver_once(self) -> None:
        with self.store.changed:
            waiting = [job for job in self.store.jobs() if job.pacs == "waiting"]
            job = next((job for job in waiting if self.not_before.get(job.id, 0) <= time.monotonic()), None)
            if job is None:
                self.store.changed.wait(0.5)
                return
            scans = job.scans
            self.not_before[job.id], first_try = float("inf"), job.id not in self.not_before
        try:
            sent = self._send(job)
        finally:
            self.not_before[job.id] = time.monotonic() + self.settings.retry_seconds
        with self.store.changed:
            if sent:
                del self.not_before[job.id]
            if sent and job.pacs == "waiting" and job.scans is scans:  # not replaced by newer results meanwhile
                self.store.update(job, pacs="sent")
                print(f"Job {job.id}: stored in the PACS.", flush=True)
            elif not sent and first_try:
                print(f"Job {job.id}: the PACS is down or refused the results. They wait and are retried.", flush=True)

    def _send(self, job: Job) -> bool:
        assert self.settings.destination
        title, host, port = self.settings.destination
        folder = self.store.results(job.id)
        files = [folder / scan["name"] / name for scan in job.scans for name in scan["files"] if name in DICOM_FILES]
        datasets = [dcmread(path) for path in files]
        sender = AE(self.settings.ae_title)
        sender.connection_timeout = 10
        for kind in {dataset.SOPClassUID for dataset in datasets}:
            sender.add_requested_context(kind)
        tls = (self.settings.tls(server=False, peers=True), host) if self.settings.dicom_ca else None
        try:
            association = sender.associate(host, port, ae_title=title, tls_args=tls)
        except OSError:
            return False
        if not association.is_established:
            return False
        try:
            statuses = [association.send_c_store(dataset).get("Status", _OUT_OF_RESOURCES) for dataset in datasets]
        except (RuntimeError, ValueError):  # it hung up, or does not take this kind of object
            return False
        finally:
            association.release()
        return all(code_to_category(status) in (STATUS_SUCCESS, STATUS_WARNING) for status in statuses)
