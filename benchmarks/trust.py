"""How well confidence ranks true Dice on a run's cases, and which other scans its models flag.

python -m benchmarks.trust RUN DATA [--split validation] [--others SCAN ...]
"""

import argparse
from pathlib import Path
from statistics import fmean

import numpy as np
from scipy.stats import spearmanr

from data_prep.readers.scans import read_scan
from data_prep.sites.datalist import load_sites
from data_prep.storage import read_json
from pflfe.clinic.site_model import open_model
from pflfe.evaluation.metrics import dice
from pflfe.exits import short_errors

_GOOD_DICE = 0.75
_SHOWN = (0, 5, 10, 50, 95, 100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", default="test", choices=["training", "validation", "test"])
    parser.add_argument("--others", nargs="*", type=Path, default=[], help="scans that every model should flag")
    parser.add_argument("--model", help="use this site's model on every site's cases")
    options = parser.parse_args()
    rows = []
    for site in load_sites(options.data):
        model = open_model(options.run / "sites" / (options.model or site.name))
        for case in site.outlined(options.split, read_json(options.run / "metrics.json")["fold"]):
            scan, truth = case.read()
            assert truth is not None
            result = model.examine(scan)
            scores = map(dice, model.task.regions(result.labels), model.task.regions(truth))
            score = fmean(each for name, each in zip(model.task.class_names, scores, strict=True) if case.drew(name))
            details = result.findings.details
            sure, distance = details["confidence"] or 0, details["distance_to_training"]
            rows.append((score, sure, distance, details["doubted"], bool(result.findings.flags)))
        for path in options.others:
            flags = model.examine(read_scan(path, model.task)).findings.flags
            print(f"{site.name}, {path.name}: {' '.join(flags) or 'NOT FLAGGED'}")
    scores, confidences, distances, checks, flagged = np.array(rows).T
    print(
        f"{len(rows)} {options.split} cases. Spearman of confidence and Dice: {spearmanr(scores, confidences)[0]:.2f}"
    )
    for name, among in ((f"Dice of {_GOOD_DICE} or more", scores >= _GOOD_DICE), ("Lower Dice", scores < _GOOD_DICE)):
        print(f"{name}: {among.sum()} cases, {checks[among].sum():.0f} doubted, {flagged[among].sum():.0f} flagged")
        for label, values in (("confidence", confidences), ("distance", distances)) if among.any() else ():
            print(f"  {label} at percentiles {_SHOWN}: {np.percentile(values[among], _SHOWN).round(2)}")


if __name__ == "__main__":
    with short_errors():
        main()
