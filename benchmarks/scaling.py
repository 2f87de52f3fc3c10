"""Time and peak memory of whole runs with ten times the sites, and with ten times the slices."""

import csv
import dataclasses
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks import ONE_LOOK
from benchmarks.common import python
from data_prep.sites.datalist import load_site


def measure(data: Path, scratch: Path, repeats: int) -> dict[str, Any]:
    return {
        "4_sites": _run(data, scratch, sites=4, copies=1, size=128),
        "40_sites": _run(data, scratch, sites=40, copies=1, size=128),
        "slices_1x": _run(data, scratch, sites=1, copies=3, size=384),
        "slices_10x": _run(data, scratch, sites=1, copies=30, size=384),
    }


def _run(data: Path, scratch: Path, sites: int, copies: int, size: int) -> dict[str, float]:
    folder = scratch / f"scaling-{sites}-{copies}"
    for number in range(sites):
        home = folder / "data" / f"site{number:02d}"
        home.mkdir(parents=True)
        for name in ("images", "labels", "datalist.json"):
            (home / name).symlink_to((data / "synthetic-a" / name).resolve())
        site = load_site(home)
        cases = [*site.section("training") * copies, site.section("validation")[0], site.section("test")[0]]
        dataclasses.replace(site, cases=cases).save()
    keys = ("--preset", "cpu", "--rounds", 3, "--steps_per_round", 1, "--image_size", size, "--algorithm", "fedper")
    _, megabytes = python("-m", "pflfe", "train", ONE_LOOK, folder / "data", folder / "run", *keys)
    rows = csv.DictReader((folder / "run/history.csv").read_text().splitlines())
    per_site = median(float(row["seconds"]) for row in rows) / sites
    return {"round_seconds_per_site": round(per_site, 3), "peak_megabytes": round(megabytes)}
