"""The time that the service takes to list, search and filter many scans, and to start on them.

`python -m benchmarks.worklist` prints each figure, and writes nothing. It needs about 3 GB in the temporary folder.
"""

import argparse
import gc
import io
import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import psutil
from flask.testing import FlaskClient

from benchmarks.common import pflfe_command
from data_prep.phantoms import SCANNERS, make_phantom, write_dicom_series
from pflfe.clinic.site_model import open_task
from pflfe.service.access_log import THE_SERVICE
from pflfe.service.job import ENTRIES, INPUT, Job
from pflfe.service.link import generated_token
from pflfe.service.models import Models
from pflfe.service.settings import ServeSettings
from pflfe.service.store import Store
from pflfe.service.web import create_app
from pflfe.service.worker import work_once

SCANS = 100_000


def measure(data: Path, scratch: Path, repeats: int) -> dict[str, Any]:
    return _measure(scratch / "worklist", SCANS)


def _measure(scratch: Path, scans: int) -> dict[str, Any]:
    """Time the start and the slowest of five requests of each kind, by the clock and on the processor."""
    store, web, path = filled_store(scratch, scans)
    gc.freeze()  # as `pflfe serve` does

    def ask(address: str) -> None:
        assert web.get(address).status_code == 200

    queries = ["page=1", f"page={scans}", "flagged=true&unreviewed=true", "unreviewed=true&page=900", "unsent=true"]
    queries += ["q=est+ID99", "q=ID4321", "q=a", f"q=2024&page={scans}", "q=nobody"]
    queries += ["model=prostate&page=900", "model=other"]
    addresses = [*(f"/api/scans?{query}" for query in queries), "/api/jobs", "/api/jobs?q=est", "/api/model", path]
    requests = {
        each.replace(path, "a scan"): np.max([_timed(partial(ask, each)) for _ in range(5)], 0).round(3).tolist()
        for each in addresses
    }
    store.close()
    starts = [_start(scratch / name) for name in ("none", "none", "store")]  # the first fills the system's caches
    return {"scans": scans, "requests": requests, "longer_start": np.subtract(starts[2], starts[1]).round(1).tolist()}


def filled_store(scratch: Path, scans: int, *, with_files: bool = False) -> tuple[Store, FlaskClient, str]:
    """Make `scratch`/store with this many scans. Also give a client of its service, and the first scan's route."""
    store, models = Store(ServeSettings(str(scratch / "store"))), Models(prostate=open_task("prostate", "north"))
    web = create_app(store, models).test_client()
    web.environ_base["HTTP_AUTHORIZATION"] = f"Bearer {generated_token(scratch / 'store')}"
    phantom, mask = make_phantom(SCANNERS["synthetic-b"], np.random.default_rng(0))
    paths = write_dicom_series(phantom, scratch / "first", "first")
    web.post("/api/jobs", data={"file": [(io.BytesIO(path.read_bytes()), path.name) for path in paths]})
    work_once(store, models)
    (first,) = store.jobs()
    path = f"/api/jobs/{first.id}/scans/{first.scans[0].name}"
    drawn = io.BytesIO(nib.Nifti1Image(mask.astype(np.uint8), phantom.affine).to_bytes()), "mask.nii"
    web.post(f"{path}/review", data={"verdict": "corrected", "reviewer": "A", "mask": drawn})
    (signed,) = store.jobs()
    _fill(store, first, signed, scans, with_files)
    return store, web, path


def _fill(store: Store, unsigned: Job, signed: Job, scans: int, with_files: bool) -> None:
    """Every other scan has a decision. A start looks into each one's folders: empty, or with the first scan's files."""
    letters = np.random.default_rng(0).choice(list("abc\u00e9\u00f8\u0159st"), (scans, 2, 8))
    with store.transaction():
        for number in range(1, scans):
            (record,) = (signed if number % 2 else unsigned).scans
            name = ", ".join(map("".join, letters[number]))
            born = str(np.datetime64("1940-01-01") + number % 15_000)
            own = {"name": name, "id": f"ID{number}", "accession": f"A{number}", "study": f"1.2.{number}"}
            patient = record.patient | own | {"birth_date": born}
            entries = [
                replace(
                    entry,
                    patient=patient,
                    flags=["cut"] * (number % 7 == 0),
                    images=replace(entry.images, digest=f"{number:012}"),
                    released=number % 101 == 0,
                )
                for entry in record.entries
            ]
            job = Job(f"{number:016}", "dicom", name, "done", scans=[replace(record, patient=patient, entries=entries)])
            job = _with_own_ids(job)
            store.commit("segmented", THE_SERVICE, None, job)
            folders = [INPUT, *(entry.folder for entry in job.scans[0].entries)]
            for source, folder in zip([INPUT, *(entry.folder for entry in entries)], folders, strict=True):
                (target := store.root / job.id / folder).mkdir(parents=True)
                if with_files:
                    shutil.copytree(store.root / signed.id / source, target, copy_function=os.link, dirs_exist_ok=True)
    store.log.copy_new_lines()


def _with_own_ids(job: Job) -> Job:
    (record,) = job.scans
    ids = {entry.id: f"{place}{job.id[1:]}" for place, entry in enumerate(record.entries)}
    entries = [
        replace(
            each,
            id=ids[each.id],
            outline=ids[each.outline],
            origin=ids[each.origin],
            folder=f"{ENTRIES}/{ids[each.id]}",
        )
        for each in record.entries
    ]
    return replace(job, scans=[replace(record, entries=entries, shown=ids[record.shown])])


def _timed(work: Callable[[], None]) -> tuple[float, float]:
    clock, processor = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - clock, time.process_time() - processor


def _start(store: Path) -> tuple[float, float]:
    command = pflfe_command("serve", "--task", "prostate", "--store", store, "--port", 0, "--dicom_port", 0)
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as service:
        try:
            assert service.stdout and any("Ready" in line for line in service.stdout)
            return time.perf_counter() - started, sum(psutil.Process(service.pid).cpu_times()[:2])
        finally:
            service.kill()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scans", type=int, default=SCANS)
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(_measure(Path(folder), parser.parse_args().scans), indent=1))
