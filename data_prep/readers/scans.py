"""Read a file, a zip or a DICOM study as a checked scan."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from data_prep.dicom.choice import DrawnOn, choose_series
from data_prep.dicom.pixels import read_dicom_picture
from data_prep.dicom.series import load_series
from data_prep.dicom.stacking import stack
from data_prep.errors import InputError
from data_prep.limits import MAX_EXTENT_MM, MAX_VALUE, MIN_SPACING_MM
from data_prep.readers.archives import is_zip, unpacked
from data_prep.readers.channels import add_channel, declared_channel, read_channel_volumes
from data_prep.readers.pictures import PICTURE_SUFFIXES, read_picture_scan
from data_prep.readers.sources import Source, find_sources
from data_prep.readers.volumes import VOLUME_SUFFIXES, read_volume
from data_prep.scan import Scan
from data_prep.task import ReadOptions, SeriesRule, Task

_NO_OPTIONS = ReadOptions()


def only_source(path: Path, task: Task) -> Source:
    sources = find_sources(path, task)
    if len(sources) > 1:
        raise InputError(f"{path}: holds {len(sources)} scans where one is expected. Give each its own folder or zip.")
    return sources[0]


def read_scan(
    source: Source | Path, task: Task, options: ReadOptions = _NO_OPTIONS, drawn_on: DrawnOn | None = None
) -> Scan:
    """`drawn_on` tells whether the case's mask was drawn on a series, which is then preferred to the others."""
    if isinstance(source, Path):
        source = only_source(source, task)
    path = source.path
    if is_zip(path):
        with unpacked(path) as folder:
            inner = only_source(folder, task)
            refuse_nested_zip(inner)
            return read_scan(inner, task, options, drawn_on)
    if source.dicom:
        scan = _read_study(source, task, options, drawn_on)
    elif len(task.channels) > 1:
        scan = read_channel_volumes(path, task)
    elif task.kind == "volume":
        scan = read_volume(path, declared_channel(path, task) if options.channel is None else options.channel)
    elif path.name.lower().endswith((*PICTURE_SUFFIXES, *VOLUME_SUFFIXES)):
        scan = read_picture_scan(path)
    else:
        scan = read_dicom_picture(path)
    check_values(path, scan, task)
    return scan


def _read_study(source: Source, task: Task, options: ReadOptions, drawn_on: DrawnOn | None) -> Scan:
    study, typed = load_series(source.dicom), [each.strip() for each in (options.series or "").split(",")]
    asked = [str(int(each)) if each.isdecimal() else each for each in typed]  # 011 is series 11
    if len(asked) > max(len(task.channels), 1):
        raise InputError(f"{len(asked)} series were named, and the task takes fewer. Give one for each channel.")

    def take(index: int, rule: SeriesRule, drawn_on: DrawnOn | None = None) -> Scan:
        own = replace(options, series=(asked[index] if index < len(asked) else None) or None)
        channel = task.channel_names[index] if len(task.channels) > 1 else None
        choice = choose_series(source.path, study, rule, own, drawn_on, channel)
        study.remove(choice.series)
        scan = stack(choice.series, options.acquisition)
        scan.notes.insert(0, choice.reason)
        scan.flags += choice.flags
        return scan

    first = take(0, task.series, drawn_on)
    first.flags += source.doubts
    for index, channel in enumerate(task.channels[1:], 1):
        other = take(index, channel.series or SeriesRule(description=channel.name))
        if other.frames[0].get("FrameOfReferenceUID") != first.frames[0].get("FrameOfReferenceUID"):
            other.flag(
                "other_frame", "It has another frame of reference than the first, so the two may not be aligned."
            )
        add_channel(source.path, first, other, channel.name)
    return first


def refuse_nested_zip(source: Source) -> None:
    if is_zip(source.path):
        raise InputError(f"{source.path}: is a zip inside a zip. Unpack the outer one and give its folder.")


def check_values(path: Path, scan: Scan, task: Task) -> None:
    for name, further in zip(task.channel_names[1:], scan.other_channels, strict=True):
        _check_voxels(f"{path}, channel '{name}'", further, len(scan.shape))
        if np.array_equal(further, scan.voxels):
            cause = f"Channel {name} is a copy of {task.channel_names[0]}."
            scan.flag("channel_repeated", cause, "If the patient has that sequence, export it again.")
    if min(scan.shape) < 2:
        size = " x ".join(map(str, scan.shape))
        remedy = "Give the whole picture." if scan.affine is None else "Give the whole series, not a single slice."
        raise InputError(f"{path}: measures only {size}. {remedy}")
    _check_voxels(path, scan.voxels, len(scan.shape))
    if task.series.modality and (finest := min(scan.spacing or [1.0])) < MIN_SPACING_MM:
        raise InputError(
            f"{path}: its spacing of {finest:.2g} mm is past the limit of {MIN_SPACING_MM} mm. Check the header's unit."
        )
    if (
        task.series.modality
        and scan.spacing
        and (longest := max(np.multiply(scan.shape, scan.spacing))) > MAX_EXTENT_MM
    ):
        raise InputError(
            f"{path}: its extent of {longest:.0f} mm is past the limit of {MAX_EXTENT_MM} mm. Check the header's unit."
        )


def _check_voxels(path: Path | str, voxels: np.ndarray, axes: int) -> None:
    if voxels.dtype.kind == "f" and (bad := voxels.size - np.count_nonzero(np.isfinite(voxels))):
        raise InputError(f"{path}: {bad} voxels are NaN or infinite. Export it again, or replace them with 0.")
    if all((part == voxels[(0,) * axes]).all() for part in (voxels[len(voxels) // 2], voxels)):  # one slice is quick
        raise InputError(f"{path}: the image is constant (every value is {voxels.flat[0]}). Export it again.")
    if (largest := max(-float(voxels.min()), float(voxels.max()))) > MAX_VALUE:
        raise InputError(f"{path}: holds values of {largest:.2g}, past the limit of {MAX_VALUE:g}. Check its scaling.")
