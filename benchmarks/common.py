"""Our own training path, opened up so that a round can be timed, and small helpers."""

import multiprocessing
import platform
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch

from data_prep.sites.datalist import load_site
from data_prep.sites.prepare import prepare
from data_prep.storage import write_text
from data_prep.writers import write_image
from pflfe.catalog import read_task, training_configs
from pflfe.devices import has_bfloat16
from pflfe.federation.checkpoints import Checkpoints, Pace
from pflfe.federation.engine import LocalEngine
from pflfe.federation.rounds import play_round
from pflfe.memory import keep_memory
from pflfe.recipe.resolve import load_files
from pflfe.runs.assembly import build_recipe, build_sites, choose_sites
from pflfe.runs.declaration import build_federation

ROOT = Path(__file__).resolve().parents[1]
_SITES = ["synthetic-a", "synthetic-b"]


class Federation:
    """The federation that `pflfe train` builds from the same config."""

    def __init__(self, task: str, preset: str | None, data: Path, scratch: Path, **keys: Any) -> None:
        config = load_files(training_configs(task, preset), {"device": "cpu", **keys})
        self.config, declared = config, build_federation(config)
        self.settings, self.algorithm, self.segmenter = declared.settings, declared.algorithm, declared.segmenter
        self.data = choose_sites(data, self.settings)
        recipe = build_recipe(declared, [site.name for site in self.data])
        folder = Path(tempfile.mkdtemp(dir=scratch))
        self.sites = build_sites(recipe, self.algorithm, self.segmenter, self.data, folder / "cache")
        self.checkpoints = Checkpoints(folder / "checkpoints")
        self.network, self.pace = self.sites[0].model, Pace(self.settings)

    @classmethod
    def on_phantoms(cls, task: str, preset: str | None, data: Path, scratch: Path, **keys: Any) -> "Federation":
        """Build two sites of phantoms. Speed does not depend on what the images show, or on the weights."""
        data = data if task == "prostate" else as_pictures(data, scratch / "pictures")
        return cls(task, preset, data, scratch, sites=_SITES, pretrained=None, **keys)

    def round(self) -> None:
        with LocalEngine(self.sites) as engine:
            play_round(self.algorithm, engine)
            if self.pace.due(self.sites[0].round):
                self.pace.saved(sum(engine.each(self.checkpoints.save)) / engine.workers)


def as_pictures(data: Path, folder: Path) -> Path:
    """Write the phantoms' slices through the gland as frames for the polyp bundle."""
    for name in () if folder.exists() else _SITES:
        for case in load_site(data / name).cases:
            scan, labels = case.read()
            assert labels is not None
            for index in np.flatnonzero(labels.any((0, 1))):
                frame = np.stack([scan.voxels[..., index] / scan.voxels.max() * 255] * 3, -1).astype(np.uint8)
                write_image(frame, None, folder / "sites" / name / "images", f"{case.id}{index}")
                write_image(labels[..., index] * 255, None, folder / "sites" / name / "masks", f"{case.id}{index}")
    prepare(read_task("polyp"), folder / "sites", folder / "data")
    return folder / "data"


def pflfe_command(*words: object) -> list[str]:
    return [sys.executable, "-um", "pflfe", *map(str, words)]


def trained_briefly(task: str, source: Path, out: Path, *words: object) -> Path:
    """Train one site for one round, and give its bundle."""
    run = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
    run(pflfe_command("prep", task, source, out / "data"))
    run(pflfe_command("train", task, out / "data", out / "run", "--algorithm", "local", "--rounds", 1, *words))
    return out / "run/sites" / source.name


def own_process() -> ProcessPoolExecutor:
    """Give a process with the memory settings of `pflfe train`, which cannot be undone in the main one."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), keep_memory)


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - started


def spread(values: Sequence[float]) -> dict[str, float]:
    return {"median": round(median(values), 3), "least": round(min(values), 3), "most": round(max(values), 3)}


def python_cost(*words: object) -> dict[str, float]:
    """Run Python in a new process, and give its time by the clock and its peak memory."""
    # A child starts with its parent's peak, so a small process in between does the starting.
    starter = (
        "import resource, subprocess, sys, time; started = time.perf_counter();"
        "subprocess.run([sys.executable, *sys.argv[1:]], check=True, stdout=subprocess.DEVNULL);"
        "print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    done = subprocess.run(
        [sys.executable, "-c", starter, *map(str, words)], capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    elapsed, peak = map(float, done.stdout.split())
    return {"seconds": round(elapsed, 2), "peak_megabytes": round(peak / (1e6 if sys.platform == "darwin" else 1e3))}


def hardware(cores: int = 0) -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    able = torch.backends.cpu.get_cpu_capability() + (" and" if has_bfloat16(torch.device("cpu")) else ", no")
    count = "one core" if (cores := cores or torch.get_num_threads()) == 1 else f"{cores} cores"
    return f"{count} of {model[1] if model else platform.processor()} ({able} bfloat16), PyTorch {torch.__version__}"


def rewrite_table(page: Path, marker: str, table: str) -> None:
    """Replace what stands between the comment `marker` and the next comment."""
    before, opening, rest = page.read_text().partition(f"<!-- {marker} -->\n")
    write_text(page, before + opening + table + rest[rest.index("<!-- ") :])
