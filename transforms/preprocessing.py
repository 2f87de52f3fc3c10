"""A config's `preprocessing` turns a scan into the slices that the network sees.

It gets one scan, whose `image` and optional `label` are MetaTensors. The scan has been read already, so `LoadImaged`
and `EnsureChannelFirstd` are skipped. A volume arrives as (channels, i, j, k), and a picture as (3, rows, columns). The
result must be (channels, slices, rows, columns), with slices of one size for all scans unless the network sees patches.
`ToSlices` puts the slices first, as MONAI's `Orientationd` does with `axcodes: SPL`.

After inference, every step that moved pixels is undone on the probabilities. A step that cannot be undone is refused.
That is one without an inverse, or one after which a test pattern does not come back in its place.
"""

import copy
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import EnsureChannelFirstd, InvertibleTransform, LoadImaged, MapTransform, Randomizable, ToTensord
from monai.utils import TraceKeys
from torch import Tensor

from data_prep.class_maps import ClassMaps, each_map, remembered
from data_prep.errors import InputError
from data_prep.scan import Scan
from transforms.grid import GridTransform, ToSlices
from transforms.samples import KEYS, Sample, as_sample, in_place_of, placed, with_whole_label, without_metadata
from transforms.steps import Step, is_monais, is_ours, leaves, moves_pixels, running, steps_of

_KEY = "preprocessing"
_CELLS, _LEAST_CORRELATION = 12, 0.5  # a mirrored pattern correlates at about 0
_MOST_COMPARED = 2**22  # voxels of that pattern


class Preprocessing:
    def __init__(self, declared: Any, *, pictures: bool = False) -> None:
        # A scan arrives read, with its channels first.
        self.steps = [step for step in steps_of(declared) if not isinstance(step, LoadImaged | EnsureChannelFirstd)]
        if pictures and not any(isinstance(step, ToSlices) for step in self.steps):
            self.steps.append(ToSlices())
        for step in (leaf for each in self.steps for leaf in leaves(each)):
            if moves_pixels(step) and not (isinstance(step, MapTransform) and isinstance(step, InvertibleTransform)):
                raise InputError(
                    f"{type(step).__name__} in '{_KEY}' cannot be undone, so a mask would not fit its scan. "
                    "Use an invertible dictionary transform, or move it to 'augmentation'."
                )
            if isinstance(step, MapTransform):
                step.allow_missing_keys = True  # a new scan has no label
                if "image" not in step.keys and "label" not in step.keys:
                    raise InputError(f"{type(step).__name__} in '{_KEY}' needs `keys` of image, label or both.")

    def __call__(self, sample: Sample) -> Sample:
        """Preprocess a sample. A label of `ClassMaps` stays one, and each class is moved when it is asked for."""
        if not (isinstance(sample.get("label"), ClassMaps) and all(map(_treats_classes_alike, self.steps))):
            return self._run(with_whole_label(sample))
        moves: list[Callable[[Sample], Sample]] = []
        label, affine = sample["label"], sample["image"].affine.numpy()

        def moved(own: Tensor) -> np.ndarray:
            data = {"label": placed(own[None], affine)}
            for move in moves:
                data = move(data)
            return without_metadata(data["label"])[0].numpy()

        sample = self._run({key: value for key, value in sample.items() if key != "label"}, moves)
        on_grid = remembered(each_map(moved, label, sample["image"].shape[1:]))
        return sample | {"label": each_map(torch.from_numpy, on_grid)}

    def _run(self, sample: Sample, moves: list[Callable[[Sample], Sample]] | None = None) -> Sample:
        """Run the steps, and fill `moves` with what each would have done to a label."""
        for step in self.steps:
            history = list((before := sample["image"]).applied_operations)
            with running(_KEY, step):
                sample = _with_geometry(step, sample)
            if moves is not None and "label" in getattr(step, "keys", ()):
                moves.append(_repeated(step, before, sample["image"]))
            if not _is_undone(step):
                sample["image"].applied_operations = history
        if sample["image"].ndim != 4:
            raise InputError(f"'{_KEY}' must end with (channels, slices, rows, columns). Keep the axis of the slices.")
        return sample

    def inverse(self, values: Tensor, image: MetaTensor) -> MetaTensor:
        """Bring `values` from the grid of the preprocessed `image` back to the scan's own."""
        if values.shape[1:] != image.shape[1:]:
            raise InputError(
                f"'inferer' gives {tuple(values.shape[1:])} for slices of {tuple(image.shape[1:])}. Keep their size."
            )
        data = {"image": in_place_of(image, values)}
        data["image"].applied_operations = copy.deepcopy(image.applied_operations)  # MONAI's inverses use them up
        for step in filter(_is_undone, reversed(self.steps)):
            with running(_KEY, step):
                data = _with_geometry(step.inverse, data)  # type: ignore[attr-defined]
        return data["image"]

    def check_round_trip(self, scan: Scan, *, with_label: bool) -> None:
        """Send a random pattern on this scan's grid there and back, to find a step that moves pixels and hides it."""
        others = [step for step in self.steps if not is_ours(step)]
        known = all(moves_pixels(step) or is_monais(step, "intensity", "post") for step in others)
        checked = ["label"] * with_label + ["image"] * (not known)
        if not checked:
            return
        pattern = _pattern(scan.shape)
        voxels = np.where(pattern, scan.voxels.max(), scan.voxels.min())
        made_up = Scan(np.stack([voxels] * 3, -1) if scan.affine is None else voxels, scan.affine)
        made_up.other_channels = [voxels] * len(scan.other_channels)
        sample = self(as_sample(made_up, pattern[None] if with_label else None))
        image = sample["image"]
        seen = without_metadata(self.inverse(torch.ones(1, *image.shape[1:]), image))[0].numpy() > 0.5
        for key in checked:
            fits = seen.shape == pattern.shape and sample[key].shape[1:] == image.shape[1:]
            if not (
                fits
                and _agree(
                    without_metadata(self.inverse(without_metadata(sample[key])[:1].float(), image))[0], pattern, seen
                )
            ):
                raise InputError(
                    f"'{_KEY}' moves the {key} in a way that cannot be undone, so a mask would not fit its scan. "
                    "Use invertible transforms, with `keys: [image, label]` where they move pixels."
                )


