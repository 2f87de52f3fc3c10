"""How `stored/` was written: by release 0.2.0, from phantoms. It is never written again.

In a checkout of commit 3905b50, as `OMP_NUM_THREADS=1 PYTHONPATH=. python THIS_FILE OUT`.
"""

import dataclasses
import json
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np

from data_prep.phantoms import SCANNERS, make_phantom, write_dicom_series
from data_prep.writers import write_image
from pflfe import __version__
from pflfe.cli import main

KEYS = "--preset cpu --image_size 32 --widths [4,8,16] --batch_size 4 --learning_rate 0.02"
RUNS = {
    "finished": f"{KEYS} --algorithm pflfe --rounds 10 --steps_per_round 10 --projector_width 8",
    "interrupted": f"{KEYS} --algorithm pflfe --rounds 4 --steps_per_round 5 --projector_width 8 "
    "--encoder_rate_factor 0.5",
}


def pflfe(command):
    main(command.split())


def write_scans():
    scanner = dataclasses.replace(SCANNERS["synthetic-a"], size=(40, 36, 8), spacing=(3.6, 4.0, 8.0), tilt_degrees=6)
    for number, site in enumerate(("north", "south")):
        for index in range(5):
            scan, labels = make_phantom(scanner, np.random.default_rng([number, index]))
            write_image(scan.voxels, scan.affine, Path("archive", site), f"case{index}")
            write_image(labels, scan.affine, Path("archive", site), f"case{index}_segmentation")
    write_dicom_series(make_phantom(scanner, np.random.default_rng(9))[0], Path("scan"), "synthetic-new")


def write_runs():
    from pflfe.federation import rounds

    def stop_in_round_3(algorithm, engine, play=rounds.play_round):
        play(algorithm, engine)
        if engine.sites[0].round == 3:
            raise KeyboardInterrupt

    pflfe(f"train prostate data finished {RUNS['finished']}")
    pflfe(f"train prostate data unbroken {RUNS['interrupted']}")
    with patch.object(rounds, "play_round", stop_in_round_3), suppress(SystemExit):
        pflfe(f"train prostate data interrupted {RUNS['interrupted']}")
    shutil.copy("unbroken/sites/north/models/model.pt", "unbroken-north.pt")
    shutil.rmtree("unbroken")
    pflfe("segment scan --model finished/sites/north --output_dir results --psa 6.5")


def write_store():
    """An upload that is done, and a study from a PACS that still waits."""
    from pflfe.service.jobs import Store

    from pflfe.clinic.site_bundle import load_config
    from pflfe.clinic.site_model import SiteModel
    from pflfe.service.worker import work_once

    store = Store(Path("store"))
    upload = store.begin_upload()
    shutil.make_archive(store.input(upload) / "scan", "zip", "scan")
    store.finish_upload(upload, "scan.zip", 6.5)
    work_once(store, SiteModel(load_config(Path("finished/sites/north"))), to_pacs=False)
    for path in Path("scan").iterdir():
        store.add_instance("1.2.3", "SYNTHETIC PHANTOM", path.read_bytes(), None, 2**30)


def write_kit_layout():
    Path("federation.yaml").write_text("server: localhost\nsites: [north, south]\n")
    pflfe("provision federation.yaml kits")
    files = sorted(path.relative_to("kits") for path in Path("kits").rglob("*") if path.is_file())
    layout = {
        "files": list(map(str, files)),
        "cards": {str(path): json.loads(("kits" / path).read_text()) for path in files if path.name == "kit.json"},
        "allowed_classes": {
            str(path): json.loads(("kits" / path).read_text())["class_allow_list"]
            for path in files
            if path.name == "resources.json"
        },
    }
    Path("kit-layout.json").write_text(json.dumps(layout, indent=1) + "\n")
    shutil.rmtree("kits")


if __name__ == "__main__":
    assert __version__ == "0.2.0"
    out = Path(sys.argv[1])
    shutil.copytree("bundles/prostate", out / "bundles/prostate")
    (out / "docs").mkdir()
    for page in ("README.md", "docs/training.md", "docs/clinic.md", "docs/extending.md", "docs/your-own-task.md"):
        shutil.copy(page, out / "docs")
    os.chdir(out)
    write_scans()
    pflfe("prep prostate archive data")
    write_runs()
    write_store()
    write_kit_layout()
    for lock in Path().rglob(".lock"):
        lock.unlink()
