"""Read a case's masks onto its image's grid."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

import numpy as np
from scipy import ndimage

from data_prep.dicom.structures import read_structures
from data_prep.errors import InputError, about
from data_prep.readers.channels import missed_by_channels
from data_prep.readers.declared import declaration_for
from data_prep.readers.mask_grid import most_voxels, on_grid
from data_prep.readers.mask_values import check_cover, drawn_region, map_labels
from data_prep.readers.pictures import PICTURE_SUFFIXES, read_drawing
from data_prep.readers.slicer import says_nothing, slicer_segments
from data_prep.readers.sources import RESULT, stem
from data_prep.readers.structure import Origin, Structure
from data_prep.readers.volumes import VOLUME_SUFFIXES, read_mask_volume
from data_prep.remarks import Remark
from data_prep.scan import Scan
from data_prep.task import BACKGROUND, ReadOptions, Task, plain


@dataclass(frozen=True)
class MaskFile:
    path: Path
    target: str | None = None  # the class, where the file holds only one
    origin: Origin | None = None  # where the user says it

    @property
    def is_dicom(self) -> bool:
        return not self.path.name.lower().endswith((*VOLUME_SUFFIXES, *PICTURE_SUFFIXES))


@dataclass(frozen=True)
class Labels:
    values: np.ndarray
    origin: Origin
    files: list[Path]
    named: list[str] | None  # the classes that have a file or a segment; None for a mask of values
    ignored: np.ndarray | None = None  # the voxels that nobody has judged


def read_labels(masks: Sequence[MaskFile], scan: Scan, task: Task, options: ReadOptions) -> Labels | None:
    """The task's labels on the scan's grid, or None if only a program drew them. Doubts go to the scan's flags."""
    named = {mask: _structures(mask, options) for mask in masks}
    origins = {mask: mask.origin or _origin(mask.path) for mask in masks if not (mask.is_dicom or named[mask])}
    files = [mask for mask, origin in origins.items() if origin != "predicted" or options.automatic_masks]
    every = [replace(each, origin=mask.origin or each.origin) for mask, own in named.items() for each in own]
    structures = [each for each in every if each.origin != "predicted" or options.automatic_masks]
    if len(files) < len(origins) or len(structures) < len(every):
        scan.flag(
            "predicted_mask_left_out",
            "A mask that a program predicted was not taken as a label.",
            "To use it, pass --automatic_masks.",
        )
        if not files and not _matching(structures, task, options):
            return None
    if files:
        if structures:
            scan.flag(
                "two_mask_sources",
                "The scan has two sources of its mask. The named segments were left out.",
                "Choose in a cases.csv.",
            )
        regions = _class_files(files, scan, task, options)
        used = [(mask.path, origins[mask]) for mask in files]
    else:
        chosen = _chosen_structures(masks[0].path, structures, scan, task, options)
        regions = [(target, each.draw(scan, options.resample_masks)) for target, each in chosen]
        used = [(each.path, each.origin) for _, each in chosen]
    given = task.with_wholes([name for name, _ in regions])
    values, given, ignored = (
        (_paint(regions, scan, task), given, None) if regions else _from_values(files, scan, task, options)
    )
    if options.drawn:
        _keep_only(task.with_wholes(options.drawn), values, task, scan.flags)
    _check_sides(values, scan, task)
    origin = max((origin for _, origin in used), key=get_args(Origin).index)
    if origin == "predicted":
        scan.flag(
            "predicted_label", "The label is a program's prediction. A score against it says nothing of accuracy."
        )
    if not values.any():
        scan.flag("empty_mask", "The mask is empty.")
    scan.flags += missed_by_channels(scan, values > 0)
    scan.flags[:] = dict.fromkeys(scan.flags)
    return Labels(values, origin, list(dict.fromkeys(path for path, _ in used)), given or None, ignored)


def mask_digest(path: Path) -> str:
    """By which a result's mask is later known to be unedited."""
    return hashlib.sha256(path.read_bytes()).hexdigest()[:12]


