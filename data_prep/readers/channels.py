"""Read a scan's sequences, from one 4D volume or from a file each, onto the grid of the first."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from scipy import ndimage

from data_prep.errors import InputError, about
from data_prep.readers.declared import declaring_file, read_declaration
from data_prep.readers.sequences import channel_order
from data_prep.readers.volumes import VOLUME_SUFFIXES, read_channels, read_volume, split_channels
from data_prep.remarks import Remark
from data_prep.scan import Scan
from data_prep.task import Task

_LEAST_COVERED, _MOST_MISSED = 0.6, 0.05
_BIDS_FOLDERS = ("anat", "dwi", "perf", "func", "pet")


def channel_files(path: Path, task: Task) -> list[Path | None]:
    """List each channel's file, if `path` is named like case_0001, case_adc or adc/case. Otherwise list none."""
    if len(task.channels) < 2:
        return []
    extension, spellings = "|".join(map(re.escape, VOLUME_SUFFIXES)), task.spellings()
    if match := re.fullmatch(rf"(.*[ ._-]|)000\d({extension})", path.name, re.IGNORECASE):
        order = _declared_order(path, task) or range(len(task.channels))
        return [_existing([path.with_name(f"{match[1]}{number:04d}{match[2]}")]) for number in order]
    spellings = [own | {name} for own, name in zip(spellings, task.channel_names, strict=True)]
    words = "|".join(map(re.escape, sorted(set().union(*spellings), key=len, reverse=True)))
    named = re.fullmatch(rf"(.*?[ ._-]|)(?:{words})({extension})", path.name, re.IGNORECASE)
    in_its_folder = re.fullmatch(words, path.parent.name, re.IGNORECASE)
    if not (named or in_its_folder):
        return []

    def beside(own: set[str]) -> Iterator[Path]:
        forms = [form for word in sorted(own) for form in (word, word.lower(), word.upper(), word.capitalize())]
        others = forms if in_its_folder else _BIDS_FOLDERS if path.parent.name in _BIDS_FOLDERS else ()
        folders = [*[path.parent] * bool(named), *(path.parent.with_name(form) for form in others)]
        names = [named[1] + form + named[2] for form in forms] if named else [path.name]
        return (folder / name for folder in folders for name in names)

    return [_existing(beside(own)) for own in spellings]


def _existing(paths: Iterable[Path]) -> Path | None:
    return next(filter(Path.is_file, paths), None)


def _declared_order(path: Path, task: Task) -> list[int] | None:
    if not ((file := declaring_file(path)) and (declared := read_declaration(file))):
        return None
    with about(file):
        return channel_order(declared.channels, task)


def declared_channel(path: Path, task: Task) -> int | None:
    """For a task of one sequence, return the index of that sequence among the data set's declared channels."""
    return order[0] if (order := _declared_order(path, task)) else None


def follows_another(path: Path, task: Task) -> bool:
    """Tell whether this file is a further channel of a scan that is listed under its first channel's file."""
    with suppress(InputError):  # it is reported when the scan is read
        files = [file for file in channel_files(path, task) if file]
        return bool(files) and path != files[0] and (path in files or bool(_declared_order(path, task)))
    return False


def read_channel_volumes(path: Path, task: Task) -> Scan:
    if not any(files := channel_files(path, task)):
        return all_channels(path, read_channels(path), task, _declared_order(path, task))
    if missing := [f"'{name}'" for name, file in zip(task.channel_names, files, strict=True) if not file]:
        raise InputError(f"{path}: has no file beside it for the channel {' or '.join(missing)}. Add it, named alike.")
    first, *others = (read_volume(file) for file in files if file)
    for name, other in zip(task.channel_names[1:], others, strict=True):
        add_channel(path, first, other, name)
    return first


def all_channels(path: Path, scan: Scan, task: Task, order: list[int] | None = None) -> Scan:
    """Split a 4D volume into the task's channels, which `order` may select and reorder."""
    names, count = task.channel_names, 1 + len(split_channels(path, scan).other_channels)
    if order and max(order) < count:
        every = [scan.voxels, *scan.other_channels]
        scan.voxels, *scan.other_channels = (every[at] for at in order)
    elif count != len(names):
        lack = f"; '{names[count]}' is missing" if count < len(names) else ""
        raise InputError(
            f"{path}: has {count} channel(s), and the task takes {', '.join(names)}{lack}. "
            f"Give one volume of those in that order, or a file for each, ending in _{', _'.join(names)} "
            "or in _0000, _0001 and so on."
        )
    return scan


def add_channel(path: Path, scan: Scan, other: Scan, name: str) -> None:
    """Resample `other` onto the scan's grid as a further channel. The headers place it; there is no registration."""
    assert scan.affine is not None and other.affine is not None
    to_other, voxels = np.linalg.inv(other.affine) @ scan.affine, other.voxels
    scan.flags += [flag.after(f"Channel {name}:") for flag in other.flags if flag not in scan.flags]
    scan.burned_in |= other.burned_in
    scan.notes += [note.after(f"Channel {name}:") for note in other.notes]
    if other.shape != scan.shape or not np.allclose(to_other, np.eye(4), atol=1e-3):
        covered = ndimage.affine_transform(
            np.ones(other.shape, bool), to_other, 0, scan.shape, order=0, mode="grid-constant"
        )
        if not covered.any():
            raise InputError(
                f"{path}: the channel '{name}' lies wholly outside the first. Check that they belong together."
            )
        scan.covered[name] = covered
        if covered.mean() < _LEAST_COVERED:
            scan.flag(
                "channel_covers_part",
                f"Channel {name} covers only {covered.mean():.0%} of the first, and is 0 elsewhere.",
            )
        voxels = covered * ndimage.affine_transform(voxels, to_other, 0, scan.shape, np.float32, 1, "nearest")
        scan.note("channel_resampled", f"Channel {name} was resampled to the grid of the first.")
    scan.other_channels.append(voxels)


def missed_by_channels(scan: Scan, region: np.ndarray) -> list[Remark]:
    shares = {name: np.mean(~covered[region]) for name, covered in scan.covered.items() if region.any()}
    cause = "Channel {} does not cover the mask: it misses {:.0%} of it, and is 0 there."
    return [Remark("channel_misses_mask", cause.format(*each)) for each in shares.items() if each[1] > _MOST_MISSED]
