"""Train nnU-Net and our federation on fold 0, score both with `pflfe score`, and write the table and the plot."""

import argparse
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

import pflfe
from benchmarks.common import ROOT, hardware, rewrite_table
from benchmarks.whole_run import timed
from data_prep.sites.datalist import load_sites
from data_prep.storage import read_json, write_json
from data_prep.writers import write_image
from pflfe.clinic.site_model import open_model
from pflfe.comparison.markup import markdown_table
from pflfe.exits import short_errors

RESULTS, PAGE = ROOT / "benchmarks/results/nnunet.json", ROOT / "docs/speed.md"
_BUNDLES = {"prostate": "prostate", "hippocampus": str(ROOT / "benchmarks/hippocampus")}
# At the prostate's own spacing and nnU-Net's usual 8 GB, a processor would take few steps.
_HELP = {"prostate": ["--spacing", 3.6, 1.5, 1.5, "--gigabytes", 0.75], "hippocampus": []}
_MINUTES = (10, 30, 90)
_ROUNDS = {"prostate": (5, 15, None), "hippocampus": (3, 8, None)}  # None is the preset as it is
_NAMES = {"nnunet": "nnU-Net, pooled", "ours": "Ours, federated"}
Point = dict[str, float]


def nnunet(task: str, data: Path, out: Path, installed: Path) -> Iterator[Point]:
    settings = {f"nnUNet_{name}": str(out / name) for name in ("raw", "preprocessed", "results")}
    settings |= {"PYTHONPATH": str(installed), "OMP_NUM_THREADS": "1", "nnUNet_compile": "f"}

    def run(step: str, *words: object) -> None:
        command = [sys.executable, "-um", "benchmarks.peer.nnunet", step, *map(str, (data, out, *words))]
        subprocess.run(command, env=os.environ | settings | {"nnUNet_n_proc_DA": str(int(step == "plan"))}, check=True)

    if not (out / "state.pt").exists():
        run("plan", *_HELP[task])
    if not (out / f"after-{_MINUTES[-1]}").exists():
        run("train", "--minutes", *_MINUTES)
    for folder in (out / f"after-{minutes}" for minutes in _MINUTES):
        facts = read_json(folder / "facts.json")
        yield {"minutes": facts["minutes"], "steps": facts["steps"], "dice": _dice(task, data, folder)}


def ours(task: str, data: Path, runs: Path) -> Iterator[Point]:
    """Each point is a whole run with a schedule of its own."""
    for rounds in _ROUNDS[task]:
        name, words = (f"{task}-{rounds}", ["--rounds", rounds]) if rounds else (task, [])
        minutes, sites = timed(_BUNDLES[task], data, run := runs / name, *words)["minutes"], load_sites(data)
        for site in sites:
            model = open_model(run / "sites" / site.name, {"device": "cpu"})
            for case in site.section("test"):
                write_image(model.segment(scan := case.read()[0]), scan.affine, run / "masks" / site.name, case.id)
        config = read_json(run / "run.json")["config"]
        steps = config["rounds"] * config["steps_per_round"] * len(sites)
        yield {"minutes": minutes, "steps": steps, "dice": _dice(task, data, run)}


def _dice(task: str, data: Path, folder: Path) -> float:
    labels = dict(enumerate(load_sites(data)[0].classes, 1))
    scores = pflfe.score(
        _BUNDLES[task], data, folder / "masks", folder / "scores", only_paired=True, other_labels=labels
    )
    return round(scores["dice_acli"], 4)


def markdown(results: dict[str, Any]) -> str:
    rows = [
        [task.capitalize(), name, f"{point['minutes']:.1f}", str(point["steps"]), f"{point['dice']:.3f}"]
        for task in _BUNDLES
        for who, name in _NAMES.items()
        for point in results.get(task, {}).get(who, ())
    ]
    return markdown_table([["", "", "Core-minutes", "Steps", "Dice_ACli"], *rows]) + f"\n\nOn {results['hardware']}.\n"


def draw(results: dict[str, Any], path: Path) -> None:
    figure, tasks = Figure(figsize=(7.5, 3.2), layout="constrained"), [task for task in _BUNDLES if task in results]
    for axes, task in zip(figure.subplots(1, len(tasks), sharey=True, squeeze=False)[0], tasks, strict=True):
        for (who, name), marker in zip(_NAMES.items(), "so", strict=True):
            points = results[task][who]
            axes.semilogx(*([point[key] for point in points] for key in ("minutes", "dice")), f"{marker}-", label=name)
        axes.set_xticks(ticks := (1, 3, 10, 30, 90), map(str, ticks))
        axes.set(title=task.capitalize(), xlabel="Minutes of one core")
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("Test Dice, the mean of the sites")
    figure.axes[-1].legend(loc="lower right")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds prepared prostate and hippocampus")
    parser.add_argument("--nnunet", type=Path, default=ROOT / ".venv/nnunet", help="where it is installed")
    parser.add_argument("--runs", type=Path, default=Path("runs/benchmarks"), help="where the runs go, and resume")
    parser.add_argument("--only", nargs="+", choices=_BUNDLES, default=_BUNDLES)
    options = parser.parse_args()
    for task in options.only:
        data = options.data / task
        own = list(ours(task, data, options.runs))
        theirs = list(nnunet(task, data, options.runs / f"{task}-nnunet", options.nnunet))
        results = read_json(RESULTS) if RESULTS.is_file() else {}
        write_json(RESULTS, results := results | {"hardware": hardware(1), task: {"nnunet": theirs, "ours": own}})
        rewrite_table(PAGE, "make nnunet writes this table", markdown(results))
        draw(results, PAGE.with_name("nnunet.png"))


if __name__ == "__main__":
    with short_errors():
        main()
