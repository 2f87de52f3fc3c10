"""Time and peak memory on the largest volume that is allowed, and the times to list many patients."""

import io
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from benchmarks.common import ROOT, python_cost, seconds, trained_briefly
from data_prep.phantoms import SCANNERS, make_phantom, write_dicom_series
from data_prep.scan import Scan
from data_prep.sites.layout import find_sites
from pflfe.catalog import read_task
from pflfe.clinic.site_model import open_model
from pflfe.service.job import Job
from pflfe.service.jobs import Store
from pflfe.service.settings import ServeSettings
from pflfe.service.web import create_app
from pflfe.service.worker import work_once

_LARGEST = (1024, 1024, 512)


def measure(data: Path, scratch: Path, repeats: int) -> dict[str, Any]:
    source, scratch = scratch / "phantoms/sites/synthetic-b", scratch / "limits"
    bundle = trained_briefly(ROOT, "prostate", source, scratch, "--preset", "cpu", "--steps_per_round", 120)
    return {"largest": _largest(bundle, scratch), "listing": _listing(scratch), "worklist": _worklist(bundle, scratch)}


def _largest(bundle: Path, scratch: Path) -> dict[str, Any]:
    phantom, _ = make_phantom(SCANNERS["synthetic-a"], np.random.default_rng(0))
    assert phantom.affine is not None
    lengths = list(zip(phantom.shape, _LARGEST, strict=True))
    voxels = phantom.voxels[np.ix_(*(np.arange(new) * old // new for old, new in lengths))]
    affine = phantom.affine * (*(old / new for old, new in lengths), 1)
    nib.save(nib.Nifti1Image(voxels.astype(np.float32), affine), scratch / "single-precision.nii")
    write_dicom_series(Scan(voxels, affine), scratch / "dicom", "synthetic")
    found = {}
    for kind, name in (("NIfTI", "single-precision.nii"), ("DICOM", "dicom")):
        command = ("-m", "pflfe", "segment", scratch / name, "--model", bundle, "--output_dir", scratch / "results")
        found[kind] = python_cost(*command)
    return found


def _listing(scratch: Path) -> dict[str, float]:
    found = {}
    for count in (800, 8000):
        for number in range(count):
            (folder := scratch / f"{count}/patient{number}").mkdir(parents=True)
            for name in ("t2.nii.gz", "mask.nii.gz"):
                (folder / name).touch()
        found[str(count)] = round(seconds(partial(find_sites, scratch / str(count), read_task("prostate"), {})), 2)
    return found


def _worklist(bundle: Path, scratch: Path) -> dict[str, float]:
    """The slowest of five requests of each kind. Each scan has the model's outline, and every other one a decision."""
    store, rng, model = Store(ServeSettings(str(scratch / "store"))), np.random.default_rng(0), open_model(bundle)
    web = create_app(store, model).test_client()
    paths = write_dicom_series(make_phantom(SCANNERS["synthetic-b"], rng)[0], scratch / "first", "first")
    web.post("/api/jobs", data={"file": [(io.BytesIO(path.read_bytes()), path.name) for path in paths]})
    work_once(store, model)
    (job,) = store.jobs()
    (unsigned,) = job.scans
    web.post(f"/api/jobs/{job.id}/scans/{unsigned.name}/review", data={"verdict": "accepted", "reviewer": "A"})
    for number in range(1, 10_000):
        name = ", ".join("".join(rng.choice(list("abc\u00e9\u00f8\u0159st"), 8)) for _ in range(2))
        record = job.scans[0] if number % 2 else unsigned
        patient = record.patient | {"name": name, "id": f"ID{number}", "accession": f"A{number}"}
        entries = [replace(entry, flags=["cut"] * (number % 7 == 0)) for entry in record.entries]
        store.update(Job(str(number), "dicom", name, "done", scans=[replace(record, patient=patient, entries=entries)]))
    return {
        query: round(max(seconds(partial(web.get, f"/api/scans?{query}")) for _ in range(5)), 3)
        for query in ("page=1", "page=200", "flagged=true&unreviewed=true", "q=est+ID99")
    }
