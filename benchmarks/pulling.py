"""Time `pflfe pull` against DCMTK's getscu for the same series, on an Orthanc that this starts.

Run it from a checkout as `python -m benchmarks.pulling`. It fails if either target is missed.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable
from datetime import date, timedelta
from importlib import import_module
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from pydicom import dcmread

from data_prep.phantoms import write_dicom_series
from data_prep.scan import Scan
from data_prep.storage import remove

_MOST_TIME, _MOST_MEMORY = 1.5, 1.1  # times getscu's, and times that for a quarter of the studies
_FIRST_DAY = date(2024, 1, 1)
_NEEDED = (320, 320, 24)
# The query for these costs as much whatever their pixels, so they are small to spare the disk.
_UNNEEDED: list[dict[str, Any]] = [{"ImageOrientationPatient": [0, 1, 0, 0, 0, -1]}, {"ScanningSequence": "EP"}]
_SMALL = (16, 16, 24)
# The system's own figure for a child's memory would include this process's.
_PFLFE = "from pflfe.cli import main; main(); print(open('/proc/self/status').read())"


def _day(index: int) -> str:
    return f"{_FIRST_DAY + timedelta(index):%Y%m%d}"


def _upload(index: int, folder: Path, ask: Callable[..., object]) -> tuple[str, str]:
    """Upload one study, and return its UID and that of its axial T2."""
    for number, tags in enumerate([{}, *_UNNEEDED], 1):
        voxels = np.random.default_rng(index).integers(0, 1000, _SMALL if tags else _NEEDED, np.uint16)
        scan = Scan(voxels, np.diag([0.6, 0.6, 3, 1]))
        write_dicom_series(
            scan, folder / f"{number}", f"{index:06d}", SeriesNumber=number, StudyDate=_day(index), **tags
        )
    with zipfile.ZipFile(folder / "study.zip", "w") as packed:
        for path in folder.rglob("*.dcm"):
            packed.write(path, path.relative_to(folder))
    ask("/instances", (folder / "study.zip").read_bytes())
    first = dcmread(folder / "1/000.dcm")
    return first.StudyInstanceUID, first.SeriesInstanceUID


def _run(commands: list[list[str]], out: Path, series: int) -> tuple[float, float]:
    """Run the commands, and return the seconds and, if they print it, the peak memory in MiB."""
    out.mkdir()
    started = time.perf_counter()
    said = [subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout for command in commands]
    seconds = time.perf_counter() - started
    images = (path for path in out.rglob("[!.]*") if path.is_file() and path.suffix != ".csv")
    if (files := len(list(images))) != series * _NEEDED[2]:
        raise SystemExit(f"error: {commands[0][0]} wrote {files} files for {series} series.")
    remove(out)
    peak = re.search(r"VmHWM:\s*(\d+)", said[-1])
    return seconds, int(peak[1]) / 1024 if peak else 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=200)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    pacs, programs = import_module("tests.pacs"), import_module("tests.programs")
    port, many, few = programs.free_port(), options.studies, max(options.studies // 4, 1)
    with tempfile.TemporaryDirectory() as scratch:
        folder, out = Path(scratch), Path(scratch, "out")
        with pacs.orthanc(folder / "orthanc", port, programs.free_port(), SyncStorageArea=False) as ask:
            uids = [_upload(index, folder / "study", ask) for index in range(many)]
            getscu = [programs.program("getscu"), "-S", "-aet", "PFLFE", "-od", str(out), "127.0.0.1", str(port)]
            keys = "-k QueryRetrieveLevel=SERIES -k StudyInstanceUID={} -k SeriesInstanceUID={}"
            pull = [sys.executable, "-c", _PFLFE, "pull", "prostate", f"ORTHANC@127.0.0.1:{port}", str(out), "--dates"]
            runs = {
                "getscu": ([[*getscu, *keys.format(*each).split()] for each in uids], many),
                "pull": ([[*pull, f"{_day(0)}-{_day(many - 1)}"]], many),
                "few": ([[*pull, f"{_day(0)}-{_day(few - 1)}"]], few),
            }
            measured = [{name: _run(own, out, n) for name, (own, n) in runs.items()} for _ in range(options.repeats)]
    seconds, memory = ({name: median(each[name][at] for each in measured) for name in runs} for at in (0, 1))
    ratio = seconds["pull"] / seconds["getscu"]
    print(f"{many} studies: pull {seconds['pull']:.1f} s, getscu {seconds['getscu']:.1f} s, {ratio:.2f} times as long")
    print(f"Peak memory: {memory['few']:.0f} MiB for {few} studies, {memory['pull']:.0f} MiB for {many}")
    if ratio > _MOST_TIME or memory["pull"] > _MOST_MEMORY * memory["few"]:
        raise SystemExit(f"error: the targets are {_MOST_TIME} times as long, and {_MOST_MEMORY} times the memory.")


if __name__ == "__main__":
    main()
