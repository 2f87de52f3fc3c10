"""Run the benchmarks, and write benchmarks/results/speed.json and the table of docs/speed.md."""

import argparse
import platform
import re
import tempfile
from pathlib import Path
from typing import Any

import monai
import torch

from benchmarks import anatomy, inference, preparation, scaling, secure_aggregation, throughput, time_to_dice
from benchmarks.common import own_process, rewrite_table
from benchmarks.table import markdown
from data_prep.phantoms import write_phantoms
from data_prep.sites.prepare import prepare
from data_prep.storage import read_json, write_json
from pflfe.catalog import read_task
from pflfe.exits import short_errors

ROOT = Path(__file__).resolve().parents[1]
RESULTS, PAGE = ROOT / "benchmarks/results/speed.json", ROOT / "docs/speed.md"
ON_PHANTOMS = {
    "throughput": throughput,
    "anatomy": anatomy,
    "inference": inference,
    "scaling": scaling,
    "preparation": preparation,
    "secure_aggregation": secure_aggregation,
}


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    cores = f"{torch.get_num_threads()} cores of {model[1] if model else platform.processor()}"
    return f"{cores} ({torch.backends.cpu.get_cpu_capability()}), torch {torch.__version__}, MONAI {monai.__version__}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="", help="prepared real prostate data, for the time to Dice 0.85")
    parser.add_argument("--only", nargs="+", choices=[*ON_PHANTOMS, "time_to_dice"], help="keep the other figures")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--patience", type=float, default=6, help="stop the baseline after this many times our time")
    options = parser.parse_args()
    parts = options.only or [*ON_PHANTOMS, *(["time_to_dice"] if options.data else [])]
    results: dict[str, Any] = read_json(RESULTS) if options.only and RESULTS.is_file() else {"hardware": {}}
    with short_errors(), tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        write_phantoms(scratch / "phantoms", patients=5)
        prepare(read_task("prostate"), scratch / "phantoms/sites", scratch / "data")
        for name in parts:
            print(f"Measuring {name}.", flush=True)
            results["hardware"][name] = hardware()
            given = (scratch / "data", scratch, options.repeats)
            if name == "throughput":
                results[name] = throughput.measure(*given)
                results["training_speedup"] = results[name]["prostate"]["over_tutorial"]["median"]
            elif name in ON_PHANTOMS:
                with own_process() as process:
                    results[name] = process.submit(ON_PHANTOMS[name].measure, *given).result()
            else:
                workers = results["throughput"]["prostate"]["workers"]["tuned"] if "throughput" in results else 0
                results[name] = {}
                for runner, race in time_to_dice.races(Path(options.data), scratch, options.patience, workers):
                    results[name][runner] = race
                    write_json(RESULTS, results)
            write_json(RESULTS, results)
            rewrite_table(PAGE, "make benchmark writes this table", markdown(results))
    print(markdown(results))


if __name__ == "__main__":
    main()