def _treats_classes_alike(step: Step) -> bool:
    """Tell whether a step is known to leave the label alone, or to move each class by the image alone."""
    if not isinstance(step, MapTransform) or isinstance(step, Randomizable):
        return False
    if moves_pixels(step) or isinstance(step, GridTransform):
        return "image" in step.keys and getattr(step, "source_key", "image") == "image"
    return "label" not in step.keys and (is_ours(step) or is_monais(step, "intensity"))


def _repeated(step: Step, before: MetaTensor, after: MetaTensor) -> Callable[[Sample], Sample]:
    """Make a function that moves a label as this step has moved the image."""
    if isinstance(step, GridTransform):
        return partial(step.apply, plan=after.applied_operations[-1][TraceKeys.EXTRA_INFO])
    return lambda data: {"label": _with_geometry(step, data | {"image": in_place_of(before, before)})["label"]}


def _is_undone(step: Step) -> bool:
    """Tell whether the way back undoes a step. Changes of brightness or type do not apply to probabilities."""
    on_the_image = "image" in getattr(step, "keys", ["image"])
    return (
        isinstance(step, InvertibleTransform)
        and on_the_image
        and not (is_monais(step, "intensity") or isinstance(step, ToTensord))
    )


def _with_geometry(step: Step, sample: Sample) -> Sample:
    """Run a step, and give back their geometry to any plain arrays that it returns."""
    result = dict(step(dict(sample)))
    lost = [key for key in KEYS if key in sample and not isinstance(result[key], MetaTensor)]
    return result | {key: in_place_of(sample[key], result[key]) for key in lost}


def _pattern(shape: tuple[int, ...]) -> np.ndarray:
    cells = [min(_CELLS, max(2, length // 6)) for length in shape]
    coarse = np.random.default_rng(0).random(cells) < 0.5
    return coarse[np.ix_(*(np.arange(length) * count // length for length, count in zip(shape, cells, strict=True)))]


def _agree(returned: Tensor, pattern: np.ndarray, seen: np.ndarray) -> bool:
    some = (slice(None, None, math.ceil((seen.size / _MOST_COMPARED) ** (1 / seen.ndim))),) * seen.ndim
    seen = seen[some]
    first, second = returned.numpy()[some][seen], pattern[some][seen]
    undecided = not seen.any() or first.min() == first.max() or second.min() == second.max()
    return bool(undecided or abs(np.corrcoef(first, second)[0, 1]) > _LEAST_CORRELATION)
