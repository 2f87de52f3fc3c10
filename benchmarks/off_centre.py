"""A prostate run's Dice on its test scans as they are, and with each moved off the centre of a wider field.

python -m benchmarks.off_centre RUN DATA

The field is widened by mirroring the scan's outer rim, so that the search meets tissue and not zeros.
"""

import argparse
from pathlib import Path

import numpy as np

from data_prep.scan import Scan
from data_prep.sites.datalist import load_sites
from data_prep.storage import read_json
from pflfe.clinic.site_model import open_model
from pflfe.console import print_table
from pflfe.evaluation.metrics import dice
from pflfe.exits import short_errors

_FIELD_MM, _SHIFT_MM, _RIM_MM = 300, 45, 20


def moved(scan: Scan, truth: np.ndarray, rng: np.random.Generator) -> tuple[Scan, np.ndarray]:
    """Move a scan and its mask in a random direction within the slices, which must lie along the last axis."""
    assert scan.spacing and np.argmax(scan.spacing) == 2
    spacing, angle = np.array(scan.spacing[:2]), rng.uniform(0, 2 * np.pi)
    slack = np.round(_FIELD_MM / spacing).astype(int) - scan.shape[:2]
    before = np.round(slack / 2 + _SHIFT_MM * np.array([np.cos(angle), np.sin(angle)]) / spacing).astype(int)
    margins = list(zip(before.clip(0, slack), slack - before.clip(0, slack), strict=True))
    voxels = scan.voxels
    for axis, ((low, high), rim) in enumerate(zip(margins, (_RIM_MM / spacing).astype(int), strict=True)):
        places = np.arange(voxels.shape[axis])
        outer = np.pad(places[:rim], (low, 0), "reflect")[:low], np.pad(places[-rim:], (0, high), "reflect")[rim:]
        voxels = voxels.take(np.concatenate([outer[0], places, outer[1]]), axis)
    return Scan(voxels, scan.affine), np.pad(truth, [*margins, (0, 0)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("data", type=Path)
    options, rng = parser.parse_args(), np.random.default_rng(0)
    means = {}
    for site in load_sites(options.data):
        model, scores = open_model(options.run / "sites" / site.name), []
        for case in site.outlined("test", read_json(options.run / "metrics.json")["fold"]):
            scan, truth = case.read()
            assert truth is not None
            pairs = (scan, truth), moved(scan, truth, rng)
            scores.append([dice(model.segment(image) > 0, mask > 0) for image, mask in pairs])
        means[site.name] = np.mean(scores, 0)
    means["Dice_ACli"] = np.mean(list(means.values()), 0)
    rows = [[name, *(f"{each:.3f}" for each in pair)] for name, pair in means.items()]
    print_table([["", "as they are", "moved"], *rows])


if __name__ == "__main__":
    with short_errors():
        main()
