"""From a source on disk to a checked scan."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from data_prep.dicom.choice import choose_series
from data_prep.dicom.pixels import read_dicom_picture
from data_prep.dicom.series import load_series
from data_prep.dicom.stacking import stack
from data_prep.errors import InputError
from data_prep.readers.archives import is_zip, unpacked
from data_prep.readers.pictures import PICTURE_SUFFIXES, read_picture
from data_prep.readers.sources import Source, find_sources
from data_prep.readers.volumes import read_volume
from data_prep.scan import Scan
from data_prep.task import ReadOptions, Task

_NO_OPTIONS = ReadOptions()


def only_source(path: Path, kind: str) -> Source:
    sources = find_sources(path, kind)
    if len(sources) > 1:
        raise InputError(f"{path}: holds {len(sources)} scans where one is expected. Give each its own folder or zip.")
    return sources[0]


def read_scan(
    source: Source | Path, task: Task, options: ReadOptions = _NO_OPTIONS, drawn_on: Collection[str] = ()
) -> Scan:
    """`drawn_on` holds the UIDs of series that a DICOM mask refers to; such a series is chosen first."""
    if isinstance(source, Path):
        source = only_source(source, task.kind)
    path = source.path
    if is_zip(path):
        with unpacked(path) as folder:
            inner = only_source(folder, task.kind)
            refuse_nested_zip(inner)
            return read_scan(inner, task, options, drawn_on)
    if source.dicom:
        choice = choose_series(path, load_series(source.dicom), task.series, options.series, drawn_on)
        scan = stack(choice.series, options.acquisition)
        scan.notes.insert(0, choice.reason)
        scan.flags += choice.flags
    elif task.kind == "volume":
        scan = read_volume(path, options.channel)
    elif path.name.lower().endswith(PICTURE_SUFFIXES):
        scan = Scan(read_picture(path))
    else:
        scan = read_dicom_picture(path)
    check_values(path, scan)
    return scan


def refuse_nested_zip(source: Source) -> None:
    if is_zip(source.path):
        raise InputError(f"{source.path}: is a zip inside a zip. Unpack the outer one and give its folder.")


def check_values(path: Path, scan: Scan) -> None:
    voxels = scan.voxels
    if min(scan.shape) < 2:
        size = " x ".join(map(str, scan.shape))
        remedy = "Give the whole picture." if scan.affine is None else "Give the whole series, not a single slice."
        raise InputError(f"{path}: measures only {size}. {remedy}")
    if voxels.dtype.kind == "f" and (bad := voxels.size - np.count_nonzero(np.isfinite(voxels))):
        raise InputError(f"{path}: {bad} voxels are NaN or infinite. Export it again, or replace them with 0.")
    if (voxels == voxels[(0,) * len(scan.shape)]).all():
        raise InputError(f"{path}: the image is constant (every value is {voxels.flat[0]}). Export it again.")
