"""Pair a site's images with their masks, by name and by DICOM study."""

import re
from collections import defaultdict
from pathlib import Path

from data_prep.dicom.files import DicomFile
from data_prep.readers.masks import MaskFile
from data_prep.readers.sources import Contents, Source, group_studies
from data_prep.sites import names
from data_prep.sites.cases import Case, Listing
from data_prep.sites.names import Key, Name
from data_prep.task import Task


def pair(root: Path, contents: Contents, task: Task, channel: int | None) -> Listing:
    parsed = {path: names.parse(path.relative_to(root), task) for path in contents.files}
    slices = [file for file in contents.dicom if not file.is_mask]
    folders = _dicom_folders(root, slices, task)
    known = {name.key for name in parsed.values() if not name.is_mask} | set(folders)
    images: dict[Key, list[Source]] = defaultdict(list, {key: [source] for key, source in folders.items()})
    masks = {}
    for path, name in parsed.items():
        bare = names.without_prefix(name.key, task.ignored_prefix or "")
        if bare != name.key and bare in known:
            continue
        if name.is_mask or name.target or any(other.key in known for other in names.derived_from(name, task)):
            masks[path] = name
        else:
            images[name.key].append(Source(path))
    listing = Listing()
    files = _merge_channels(images, {name.key for name in masks.values()}, channel, listing)
    cases = {source.path: _case(root, source) for source in files}
    by_last_word: dict[Key, list[Source]] = defaultdict(list)
    for key, sources in images.items():
        by_last_word[key[-1:]] += sources

    def attach(path: Path, name: Name) -> None:
        readings = [name, *names.derived_from(name, task)]
        matches = [(images[item.key], item) for item in readings if item.key in images]
        # A mask in another branch of the tree, as long as only one image has its name.
        matches += [(found, item) for item in readings if len(found := by_last_word.get(item.key[-1:], [])) == 1]
        sources, reading = matches[0] if matches else (_alone_beside(path, root, files, slices), readings[-1])
        if not sources and name.key in images:
            return  # its channels have been reported
        if len(sources) != 1:
            problem = "could belong to several images" if sources else "has no image"
            listing.faults.append(f"{path}: this mask {problem}. Name it after its image, or pair it in a cases.csv.")
            return
        case = cases.setdefault(sources[0].path, _case(root, sources[0]))
        case.masks.append(MaskFile(path, reading.target))

    for path, name in masks.items():
        attach(path, name)
    claimed = {file for case in cases.values() for file in case.image.dicom}
    studies = [_case(root, study) for study in group_studies(file for file in slices if file not in claimed)]
    homes: dict[str, list[Case]] = defaultdict(list)
    for case in (*studies, *cases.values()):
        for uid in {uid for file in case.image.dicom for uid in (file.study, file.frame_of_reference) if uid}:
            homes[uid].append(case)
    for file in contents.dicom:
        if not file.is_mask:
            continue
        owners = homes.get(file.study) or homes.get(file.frame_of_reference)
        if not owners:
            nearby = _alone_beside(file.path, root, [], slices)
            owners = [case for case in studies if [case.image] == nearby]
        if not owners:
            attach(file.path, names.parse(file.path.relative_to(root), task))
        elif all(mask.is_dicom for mask in owners[0].masks):
            owners[0].masks.append(MaskFile(file.path))
    listing.cases = sorted([*cases.values(), *studies], key=lambda case: case.name)
    return listing


def _case(root: Path, source: Source) -> Case:
    name = source.path.relative_to(root).as_posix()
    if source.dicom and source.path == source.dicom[0].path.parent:
        name = source.dicom[0].path.relative_to(root).as_posix()  # a folder may hold several studies
    return Case(name, source)


def _dicom_folders(root: Path, slices: list[DicomFile], task: Task) -> dict[Key, Source]:
    """Every folder that a mask could be named after, with the DICOM files below it."""
    below: dict[Path, list[DicomFile]] = defaultdict(list)
    for file in slices:
        for folder in file.path.relative_to(root).parents[:-1]:
            below[folder].append(file)
        below[file.path.relative_to(root)].append(file)  # an enhanced file is a whole volume
    deepest_first = sorted(below, key=lambda folder: -len(folder.parts))
    return {names.parse(folder, task).key: Source(root / folder, tuple(below[folder])) for folder in deepest_first}


def _merge_channels(
    images: dict[Key, list[Source]], masks: set[Key], channel: int | None, listing: Listing
) -> list[Source]:
    """File nnU-Net's case_0000, case_0001 under the key `case`. Returns the image files that remain."""
    channels: dict[Key, dict[int, Key]] = defaultdict(dict)
    for key in images:
        if key and key not in masks and (match := re.fullmatch(r"(.+)_(000\d)", key[-1])):
            channels[(*key[:-1], match[1])][int(match[2])] = key
    nnunet = any(key in masks and key not in images for key in channels)
    for key, members in channels.items() if nnunet else ():
        sources = {number: images.pop(member) for number, member in members.items()}
        images[key] = (
            sources[min(sources)] if len(sources) == 1 else sources.get(-1 if channel is None else channel, [])
        )
        if not images[key]:
            first = sources[min(sources)][0].path
            listing.faults.append(f"{first}: is one of {len(sources)} channels. Say which to use with --channel.")
    return [source for sources in images.values() for source in sources if not source.dicom]


def _alone_beside(mask: Path, root: Path, files: list[Source], slices: list[DicomFile]) -> list[Source]:
    """The images in the nearest folder above a mask that has any, short of the whole site."""
    for folder in mask.relative_to(root).parents[:-1]:
        prefix = (root / folder).parts
        near = [source for source in files if source.path.parts[: len(prefix)] == prefix]
        near += group_studies(file for file in slices if file.path.parts[: len(prefix)] == prefix)
        if near:
            return near if len(near) == 1 or folder == mask.parent.relative_to(root) else []
    return []
