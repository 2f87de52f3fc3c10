"""Fifty studies sent to `pflfe serve` at once, until a PACS holds all their results."""

import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import psutil
from pydicom.uid import MRImageStorage
from pynetdicom import AE, AllStoragePresentationContexts, evt

from benchmarks.common import pflfe_command
from data_prep.phantoms import write_dicom_series
from data_prep.scan import Scan

_STUDIES = 50
_GIVE_UP_SECONDS = 900


def crowd(bundle: Path, scan: Scan, scratch: Path) -> dict[str, float]:
    studies = [write_dicom_series(scan, scratch / f"study-{number}", str(number)) for number in range(_STUDIES)]
    stored: set[str] = set()

    def keep(event: Any) -> int:
        stored.add(event.request.AffectedSOPInstanceUID)
        return 0

    def send(paths: list[Path]) -> None:
        sender = AE()
        sender.add_requested_context(MRImageStorage)
        association = sender.associate("127.0.0.1", port)
        for path in paths:
            association.send_c_store(path)
        association.release()

    receiver = AE()
    receiver.supported_contexts = AllStoragePresentationContexts
    pacs: Any = receiver.start_server(("127.0.0.1", 0), block=False, evt_handlers=[(evt.EVT_C_STORE, keep)])
    words = ["--model", bundle, "--store", scratch / "store", "--port", 0, "--dicom_port", 0, "--quiet_seconds", 1]
    words += ["--hold_for_review", "false", "--pacs", f"PACS@127.0.0.1:{pacs.server_address[1]}"]
    with subprocess.Popen(pflfe_command("serve", *words), stdout=subprocess.PIPE, text=True) as service:
        try:
            assert service.stdout
            port = next(int(found[1]) for line in service.stdout if (found := re.match(r"DICOM node.*:(\d+)", line)))
            started, megabytes = time.monotonic(), {}
            with ThreadPoolExecutor(_STUDIES) as pool:
                list(pool.map(send, studies))
            while len(stored) < 2 * _STUDIES and time.monotonic() - started < _GIVE_UP_SECONDS:
                time.sleep(0.1)
                megabytes[len(stored) // 2] = round(psutil.Process(service.pid).memory_info().rss / 1e6)
            elapsed = time.monotonic() - started
        finally:
            service.terminate()
            pacs.shutdown()
    early = next(size for done, size in megabytes.items() if done >= min(5, max(megabytes)))
    return {
        "returned": len(stored) // 2,
        "seconds": round(elapsed),
        "early_mb": early,
        "last_mb": megabytes[max(megabytes)],
    }