def _origin(path: Path) -> Origin:
    with suppress(OSError, ValueError, KeyError, TypeError):
        result = json.loads(path.with_name(RESULT).read_bytes()) if stem(path) == "mask" else {}
        if "pflfe_version" in result["model"]:
            unedited = result.get("mask_digest") in (None, mask_digest(path))
            return (result.get("review") or {"verdict": "predicted"})["verdict"] if unedited else "corrected"
    return "drawn"


def _structures(mask: MaskFile, options: ReadOptions) -> list[Structure]:
    if mask.is_dicom:
        return read_structures(mask.path)
    by_values = options.labels and not options.structures
    segments = [] if by_values else slicer_segments(mask.path)
    if not (mask.target or options.structures) and says_nothing(mask.path, segments):
        return []
    if mask.target and len(segments) == 1:  # the file's name says what it is
        segments[0].name = mask.target
    return segments


def _from_values(
    masks: Sequence[MaskFile], scan: Scan, task: Task, options: ReadOptions
) -> tuple[np.ndarray, list[str], np.ndarray | None]:
    """Also the classes that its data set declares, and the voxels that it ignores. The site's own word comes first."""
    first = masks[0]
    if len(masks) > 1:
        raise InputError(f"{first.path}: its image has another mask, {masks[1].path}. Choose in a cases.csv.")
    declared, mapping, named, ignored = declaration_for(first.path), options.labels, list[str](), None
    values = _values_on_grid(first.path, scan, task, options)
    if declared and declared.ignore not in (None, *(mapping or ())):
        ignored = values == declared.ignore
        values = np.where(ignored, 0, values)
    # A picture of 0 and 255 is no fault of a data set that declares 0 and 1.
    if declared and not mapping and (scan.affine is not None or len(declared.labels) > 1):
        mapping, named, flags = declared.meanings(task)
        scan.flags += flags
        known = [0, *(value for own in declared.labels.values() for value in own)]
        if (strays := np.setdiff1d(np.unique(values).round(), known)).size:
            cause = f"{first.path}: holds the value {strays[0]:g}, which {declared.path.name} does not declare."
            raise InputError(Remark("unknown_values", cause, "Declare it, or pass --labels."))
    with about(first.path):
        labels = map_labels(values, task, mapping, scan.flags)
        check_cover(labels, values, told=bool(mapping))
    return labels, task.with_wholes(named), ignored if ignored is not None and ignored.any() else None


def _class_files(
    masks: Sequence[MaskFile], scan: Scan, task: Task, options: ReadOptions
) -> list[tuple[str, np.ndarray]]:
    """None are listed for a mask that holds all classes."""
    if masks[0].target is None or len(masks) == len(task.classes) == 1:
        return []
    if missing := _lacking([mask.target for mask in masks if mask.target], task, options):
        raise InputError(f"{masks[0].path}: has no companion file for '{missing[0]}'. Add one, or set 'drawn'.")
    if len({plain(mask.path.name + mask.path.parent.name) for mask in masks}) < len(masks) or not all(
        mask.target for mask in masks
    ):
        raise InputError(f"{masks[0].path}: its image has rival masks. Choose in a cases.csv.")
    regions = []
    for mask in masks:
        values = _values_on_grid(mask.path, scan, task, options)
        with about(mask.path):
            regions.append((str(mask.target), drawn_region(values, scan.flags, votes=True)))
            check_cover(regions[-1][1], values)
    return regions


def _lacking(given: Sequence[str], task: Task, options: ReadOptions) -> list[str]:
    """What a mask cannot do without: some class, and those that contain its classes, unless the site drew none."""
    needed = task.with_outer(given) if given else task.class_names
    return [name for name in needed if name in (options.drawn or needed) and name not in task.with_wholes(given)]


def _matching(structures: Sequence[Structure], task: Task, options: ReadOptions) -> list[tuple[str, Structure]]:
    if options.structures:
        asked = {plain(name): target for name, target in options.structures.items()}
        return [(asked[plain(item.name)], item) for item in structures if plain(item.name) in asked]
    return [(target.name, item) for target in task.classes for item in structures if target.answers_to(item.name)]


