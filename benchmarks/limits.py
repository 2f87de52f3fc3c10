"""Time and peak memory on the largest volume that is allowed, and the time to list many patients' folders.

python -m benchmarks.limits SITE_BUNDLE
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import nibabel as nib
import numpy as np

from benchmarks.common import python, seconds
from data_prep.phantoms import SCANNERS, make_phantom, write_dicom_series
from data_prep.scan import Scan
from data_prep.sites.layout import find_sites
from pflfe.catalog import read_task

_LARGEST = (1024, 1024, 512)


def largest(bundle: Path, scratch: Path) -> None:
    phantom, _ = make_phantom(SCANNERS["synthetic-a"], np.random.default_rng(0))
    assert phantom.affine is not None
    lengths = list(zip(phantom.shape, _LARGEST, strict=True))
    voxels = phantom.voxels[np.ix_(*(np.arange(new) * old // new for old, new in lengths))]
    affine = phantom.affine * (*(old / new for old, new in lengths), 1)
    nib.save(nib.Nifti1Image(voxels.astype(np.float32), affine), scratch / "single-precision.nii")
    write_dicom_series(Scan(voxels, affine), scratch / "dicom", "synthetic")
    for name in ("single-precision.nii", "dicom"):
        command = ("-m", "pflfe", "segment", scratch / name, "--model", bundle, "--output_dir", scratch / "results")
        print("{}: {:.0f} s, {:.0f} MB".format(name, *python(*command)), flush=True)


def listing(scratch: Path) -> None:
    for count in (800, 8000):
        for number in range(count):
            (folder := scratch / f"{count}/patient{number}").mkdir(parents=True)
            for name in ("t2.nii.gz", "mask.nii.gz"):
                (folder / name).touch()
        took = seconds(partial(find_sites, scratch / str(count), read_task("prostate"), {}))
        print(f"{count} patients' folders: {took:.2f} s", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path, help="of the prostate task")
    with tempfile.TemporaryDirectory() as temporary:
        largest(parser.parse_args().bundle, Path(temporary))
        listing(Path(temporary))
