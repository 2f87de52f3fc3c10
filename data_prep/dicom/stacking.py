"""Stack a series into a volume. Order and spacing come from the slices' positions alone."""

from pathlib import Path

import numpy as np

from data_prep.dicom.pixels import real_values, stored_values
from data_prep.dicom.series import Frame, Series, damaged_file
from data_prep.errors import InputError
from data_prep.limits import check_size
from data_prep.scan import LPS_TO_RAS, Scan

_SAME_PLACE_MM = 0.02
_JITTER = 0.1  # of the distance between slices


def stack(series: Series, acquisition: int | None) -> Scan:
    if series.damaged:
        raise damaged_file(series.damaged[0])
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
    if dropped := len(series.frames) - len(series.parallel):
        scan.notes.append(f"Dropped {dropped} localiser or other image(s) whose orientation or size differs.")
    return scan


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
        raise InputError(
            f"{where}: slice positions are repeated, so it holds {repeats} acquisitions. "
            f"Choose one with --acquisition (1 to {repeats}), or export it alone."
        )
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
    decoded: dict[Path, np.ndarray] = {}
    for frame in frames:
        if frame.path not in decoded:
            decoded[frame.path] = stored_values(frame.path, frame.dataset)
    voxels = np.stack([real_values(frame, decoded[frame.path][frame.index]) for frame in frames]).T
    return voxels.astype(voxels.dtype.newbyteorder("="), copy=False)
