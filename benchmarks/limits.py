"""Time and peak memory on the largest volume that is allowed, and the times to list many patients.

python -m benchmarks.limits SITE_BUNDLE [--only worklist]
"""

import argparse
import io
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import nibabel as nib
import numpy as np

from benchmarks.common import python, seconds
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


def largest(bundle: Path, scratch: Path) -> None:
    phantom, _ = make_phantom(SCANNERS["synthetic-a"], np.random.default_rng(0))
    assert phantom.affine is not None
    lengths = list(zip(phantom.shape, _LARGEST, strict=True))
    voxels = phantom.voxels[np.ix_(*(np.arange(new) * old // new for old, new in lengths))]
    affine = phantom.affine * (*(old / new for old, new in lengths), 1)
    nib.save(nib.Nifti1Image(voxels.astype(np.float32), affine), scratch / "single-precision.nii")
    write_dicom_series(Scan(voxels, affine), scratch / "dicom", "synthetic")
    for name in ("single-precision.nii", "dicom"):
        command = ("-m", "pflfe", "segment", scratch / name, "--model", bundle, "--output_dir", scratch / "results")
        print("{}: {:.0f} s, {:.0f} MB".format(name, *python(*command)), flush=True)


def listing(scratch: Path) -> None:
    for count in (800, 8000):
        for number in range(count):
            (folder := scratch / f"{count}/patient{number}").mkdir(parents=True)
            for name in ("t2.nii.gz", "mask.nii.gz"):
                (folder / name).touch()
        took = seconds(partial(find_sites, scratch / str(count), read_task("prostate"), {}))
        print(f"{count} patients' folders: {took:.2f} s", flush=True)


def worklist(bundle: Path, scratch: Path) -> None:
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
    for query in ("page=1", "page=200", "flagged=true&unreviewed=true", "q=est+ID99"):
        took = max(seconds(partial(web.get, f"/api/scans?{query}")) for _ in range(5))
        print(f"A worklist of 10,000 with {query}: {took:.3f} s", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path, help="of the prostate task")
    parser.add_argument("--only", choices=["largest", "worklist", "listing"])
    options = parser.parse_args()
    parts = {"largest": partial(largest, options.bundle), "worklist": partial(worklist, options.bundle)}
    with tempfile.TemporaryDirectory() as temporary:
        for title, measure in (parts | {"listing": partial(listing)}).items():
            if options.only in (None, title):
                measure(Path(temporary))
