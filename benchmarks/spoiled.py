"""Which flags a prostate run's models raise on whole scans, and on those scans cut, blanked, thinned or mirrored.

python -m benchmarks.spoiled RUN DATA [--split validation]
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from scipy import ndimage

from data_prep.scan import Scan
from data_prep.sites.datalist import load_sites
from data_prep.sites.splits import SPLITS
from data_prep.storage import read_json
from pflfe.clinic.site_model import open_model
from pflfe.console import print_table
from pflfe.exits import short_errors


def spoiled(scan: Scan, truth: np.ndarray) -> Iterator[tuple[str, str, Scan]]:
    """Spoil a scan in several ways. Yield what was done, the words of the flag that should say so, and the scan."""
    image, mask = (
        nib.as_closest_canonical(nib.Nifti1Image(values.astype(np.float32), scan.affine))
        for values in (scan.voxels, truth)
    )
    voxels, gland = np.asarray(image.dataobj), np.asarray(mask.dataobj) > 0
    held = np.flatnonzero(gland.any((0, 1)))

    def with_values(where: Any, value: float) -> Scan:
        changed = voxels.copy()
        changed[where] = value
        return Scan(changed, image.affine)

    yield "whole", "", scan
    for name, share in (("a quarter", 1 / 4), ("half", 1 / 2), ("three quarters", 3 / 4)):
        lost = round(share * len(held))
        for part in (image.slicer[:, :, held[lost] :], image.slicer[:, :, : held[-1 - lost] + 1]):
            yield (
                f"{name} of the gland's slices cut off",
                "inside the gland",
                Scan(np.asarray(part.dataobj), part.affine),
            )
        for blank in (np.s_[:, :, : held[lost]], np.s_[:, :, held[-1 - lost] + 1 :]):
            yield f"{name} of the gland's slices blank", "inside the gland", with_values(blank, 0)
    middle = int(np.median(np.nonzero(gland)[0]))
    yield "blank from the gland's middle to one side", "touches the edge", with_values(np.s_[middle:], 0)
    box = ndimage.find_objects(ndimage.binary_dilation(gland, iterations=2).view(np.uint8))[0]
    yield "the gland painted out", "", with_values(box, np.median(voxels[box][~gland[box]]))
    padded = np.pad(voxels, [(len(voxels) // 4,) * 2] * 2 + [(8, 8)])
    yield "whole, and padded on all sides", "", Scan(padded, image.affine)
    yield "every second slice", "further apart", Scan(voxels[:, :, ::2], image.affine * (1, 1, 2, 1))
    yield "mirrored front to back", "mirrored front", Scan(voxels[:, ::-1], image.affine)
    yield "mirrored head to foot", "mirrored head", Scan(voxels[:, :, ::-1], image.affine)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", default="test", choices=SPLITS)
    options = parser.parse_args()
    counts: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(5, int))
    for site in load_sites(options.data):
        model = open_model(options.run / "sites" / site.name)
        for case in site.section(options.split, read_json(options.run / "metrics.json")["fold"]):
            scan, truth = case.read()
            assert truth is not None
            for name, words, changed in spoiled(scan, truth):
                findings = model.examine(changed).findings
                named = bool(words) and words in " ".join(findings.flags)
                volume = findings.measurements[0]
                counts[name] += (1, bool(findings.flags), named, volume.value is not None, bool(volume.interval))
    rows = [[name, *numbers.tolist()] for name, numbers in counts.items()]
    print_table([["", "scans", "flagged", "with that cause", "with a volume", "with an interval"], *rows])


if __name__ == "__main__":
    with short_errors():
        main()
