"""What `pflfe train --preset cpu` costs on one core, from the command's start to its end. It needs real data."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

from data_prep.storage import read_json, write_json

_COST = "cost.json"


def measure(data: Path, runs: Path) -> dict[str, Any]:
    return {task: timed(task, data / task, runs / task) for task in ("prostate", "polyp")}


def timed(task: str, data: Path, run: Path, *words: object) -> dict[str, float]:
    """Time a run. A finished one keeps its figures, and an unfinished one begins again, to be timed whole."""
    if not (run / _COST).is_file():
        words = (task, data, run, "--preset", "cpu", "--device", "cpu", "--overwrite", "true", *words)
        command = [sys.executable, "-m", __name__, *map(str, words)]
        subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True)
    return {key: read_json(run / _COST)[key] for key in ("minutes", "share_outside_steps")}


def main() -> None:
    from pflfe import cli
    from pflfe.site.site import Site

    stepping = []

    def fit(*arguments: Any, fit: Any = Site.fit, **options: Any) -> None:
        started = time.thread_time()
        fit(*arguments, **options)
        stepping.append(time.thread_time() - started)

    with patch.object(Site, "fit", fit):
        cli.main(["train", *sys.argv[1:]])
    whole = time.process_time()
    cost = {"minutes": round(whole / 60, 1), "share_outside_steps": round(1 - sum(stepping) / whole, 3)}
    write_json(Path(sys.argv[3], _COST), cost)


if __name__ == "__main__":
    main()
