"""The several sequences of one scan, from one 4D volume or a file each, on the grid of the first."""

import re
from pathlib import Path

import numpy as np
from scipy import ndimage

from data_prep.errors import InputError
from data_prep.readers.volumes import VOLUME_SUFFIXES, read_channels, read_volume, split_channels
from data_prep.scan import Scan
from data_prep.task import Task

_LEAST_COVERED = 0.6


def channel_files(path: Path, task: Task) -> list[Path | None]:
    """Each channel's file, for one that is named like case_0001 or case_adc. Empty for any other."""
    if len(task.channels) < 2:
        return []
    numbers = [f"{index:04d}" for index in range(len(task.channels))]
    for words in (numbers, task.channel_names):
        choice, extension = ("|".join(map(re.escape, texts)) for texts in (words, VOLUME_SUFFIXES))
        if match := re.fullmatch(rf"(.*[ ._-]|)(?:{choice})({extension})", path.name, re.IGNORECASE):
            spellings = ([match[1] + form + match[2] for form in (word, word.lower(), word.upper())] for word in words)
            return [next(filter(Path.is_file, map(path.with_name, names)), None) for names in spellings]
    return []


def follows_another(path: Path, task: Task) -> bool:
    """True for a channel's file that is read along with an earlier one."""
    files = [file for file in channel_files(path, task) if file]
    return path in files[1:]


def read_channel_volumes(path: Path, task: Task) -> Scan:
    if not any(files := channel_files(path, task)):
        return all_channels(path, read_channels(path), task)
    if missing := [f"'{name}'" for name, file in zip(task.channel_names, files, strict=True) if not file]:
        raise InputError(f"{path}: has no file beside it for the channel {' or '.join(missing)}. Add it, named alike.")
    first, *others = (read_volume(file) for file in files if file)
    for name, other in zip(task.channel_names[1:], others, strict=True):
        add_channel(path, first, other, name)
    return first


def all_channels(path: Path, scan: Scan, task: Task) -> Scan:
    """Of a volume with a fourth axis."""
    names, count = task.channel_names, 1 + len(split_channels(path, scan).other_channels)
    if count != len(names):
        lack = f"; '{names[count]}' is missing" if count < len(names) else ""
        raise InputError(
            f"{path}: has {count} channel(s), and the task takes {', '.join(names)}{lack}. "
            "Give one volume of those in that order, or a file for each, ending in _0000, _0001 and so on."
        )
    return scan


def add_channel(path: Path, scan: Scan, other: Scan, name: str) -> None:
    """Where the headers place it. Sequences are not registered to each other."""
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
        if covered.mean() < _LEAST_COVERED:
            scan.flag(
                "channel_covers_part",
                f"Channel {name} covers only {covered.mean():.0%} of the first, and is 0 elsewhere.",
            )
        voxels = covered * ndimage.affine_transform(voxels, to_other, 0, scan.shape, np.float32, 1, "nearest")
        scan.note("channel_resampled", f"Channel {name} was resampled to the grid of the first.")
    scan.other_channels.append(voxels)
