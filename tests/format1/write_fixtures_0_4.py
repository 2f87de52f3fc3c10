"""How `stored-0.4/` was written: by release 0.4.1, from phantoms. It is never written again.

In a checkout of commit d7b6af6, as `OMP_NUM_THREADS=1 PYTHONPATH=. python THIS_FILE OUT`.
"""

import dataclasses
import io
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import nibabel as nib
import numpy as np

from data_prep.phantoms import SCANNERS, make_phantom, write_dicom_series
from data_prep.writers import write_image
from pflfe import __version__
from pflfe.cli import main

KEYS = "--preset cpu --image_size 32 --widths [4,8,16] --batch_size 4 --learning_rate 0.02"
RUNS = {
    "finished": f"{KEYS} --rounds 10 --steps_per_round 10",
    "interrupted": f"{KEYS} --rounds 4 --steps_per_round 5",
}
SCANNER = dataclasses.replace(SCANNERS["synthetic-a"], size=(40, 36, 8), spacing=(3.6, 4.0, 8.0), tilt_degrees=6)
PATIENTS = ("accepted", "corrected", "rejected", "held")


def pflfe(command):
    main(command.split())


def write_scans():
    for number, site in enumerate(("north", "south")):
        for index in range(5):
            scan, labels = make_phantom(SCANNER, np.random.default_rng([number, index]))
            write_image(scan.voxels, scan.affine, Path("archive", site), f"case{index}")
            write_image(labels, scan.affine, Path("archive", site), f"case{index}_segmentation")
    write_dicom_series(make_phantom(SCANNER, np.random.default_rng(9))[0], Path("scan"), "synthetic-new")


def write_runs():
    from pflfe.federation import rounds

    def stop_in_round_2(algorithm, engine, play=rounds.play_round):
        play(algorithm, engine)
        if engine.sites[0].round == 2:
            raise KeyboardInterrupt

    pflfe(f"train prostate data finished {RUNS['finished']}")
    pflfe(f"train prostate data unbroken {RUNS['interrupted']}")
    with patch.object(rounds, "play_round", stop_in_round_2), suppress(SystemExit):
        pflfe(f"train prostate data interrupted {RUNS['interrupted']}")
    shutil.copy("unbroken/sites/north/models/model.pt", "unbroken-north.pt")
    shutil.rmtree("unbroken")
    pflfe("ensemble ensemble finished/sites/north finished/sites/south")
    pflfe("segment scan --model finished/sites/north --output_dir results --psa 6.5")
    pflfe("segment scan --model ensemble --output_dir results-of-the-ensemble --psa 6.5")


def write_store():
    """Four studies from a PACS, of a service that holds results for review. Each patient is named after their fate."""
    from pflfe.service.jobs import Store

    from pflfe.clinic.site_model import open_model
    from pflfe.service.settings import ServeSettings
    from pflfe.service.web import create_app
    from pflfe.service.worker import work_once

    store, model = Store(Path("store")), open_model(Path("finished/sites/north"))
    web = create_app(store, model, ServeSettings(pacs="PACS@127.0.0.1:1", hold_for_review=True)).test_client()
    for number, fate in enumerate(PATIENTS):
        scan = make_phantom(SCANNER, np.random.default_rng([9, number]))[0]
        for path in write_dicom_series(scan, Path("sent"), fate):
            store.add_instance(fate, f"SYNTHETIC, PHANTOM {fate}", path.read_bytes(), fate, 2**30)
        shutil.rmtree("sent")
        store.sender_left(fate, aborted=False)
        store.queue_complete_studies(0)
        work_once(store, model, to_pacs=True, hold=True)
        job, form = store.jobs()[-1], {"verdict": fate, "reviewer": "Reader A", "psa": "6.5"}
        if fate == "corrected":
            labels = np.asarray((mask := nib.load(store.results(job.id) / "study/mask.nii.gz")).dataobj).copy()
            labels[:, :, np.flatnonzero(labels.any((0, 1)))[0]] = 0
            form["mask"] = io.BytesIO(nib.Nifti1Image(labels, mask.affine).to_bytes()), "mask.nii"
        if fate != "held":
            form |= {"reason": "Wrong organ"} if fate == "rejected" else {}
            assert web.post(f"/api/jobs/{job.id}/scans/study/review", data=form).status_code == 200


if __name__ == "__main__":
    assert __version__ == "0.4.1"
    Path(sys.argv[1]).mkdir(parents=True)
    os.chdir(sys.argv[1])
    write_scans()
    pflfe("prep prostate archive data")
    write_runs()
    write_store()
    # The scans are those of `stored/`. The private pages link to them by absolute paths.
    for folder in ("archive", "scan"):
        shutil.rmtree(folder)
    for path in (*Path().rglob(".lock"), *Path("data-private").glob("*/report.html")):
        path.unlink()
