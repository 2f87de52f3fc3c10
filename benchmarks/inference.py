"""How long a new scan waits, with each command run as its users run it."""

import dataclasses
import json
import re
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.common import as_pictures, pflfe_command, python_cost, spread, trained_briefly
from benchmarks.service import crowd
from data_prep.phantoms import SCANNERS, make_phantom, write_dicom_series

_STUDIES = 50
_FRAMES, _FRAME_SIZE = 12, (622, 530)  # as in Kvasir-SEG
# Brief, as only the time counts, but long enough that there is something to outline.
_BRIEFLY = {"prostate": ["--steps_per_round", 120], "polyp": ["--steps_per_round", 40, "--preset", "cpu"]}
_Service = tuple[str, Iterator[str]]  # its page's address, and its log


def measure(data: Path, scratch: Path, repeats: int) -> dict[str, Any]:
    pictures = as_pictures(data, scratch / "pictures")
    sources = {"prostate": scratch / "phantoms/sites/synthetic-b", "polyp": pictures.with_name("sites") / "synthetic-b"}
    prostate, polyp = (trained_briefly(task, own, scratch / task, *_BRIEFLY[task]) for task, own in sources.items())
    scanner = dataclasses.replace(SCANNERS["synthetic-b"], size=(384, 384, 20), spacing=(0.5, 0.5, 3.6))
    scan, numbers = make_phantom(scanner, np.random.default_rng(0))[0], count()

    def series() -> Path:
        """Write another patient's series each time, so that no earlier result answers for it."""
        write_dicom_series(scan, folder := scratch / f"series-{next(numbers)}", folder.name)
        return folder

    (frames := scratch / "frames").mkdir()
    for path in sorted((sources["polyp"] / "images").iterdir())[:_FRAMES]:
        Image.open(path).resize(_FRAME_SIZE).save(frames / f"{path.stem}.jpg")
    cold = ("-m", "pflfe", "segment", "--model", prostate, "--output_dir", scratch / "cold")
    tries = [(python_cost("-c", "import monai"), python_cost(*cold, series())) for _ in range(repeats)]
    bare, own = np.transpose([[cost["seconds"] for cost in pair] for pair in tries])
    with _serving(prostate) as service:
        served = [_seconds_in_the_service(service, series) for _ in range(1 + repeats)][1:]  # the first warms it up
    return {
        "cold": {"theirs": spread(bare.tolist()), "ours": spread(own.tolist()), "ratio": spread((own / bare).tolist())},
        "frames": {"ours": spread([_seconds_a_frame(polyp, frames) for _ in range(repeats)])},
        "service": {"ours": spread(served)},
        "crowd": crowd([prostate], scan, scratch, _STUDIES),
    }


def _seconds_a_frame(model: Path, frames: Path) -> float:
    """Time a further frame, from the line that `segment` prints for the first to that for the last."""
    shutil.rmtree(out := frames.with_name("outlined"), ignore_errors=True)
    command = pflfe_command("segment", frames, "--model", model, "--output_dir", out, "--device", "cpu")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as running:
        times = [time.perf_counter() for line in running.stdout or () if line.startswith("[")]
    return (times[_FRAMES - 1] - times[0]) / (_FRAMES - 1)


@contextmanager
def _serving(model: Path) -> Iterator[_Service]:
    words = ["--store", model.parents[2] / "store", "--port", 0, "--dicom_port", 0, "--device", "cpu"]
    command = pflfe_command("serve", "--model", model, *words)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as service:
        try:
            log = iter(service.stdout or ())
            link = next(found for line in log if (found := re.search(r"//([\d.]+:\d+)/\?token=(\w+)", line)))
            yield f"http://any:{link[2]}@{link[1]}", log  # curl sends the token as the password
        finally:
            service.terminate()


def _seconds_in_the_service(service: _Service, series: Callable[[], Path]) -> float:
    """Time a zip from its upload until the log says that it is done. Polling would take a core from the service."""
    (page, log), folder = service, series()
    archive = shutil.make_archive(str(folder), "zip", folder)

    def ask(*words: str) -> dict[str, Any]:
        return json.loads(subprocess.run(["curl", "-sf", *words], capture_output=True, check=True).stdout)

    started = time.perf_counter()
    identifier = ask("-F", f"file=@{archive}", f"{page}/api/jobs")["id"]
    elapsed = next(time.perf_counter() for line in log if line.startswith(f"Job {identifier}")) - started
    job = ask(f"{page}/api/jobs/{identifier}")
    assert job["state"] == "done", job["error"]
    assert "seg.dcm" in job["scans"][0]["files"], "The model outlined nothing, so there was less to write."
    return elapsed
