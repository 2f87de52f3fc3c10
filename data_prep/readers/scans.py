"""From a source on disk to a checked scan."""

from pathlib import Path

import numpy as np

from data_prep.dicom.choice import DrawnOn, choose_series
from data_prep.dicom.pixels import read_dicom_picture
from data_prep.dicom.series import load_series
from data_prep.dicom.stacking import stack
from data_prep.errors import InputError
from data_prep.limits import MAX_VALUE, MIN_SPACING_MM
from data_prep.readers.archives import is_zip, unpacked
from data_prep.readers.pictures import PICTURE_SUFFIXES, exif_orientation, read_picture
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
    source: Source | Path, task: Task, options: ReadOptions = _NO_OPTIONS, drawn_on: DrawnOn | None = None
) -> Scan:
    """`drawn_on` says whether a case's mask was drawn on a series; such a one is chosen first."""
    if isinstance(source, Path):
        source = only_source(source, task.kind)
    path = source.path
    if is_zip(path):
        with unpacked(path) as folder:
            inner = only_source(folder, task.kind)
            refuse_nested_zip(inner)
            return read_scan(inner, task, options, drawn_on)
    if source.dicom:
        choice = choose_series(path, load_series(source.dicom), task.series, options, drawn_on)
        scan = stack(choice.series, options.acquisition)
        scan.notes.insert(0, choice.reason)
        scan.flags += [*choice.flags, *source.doubts]
    elif task.kind == "volume":
        scan = read_volume(path, options.channel)
    elif path.name.lower().endswith(PICTURE_SUFFIXES):
        scan = Scan(read_picture(path), exif_orientation=exif_orientation(path))
    else:
        scan = read_dicom_picture(path)
    check_values(path, scan, task)
    return scan


def refuse_nested_zip(source: Source) -> None:
    if is_zip(source.path):
        raise InputError(f"{source.path}: is a zip inside a zip. Unpack the outer one and give its folder.")


def check_values(path: Path, scan: Scan, task: Task) -> None:
    voxels = scan.voxels
    if min(scan.shape) < 2:
        size = " x ".join(map(str, scan.shape))
        remedy = "Give the whole picture." if scan.affine is None else "Give the whole series, not a single slice."
        raise InputError(f"{path}: measures only {size}. {remedy}")
    if voxels.dtype.kind == "f" and (bad := voxels.size - np.count_nonzero(np.isfinite(voxels))):
        raise InputError(f"{path}: {bad} voxels are NaN or infinite. Export it again, or replace them with 0.")
    if (voxels == voxels[(0,) * len(scan.shape)]).all():
        raise InputError(f"{path}: the image is constant (every value is {voxels.flat[0]}). Export it again.")
    if (largest := max(-float(voxels.min()), float(voxels.max()))) > MAX_VALUE:
        raise InputError(f"{path}: holds values of {largest:.2g}, past the limit of {MAX_VALUE:g}. Check its scaling.")
    if task.series.modality and (finest := min(scan.spacing or [1.0])) < MIN_SPACING_MM:
        raise InputError(
            f"{path}: its spacing of {finest:.2g} mm is past the limit of {MIN_SPACING_MM} mm. Check the header's unit."
        )
