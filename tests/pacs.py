"""The other end of the DICOM node: a sender and an archive in this process, and a real Orthanc."""

import json
import subprocess
import urllib.request
from contextlib import contextmanager, suppress
from types import SimpleNamespace

from pydicom.uid import ComprehensiveSRStorage, RTStructureSetStorage, SegmentationStorage
from pynetdicom import AE, evt

from pflfe.service.courier import Courier
from pflfe.service.settings import ServeSettings
from tests.programs import free_port, program, wait_for

KINDS = (SegmentationStorage, ComprehensiveSRStorage, RTStructureSetStorage)


class Sender:
    def is_alive(self):
        return True


def receive(store, paths, aborted=False):
    sender = Sender()
    for path in paths:
        assert store.add_instance("study", "name", path.read_bytes(), sender, 10**9)
    store.sender_left(sender, aborted=aborted)
    store.queue_complete_studies(0)
    (job,) = store.jobs()
    return job


@contextmanager
def pacs(store, answers):
    """`answers` holds the status for each class that it takes."""
    offers = []

    def answer(event):
        offers.append(event.dataset)
        return answers[event.dataset.SOPClassUID]

    node = AE("PACS")
    for kind in answers:
        node.add_supported_context(kind)
    server = node.start_server(("127.0.0.1", 0), block=False, evt_handlers=[(evt.EVT_C_STORE, answer)])
    settings = ServeSettings(pacs=f"PACS@127.0.0.1:{server.server_address[1]}", retry_seconds=0)
    try:
        yield SimpleNamespace(offers=offers, deliver=Courier(store, settings).deliver_once)
    finally:
        server.shutdown()


@contextmanager
def orthanc(folder, dicom_port, our_port):
    http_port = free_port()
    settings = {
        "StorageDirectory": str(folder),
        "IndexDirectory": str(folder),
        "HttpPort": http_port,
        "DicomPort": dicom_port,
        "RemoteAccessAllowed": False,
        "OverwriteInstances": True,
        "DicomAlwaysAllowStore": False,
        "DicomCheckModalityHost": True,
        "DicomModalities": {"pflfe": ["PFLFE", "127.0.0.1", our_port]},
    }
    folder.mkdir(exist_ok=True)
    (folder / "orthanc.json").write_text(json.dumps(settings))
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(path, body=None, read=json.load):
        with direct.open(f"http://127.0.0.1:{http_port}{path}", body) as answer:
            return read(answer)

    def is_up():
        with suppress(OSError):
            return ask("/system")

    process = subprocess.Popen([program("Orthanc"), folder / "orthanc.json"], stderr=subprocess.DEVNULL)
    try:
        wait_for(is_up)
        yield ask
    finally:
        process.terminate()
        process.wait()