def _chosen_structures(
    path: Path, structures: Sequence[Structure], scan: Scan, task: Task, options: ReadOptions
) -> list[tuple[str, Structure]]:
    """By name. What is left out is said, unless the site has named what it wants."""
    chosen = _matching(structures, task, options)
    if not chosen and not options.structures and len(structures) == len(task.classes) == 1:
        chosen = [(task.classes[0].name, structures[0])]
        scan.flag(
            "only_structure", f"The mask's only structure was taken, though it is not named '{task.classes[0].name}'."
        )
    if missing := _lacking([target for target, _ in chosen], task, options):
        found = ", ".join(repr(item.name) for item in structures) or "none"
        cause = f"{path}: has no structure for '{missing[0]}'; it holds {found}."
        raise InputError(Remark("no_structure", cause, f"Name it with --structures '{{NAME: {missing[0]}}}'."))
    for name in dict.fromkeys(plain(item.name) for _, item in chosen):
        first, *others = (item for _, item in chosen if plain(item.name) == name)
        if rival := next((item.path for item in others if item.path != first.path), None):
            raise InputError(f"{first.path}: '{first.name}' is drawn again in {rival}. Choose in a cases.csv.")
        if others:
            cause = f"{len(others) + 1} segments have one name, and were joined."
            scan.flag("segments_joined", cause, private=f"The name is \u201c{first.name}\u201d.")
    taken = [item for _, item in chosen]
    if not options.structures and (left := [f"\u201c{item.name}\u201d" for item in structures if item not in taken]):
        cause, names = f"{len(left)} segment(s) were left out.", f"Left out: {', '.join(left)}."
        scan.flag("segments_left_out", cause, "To choose, pass --structures.", names)
    return chosen


def _paint(regions: list[tuple[str, np.ndarray]], scan: Scan, task: Task) -> np.ndarray:
    labels, given = np.zeros(scan.shape, np.uint8), {name for name, _ in regions}
    for target in (target for target in task.classes if target.name in given):
        region = np.any([drawn for name, drawn in regions if name == target.name], axis=0)
        if target.inside and target.inside in given:
            # The outer class may have been drawn as a ring around this one.
            outer = ndimage.binary_fill_holes(task.regions(labels)[task.label_of(target.inside) - 1])
            if np.count_nonzero(region & ~outer) > 0.1 * np.count_nonzero(region):
                scan.flag(
                    "cut_to_outer_class", f"Much of the {target.name} lay outside the {target.inside} and was cut off."
                )
            region &= outer
        labels[region] = task.label_of(target.name)
    return labels


def _keep_only(drawn: Sequence[str], labels: np.ndarray, task: Task, flags: list[Remark]) -> None:
    """In place: any other class becomes part of the one around it."""
    for target in reversed(task.classes):
        if target.name not in drawn and (stray := labels == task.label_of(target.name)).any():
            labels[stray] = task.label_of(target.inside or BACKGROUND)
            cause = f"The mask holds {target.name}, which 'drawn' does not list. It was left out."
            flags.append(Remark("class_not_drawn", cause, "If its value means another class, pass --labels."))


def _check_sides(labels: np.ndarray, scan: Scan, task: Task) -> None:
    for target in (target for target in task.classes if target.behind and scan.affine is not None):
        back, front = (
            np.nonzero(scan.as_viewed(labels == task.label_of(str(name))))[1] for name in (target.name, target.behind)
        )
        if back.size and front.size and back.mean() < front.mean():
            scan.flag(
                "classes_swapped",
                f"The {target.name} lies in front of the {target.behind}.",
                "If their values are swapped, pass --labels.",
            )


def _values_on_grid(path: Path, scan: Scan, task: Task, options: ReadOptions) -> np.ndarray:
    if scan.affine is not None:
        mask = read_mask_volume(path, most_voxels(scan, options.resample_masks))
        return on_grid(path, mask, scan, options.resample_masks, cropped=bool(slicer_segments(path)))
    by_colour = max(options.labels or [0]) > 255
    drawing = read_drawing(path, indices=len(task.classes) > 1 or bool(options.labels), colours=by_colour)
    return on_grid(path, Scan(drawing), scan, options.resample_masks)
