"""Stack a series into a volume. Order and spacing come from the slices' positions alone."""

from collections import defaultdict
from contextlib import suppress
from typing import Any

import numpy as np

from data_prep.dicom.files import open_dataset
from data_prep.dicom.pixels import real_values, stored_values
from data_prep.dicom.series import Frame, Series
from data_prep.errors import InputError
from data_prep.limits import check_size
from data_prep.remarks import Remark
from data_prep.scan import LPS_TO_RAS, Scan

_SAME_PLACE_MM = 0.02
_JITTER = 0.1  # of the distance between slices
_SPARSE = 1.6  # times the slices' thickness


def stack(series: Series, acquisition: int | None) -> Scan:
    if series.damaged:
        raise series.damaged[0].error()
    first = (series.parallel or series.frames)[0]
    where = f"{first.path.parent} (series {series.number})"
    if first.affine is None:
        raise InputError(f"{where}: gives no position, orientation or pixel spacing. Export the original series.")
    if first.dataset.get("SamplesPerPixel", 1) != 1:
        raise InputError(f"{where}: is in colour, and this task takes grey volumes. Export the original series.")
    normal = first.affine[:3, 2]
    frames = _one_per_place(where, series.parallel, normal, acquisition)
    if len(frames) < 2:
        raise InputError(f"{first.path}: is a single slice. Give the folder that holds the whole series.")
    check_size(first.path.parent, (*first.size, len(frames)))
    affine = first.affine.copy()
    affine[:3, 2], affine[:3, 3] = _even_step(where, frames, normal), _position(frames[0])
    scan = Scan(_voxels(frames), LPS_TO_RAS @ affine, patient=str(first.get("PatientID") or ""), frames=frames)
    scan.burned_in = any(frame.burned_in for frame in frames)
    if dropped := len(series.frames) - len(series.parallel):
        scan.note("images_dropped", f"Dropped {dropped} localiser or other image(s) whose orientation or size differs.")
    if series.was_scattered:
        scan.flag(
            "scattered_uids",
            "Every slice has UIDs of its own, as some anonymisers leave them. They were joined by folder.",
        )
    apart, thickness = abs(affine[:3, 2] @ normal), first.number("SliceThickness", "PixelMeasuresSequence")
    if thickness and apart > _SPARSE * thickness:
        cause = f"The slices lie {apart:.3g} mm apart and are {thickness:.3g} mm thick. Some may be missing."
        scan.flag("sparse_slices", cause, "Export the whole series again.")
    return scan


def frames_used(series: Series, acquisition: int | None) -> list[Frame]:
    """Those that `stack` would take, or all where it would ask."""
    frames = series.parallel or series.frames
    with suppress(InputError):
        if (affine := frames[0].affine) is not None:
            return _one_per_place("", frames, affine[:3, 2], acquisition)
    return frames


def _position(frame: Frame) -> np.ndarray:
    assert frame.affine is not None
    return frame.affine[:3, 3]


def _one_per_place(where: str, frames: list[Frame], normal: np.ndarray, acquisition: int | None) -> list[Frame]:
    places: list[list[Frame]] = []
    for frame in sorted(frames, key=lambda frame: _position(frame) @ normal):
        if places and (_position(frame) - _position(places[-1][0])) @ normal < _SAME_PLACE_MM:
            places[-1].append(frame)
        else:
            places.append([frame])
    repeats = max(map(len, places))
    if repeats == 1:
        return [place[0] for place in places]
    if acquisition is None or acquisition > repeats:
        echoes = sorted({frame.echo_time or 0 for frame in frames})
        told = f", with echo times of {', '.join(f'{echo:g}' for echo in echoes)} ms" if len(echoes) > 1 else ""
        cause = f"{where}: slice positions are repeated, so it holds {repeats} acquisitions{told}."
        remedy = f"Choose one with --acquisition (1 to {repeats}). If an anonymiser gave several patients the same UIDs"
        raise InputError(Remark("choose_acquisition", cause, f"{remedy}, give each alone."))
    if min(map(len, places)) == repeats:
        return [sorted(place, key=_acquisition_order)[acquisition - 1] for place in places]
    numbers = sorted({frame.number("AcquisitionNumber") or 0 for frame in frames})
    if len(numbers) != repeats:
        raise InputError(f"{where}: only some slice positions are repeated. Remove the extra images.")
    chosen = [frame for frame in frames if (frame.number("AcquisitionNumber") or 0) == numbers[acquisition - 1]]
    return _one_per_place(where, chosen, normal, None)


def _acquisition_order(frame: Frame) -> tuple[float | str, ...]:
    tags = ("AcquisitionNumber", "TemporalPositionIdentifier", "DiffusionBValue")
    numbers = [frame.number(tag) or 0 for tag in tags]
    return (*numbers, frame.echo_time or 0, frame.acquired, frame.number("InstanceNumber") or 0, frame.index)


def _even_step(where: str, frames: list[Frame], normal: np.ndarray) -> np.ndarray:
    positions = np.array([_position(frame) for frame in frames])
    depths = positions @ normal
    gaps = np.diff(depths)
    usual = np.sort(gaps)[(len(gaps) - 1) // 2]
    if (odd := np.flatnonzero(np.abs(gaps - usual) > _JITTER * usual)).size:
        at = odd[0]
        cause = "a slice is missing" if gaps[at] > 1.5 * usual else "the slices are unevenly spaced"
        raise InputError(
            f"{where}: {cause}. There is a gap of {gaps[at]:.3g} mm, not {usual:.3g}, between slices {at + 1} and "
            f"{at + 2} ({frames[at].path.name} at {depths[at]:.1f} mm, {frames[at + 1].path.name} at "
            f"{depths[at + 1]:.1f} mm). Export the whole series again."
        )
    step = (positions[-1] - positions[0]) / len(gaps)
    strays = np.linalg.norm(positions - positions[0] - np.outer(range(len(frames)), step), axis=1)
    if strays.max() > 2 * _JITTER * usual:
        name = frames[strays.argmax()].path.name
        raise InputError(f"{where}: {name} lies {strays.max():.2g} mm out of line. Export the series again.")
    return step


def _voxels(frames: list[Frame]) -> np.ndarray:
    """A file at a time, so that a large series is held once."""
    voxels: Any = None
    by_file = defaultdict(list)
    for k, frame in enumerate(frames):
        by_file[frame.path].append((k, frame))
    for path, own in by_file.items():
        stored = stored_values(path, open_dataset(path))
        for k, frame in own:
            values = real_values(frame, stored[frame.index])
            if voxels is None:
                voxels = np.empty((len(frames), *values.shape), values.dtype.newbyteorder("="))
            voxels = voxels.astype(np.result_type(voxels, values), copy=False)
            voxels[k] = values
    return voxels.T
