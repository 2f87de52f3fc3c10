"""How often `prep` doubts the experts' masks of prepared data, and the same masks when each in turn is spoiled.

python -m benchmarks.mask_checks DATA ... [--most 12]
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage
from skimage.transform import resize

from data_prep.class_maps import box_of
from data_prep.scan import Scan
from data_prep.sites.datalist import PreparedCase, load_sites
from data_prep.sites.mask_checks import check_mask, site_doubts
from pflfe.console import print_table
from pflfe.exits import short_errors


def viewed(case: PreparedCase) -> tuple[Scan, np.ndarray]:
    """Read a case's scan and mask, with the axial slices on their last axis."""
    scan, labels = case.read()
    assert labels is not None
    if scan.affine is None:
        return scan, labels[..., None] > 0
    voxels, mask = (np.moveaxis(scan.as_viewed(each), 0, -1) for each in (scan.voxels, labels > 0))
    between, down, across = scan.viewed_spacing()
    affine = np.array([[0, -across, 0, 0], [-down, 0, 0, 0], [0, 0, between, 0], [0, 0, 0, 1]])
    return replace(scan, voxels=voxels, affine=affine), mask


def spoiled(mask: np.ndarray, other: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    width = (box := box_of(mask))[1].stop - box[1].start
    yield "shifted", ndimage.shift(mask, (0, max(width // 5, 3), 0), order=0)
    yield "mirrored", mask[:, ::-1]
    yield "upside down", mask[::-1]
    yield "another's", resize(other, mask.shape, order=0)
    if mask.shape[2] > 1:
        yield "reversed", mask[..., ::-1]
        yield "two slices on", np.roll(mask, 2, 2)
        widest, slices = mask.sum((0, 1)).argmax(), np.arange(mask.shape[2])
        yield "a slice aside", np.where(slices == widest, np.roll(mask, width // 3, 1), mask)
        yield "a slice left out", mask & (slices != widest)
        yield "unfinished", mask & (slices <= widest)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+", type=Path)
    parser.add_argument("--most", type=int, default=12, help="masks to spoil at each site")
    options = parser.parse_args()
    rows = {}
    for folder in options.data:
        doubted: dict[str, list[bool]] = defaultdict(list)
        for site in load_sites(folder):
            cases = {case.id: case for case in site.cases if case.label and not case.nothing_to_draw}
            checked = {}
            for name, case in cases.items():
                scan, mask = viewed(case)
                checked[name] = check_mask(scan, mask.reshape(scan.shape))
            doubted["as drawn"] += map(bool, site_doubts(checked).values())
            for name, case in list(cases.items())[: options.most]:
                (scan, mask), other = viewed(case), next(each for each in cases.values() if each.group != case.group)
                for how, wrong in spoiled(mask, viewed(other)[1]):
                    own = check_mask(scan, wrong.reshape(scan.shape))
                    doubted[how].append(bool(site_doubts(checked | {name: own})[name]))
        rows[folder.name] = {how: f"{sum(own)} of {len(own)}" for how, own in doubted.items()}
    kinds = list(dict.fromkeys(how for row in rows.values() for how in row))
    print_table([["doubted", *kinds], *([name, *(row.get(how, "-") for how in kinds)] for name, row in rows.items())])


if __name__ == "__main__":
    with short_errors():
        main()
