"""How `stored/` was written: by release 0.5.0, from phantoms. It is never written again.

In a checkout of commit 7cfc844, as `OMP_NUM_THREADS=1 PYTHONPATH=. python THIS_FILE OUT`.
"""

import os
import shutil
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np

from data_prep.phantoms import make_phantom, write_dicom_series
from pflfe.clinic.site_model import open_model
from pflfe.provenance import commit
from pflfe.service.accounts import set_account
from tests.desk import Desk
from tests.format1 import write_fixtures_0_4 as earlier
from tests.format1.write_fixtures_0_4 import PATIENTS, SCANNER, pflfe, write_runs, write_scans
from tests.organs import write_archive

# The earlier runs with one level fewer, as this release's 3D network has twice their weights.
RUNS = {name: keys.replace("[4,8,16]", "[4,8]") for name, keys in earlier.RUNS.items()}
READERS = {"Reader A": "amber lantern over the weir", "Reader \u00c9": "seven herons wade at dusk"}
CHAMBERS = ("left", "wall", "right")
PLANNED = "--preset cpu --widths [4,8,16] --rounds 10 --steps_per_round 20 --learning_rate 0.02"


def write_hearts(folder, patients=12):
    """Three classes that touch, of which none lies `inside` another: a wall around one chamber, and one beside it."""
    balls = [(3, 420, (0, -22, 0), (17, 15, 20)), (2, 90, (0, 4, 0), (22, 22, 24)), (1, 600, (0, 4, 0), (13, 13, 16))]
    return write_archive(folder, (56, 52, 10), (3.5, 3.5, 7.0), balls, patients=patients)


def write_planned():
    """A bundle from `pflfe new`, and a site's model of it that looks twice, with its result for a further scan."""
    hearts = write_hearts(Path("hearts"), 13)
    (hearts / "north/case12.nii.gz").rename("heart.nii.gz")
    (hearts / "north/case12_mask.nii.gz").rename("heart-truth.nii.gz")
    pflfe(f"new chambers --source hearts --classes {','.join(CHAMBERS)}")
    pflfe("prep chambers hearts prepared/data")
    pflfe(f"train chambers prepared/data run {PLANNED}")
    shutil.move("run/sites/north", "planned")
    shutil.move("run/plan.yaml", "chambers")
    pflfe("segment heart.nii.gz --model planned --output_dir results-of-the-planned")
    for folder in ("hearts", "prepared", "run"):
        shutil.rmtree(folder)


def visit(folder, fate, year=2024):
    """A study of the patient who is named after that fate."""
    scan = make_phantom(SCANNER, np.random.default_rng([year, PATIENTS.index(fate)]))[0]
    own = {"PatientName": f"SYNTHETIC^{fate}", "PatientBirthDate": "19500101", "StudyDate": f"{year}0301"}
    study = f"1.2.{year}.{PATIENTS.index(fate)}"
    return write_dicom_series(scan, folder, fate, StudyInstanceUID=study, SeriesNumber=year, **own)


def write_store():
    """Studies from a PACS that has been sent nothing yet. The accepted patient was also here two years before."""
    for name, password in READERS.items():
        set_account(Path("store"), name, password)
    desk = Desk(Path("store"), open_model(Path("finished/sites/north")), pacs="PACS@127.0.0.1:1")
    for fate, year in (("accepted", 2022), *((fate, 2024) for fate in PATIENTS)):
        name = list(READERS)[fate == "corrected"]
        assert desk.web.post("/api/session", data={"name": name, "password": READERS[name]}).status_code == 200
        job = desk.receive(visit(Path(f"sent/{fate}{year}"), fate, year), study=f"{fate}{year}")
        form = {"psa": "6.5" if year == 2024 else "4"} | ({"reason": "Wrong organ"} if fate == "rejected" else {})
        if fate == "corrected":
            desk.correct(job, **form)
        elif fate != "held":
            assert desk.review(job, fate, **form).status_code == 200
    shutil.rmtree("sent")


if __name__ == "__main__":
    assert commit() == "7cfc844"
    Path(sys.argv[1]).mkdir(parents=True)
    os.chdir(sys.argv[1])
    write_scans()
    pflfe("prep prostate archive data")
    with patch.object(earlier, "RUNS", RUNS):
        write_runs()
    pflfe("publish finished published.zip --licence CC-BY-4.0")
    pflfe("segment scan --model published.zip --output_dir results-of-the-zip --psa 6.5")
    write_planned()
    write_store()
    # The scans are those of `format1/stored/`. Prep's pages are large, and are written anew by each `prep`.
    for folder in ("archive", "scan"):
        shutil.rmtree(folder)
    for path in (*Path().rglob(".*lock"), *Path().glob("data*/*/report.html")):
        path.unlink()
    for path in (*Path().glob("data-private/*/*.csv"), *Path().glob("data-private/*/*.json")):
        path.write_bytes(path.read_bytes().replace(bytes(Path.cwd()), b"/srv/hospital"))  # the archive's own place
