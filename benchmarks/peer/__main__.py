"""Train nnU-Net and our federation on fold 0, score both with `pflfe score`, and write the table and the plot."""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import torch

import pflfe
from benchmarks.common import ROOT, hardware, rewrite_table
from benchmarks.peer.report import draw, markdown
from benchmarks.peer.tasks import CONTESTS, bundle_of
from benchmarks.whole_run import timed
from data_prep.sites.datalist import load_sites
from data_prep.storage import read_json, write_json
from data_prep.writers import write_image
from pflfe.clinic.site_model import open_model
from pflfe.exits import short_errors

RESULTS, PAGE = ROOT / "benchmarks/results/nnunet.json", ROOT / "docs/speed.md"
Point = dict[str, float]


def nnunet(task: str, data: Path, out: Path, installed: Path) -> Iterator[Point]:
    settings = {f"nnUNet_{name}": str(out / name) for name in ("raw", "preprocessed", "results")}
    settings |= {"PYTHONPATH": str(installed), "OMP_NUM_THREADS": "1", "nnUNet_compile": "f"}

    def run(step: str) -> None:
        command = [sys.executable, "-um", "benchmarks.peer.nnunet", step, task, str(data), str(out)]
        subprocess.run(command, env=os.environ | settings | {"nnUNet_n_proc_DA": str(int(step == "plan"))}, check=True)

    folders = [out / f"after-{minutes}" for minutes in CONTESTS[task].minutes]
    if not (out / "state.pt").exists():
        run("plan")
    if not folders[-1].exists():
        run("train")
    for folder in folders:
        facts = read_json(folder / "facts.json")
        kept = ("minutes", "steps", "seconds", "mirrored_seconds")
        yield {key: facts[key] for key in kept if key in facts} | {"dice": _dice(task, data, folder)}


def ours(task: str, data: Path, runs: Path) -> Iterator[Point]:
    """Train and score our federation. Each point is a whole run with a schedule of its own."""
    for rounds in CONTESTS[task].rounds:
        name, words = (f"{task}-{rounds}", ["--rounds", rounds]) if rounds else (task, [])
        cost, sites, seconds = timed(bundle_of(task), data, run := runs / name, *words), load_sites(data), []
        for site in sites:
            model = open_model(run / "sites" / site.name, {"device": "cpu"})
            for case in site.section("test"):
                scan, started = case.read()[0], time.process_time()
                labels = model.segment(scan)
                seconds.append(time.process_time() - started)
                write_image(labels, scan.affine, run / "masks" / site.name, case.id)
        config = read_json(run / "run.json")["config"]
        steps = config["rounds"] * config["steps_per_round"] * len(sites)
        yield cost | {"steps": steps, "seconds": round(median(seconds), 2), "dice": _dice(task, data, run)}


def _dice(task: str, data: Path, folder: Path) -> float:
    labels = dict(enumerate(load_sites(data)[0].classes, 1))
    scores = pflfe.score(
        bundle_of(task), data, folder / "masks", folder / "scores", only_paired=True, other_labels=labels
    )
    return round(scores["dice_acli"], 4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds a prepared folder for each task")
    parser.add_argument("--nnunet", type=Path, default=ROOT / ".venv/nnunet", help="where it is installed")
    parser.add_argument("--runs", type=Path, default=Path("runs/benchmarks"), help="where the runs go, and resume")
    parser.add_argument("--only", nargs="+", choices=CONTESTS, default=CONTESTS)
    options = parser.parse_args()
    torch.set_num_threads(1)
    for task in options.only:
        data = options.data / task
        own = list(ours(task, data, options.runs))
        theirs = list(nnunet(task, data, options.runs / f"{task}-nnunet", options.nnunet))
        results = read_json(RESULTS) if RESULTS.is_file() else {}
        write_json(RESULTS, results := results | {task: {"hardware": hardware(), "nnunet": theirs, "ours": own}})
        rewrite_table(PAGE, "make nnunet writes this table", markdown(results))
        draw(results, PAGE.with_name("nnunet.png"))


if __name__ == "__main__":
    with short_errors():
        main()
