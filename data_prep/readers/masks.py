"""Read a case's masks onto its image's grid."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
from scipy import ndimage
from skimage.transform import resize

from data_prep.dicom.structures import read_structures
from data_prep.errors import InputError, about
from data_prep.readers.mask_values import drawn_region, map_labels, summary
from data_prep.readers.pictures import PICTURE_SUFFIXES, read_drawing
from data_prep.readers.volumes import VOLUME_SUFFIXES, read_volume
from data_prep.scan import Scan, reorientation
from data_prep.task import ReadOptions, Task, plain

_ROUNDING = 0.05  # of a voxel
_MOST_COVERED = 0.9


@dataclass(frozen=True)
class MaskFile:
    path: Path
    target: str | None = None  # the class, where the file holds only one

    @property
    def is_dicom(self) -> bool:
        return not self.path.name.lower().endswith((*VOLUME_SUFFIXES, *PICTURE_SUFFIXES))


def read_labels(masks: Sequence[MaskFile], scan: Scan, task: Task, options: ReadOptions) -> np.ndarray:
    """The task's labels on the scan's grid. Doubts are added to the scan's flags."""
    first = masks[0]
    if first.is_dicom and scan.affine is not None:
        labels = _paint(_chosen_structures(masks, scan, task, options), scan, task)
    elif first.target is None or (len(masks) == len(task.classes) == 1):
        if len(masks) > 1:
            raise InputError(f"{first.path}: its image has another mask, {masks[1].path}. Choose in a cases.csv.")
        values = _values_on_grid(first.path, scan, task, options)
        with about(first.path):
            labels = map_labels(values, task, [options.labels] if options.labels else task.labels)
            _check_cover(labels, values)
    else:
        labels = _paint(_class_files(masks, scan, task, options), scan, task)
    if not labels.any():
        scan.flags.append("The mask is empty.")
    return labels


def _check_cover(labels: np.ndarray, values: np.ndarray) -> None:
    if (share := np.count_nonzero(labels) / labels.size) > _MOST_COVERED:
        raise InputError(
            f"covers {share:.0%} of the image ({summary(values)}). If it is inverted, say what each value means "
            "with --labels; otherwise check that image and mask are not swapped."
        )


def _class_files(
    masks: Sequence[MaskFile], scan: Scan, task: Task, options: ReadOptions
) -> list[tuple[str, np.ndarray]]:
    if missing := set(task.class_names) - {mask.target for mask in masks}:
        raise InputError(f"{masks[0].path}: has no companion file for '{min(missing)}'. Add one, empty if need be.")
    if len({plain(mask.path.name + mask.path.parent.name) for mask in masks}) < len(masks) or not all(
        mask.target for mask in masks
    ):
        raise InputError(f"{masks[0].path}: its image has rival masks. Choose in a cases.csv.")
    regions = []
    for mask in masks:
        values = _values_on_grid(mask.path, scan, task, options)
        with about(mask.path):
            regions.append((str(mask.target), drawn_region(values, votes=True)))
            _check_cover(regions[-1][1], values)
    return regions


def _chosen_structures(
    masks: Sequence[MaskFile], scan: Scan, task: Task, options: ReadOptions
) -> list[tuple[str, np.ndarray]]:
    structures = [structure for mask in masks for structure in read_structures(mask.path)]
    if options.structures:
        asked = {plain(name): target for name, target in options.structures.items()}
        chosen = [(asked[plain(item.name)], item) for item in structures if plain(item.name) in asked]
    else:
        chosen = [(target.name, item) for target in task.classes for item in structures if target.answers_to(item.name)]
        if not chosen and len(structures) == len(task.classes) == 1:
            chosen = [(task.classes[0].name, structures[0])]
            scan.flags.append(f"The mask's only structure was taken, though it is not named '{task.classes[0].name}'.")
    found = ", ".join(repr(item.name) for item in structures) or "none"
    if missing := set(task.class_names) - {target for target, _ in chosen}:
        raise InputError(
            f"{masks[0].path}: has no structure for '{min(missing)}'; it holds {found}. "
            f"Name it with --structures '{{NAME: {min(missing)}}}'."
        )
    if len({plain(item.name) for _, item in chosen}) < len(chosen):
        raise InputError(f"{masks[0].path}: the same structure is drawn twice ({found}). Choose in a cases.csv.")
    return [(target, item.draw(scan, options.resample_masks)) for target, item in chosen]


def _paint(regions: list[tuple[str, np.ndarray]], scan: Scan, task: Task) -> np.ndarray:
    labels = np.zeros(scan.shape, np.uint8)
    for target in task.classes:
        region = np.any([drawn for name, drawn in regions if name == target.name], axis=0)
        if target.inside:
            # The outer class may have been drawn as a ring around this one.
            outer = ndimage.binary_fill_holes(task.regions(labels)[task.label_of(target.inside) - 1])
            if np.count_nonzero(region & ~outer) > 0.1 * np.count_nonzero(region):
                scan.flags.append(f"Much of the {target.name} lay outside the {target.inside} and was cut off.")
            region &= outer
        labels[region] = task.label_of(target.name)
    return labels


def _values_on_grid(path: Path, scan: Scan, task: Task, options: ReadOptions) -> np.ndarray:
    if scan.affine is None:
        mask = Scan(read_drawing(path, indices=len(task.classes) > 1 or bool(options.labels)))
        if mask.shape == scan.shape:
            return mask.voxels
        if options.resample_masks:
            scan.flags.append("The mask was resized to its picture.")
            return resize(mask.voxels, scan.shape, order=0, preserve_range=True, anti_aliasing=False)
    else:
        mask = read_volume(path)
        assert mask.affine is not None
        turn = reorientation(mask.affine, "".join(nib.aff2axcodes(scan.affine)))
        values = nib.apply_orientation(mask.voxels, turn)
        to_mask = np.linalg.inv(mask.affine @ nib.orientations.inv_ornt_aff(turn, mask.shape)) @ scan.affine
        corners = np.array(list(itertools.product(*[(0, length - 1) for length in scan.shape])))
        offset = np.abs(nib.affines.apply_affine(to_mask, corners) - corners).max()
        if values.shape == scan.shape and offset <= 0.5 + _ROUNDING:
            if offset > _ROUNDING:
                scan.flags.append(f"The mask's header is {offset:.2f} voxels off; it was paired by index.")
            return values
        if options.resample_masks:
            moved = ndimage.affine_transform(values, to_mask, output_shape=scan.shape, order=0, mode="grid-constant")
            if values.any() and not moved.any():
                raise InputError(f"{path}: lies wholly outside its image. Check that the two belong together.")
            scan.flags.append("The mask was resampled to its image's grid.")
            return moved
    raise InputError(
        f"{path}: is on another grid than its image. Export it on the image's grid, or pass --resample_masks."
        f"\n  image: {scan.describe_grid()}\n  mask:  {mask.describe_grid()}"
    )
