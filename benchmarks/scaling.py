"""Time and peak memory of whole runs with ten times the sites, the patients, and each scan's voxels."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import python_cost
from data_prep.phantoms import SCANNERS, make_phantom
from data_prep.sites.datalist import PreparedCase, PreparedSite
from data_prep.writers import write_image

_FINER = 10**0.5  # along rows and columns


def measure(data: Path, scratch: Path, repeats: int) -> dict[str, Any]:
    return {
        "base": _run(scratch / "scaling"),
        "sites": _run(scratch / "scaling-sites", sites=20),
        "patients": _run(scratch / "scaling-patients", patients=50),
        "voxels": _run(scratch / "scaling-voxels", finer=_FINER),
    }


def _run(folder: Path, sites: int = 2, patients: int = 5, finer: float = 1) -> dict[str, float]:
    """One phantom stands for every patient. A fifth of them are tested, and a fifth validate."""
    side, pixel = round(256 * finer), 0.75 / finer
    scanner = dataclasses.replace(SCANNERS["synthetic-a"], size=(side, side, 20), spacing=(pixel, pixel, 3.6))
    scan, labels = make_phantom(scanner, np.random.default_rng(0))
    for home in (folder / "data" / f"site{number}" for number in range(sites)):
        files = (
            write_image(scan.voxels, scan.affine, home, "image"),
            write_image(labels.clip(0, 1), scan.affine, home, "mask"),
        )
        cases = [PreparedCase(f"{home.name}-{n}", f"{home.name}-{n}", n, *files) for n in range(patients)]
        PreparedSite(home, "volume", ["prostate"], 5, cases).save()
    keys = ("--preset", "cpu", "--rounds", 2, "--device", "cpu")
    return python_cost("-m", "pflfe", "train", "prostate", folder / "data", folder / "run", *keys)
