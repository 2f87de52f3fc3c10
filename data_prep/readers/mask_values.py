"""From the numbers in a mask file to the task's labels."""

import numpy as np
from scipy import ndimage

from data_prep.errors import InputError
from data_prep.task import BACKGROUND, Task

_LABEL_CEILING = 32  # values below this are label numbers; above it, brightness
_FEW_LEVELS = 16


def drawn_region(values: np.ndarray, *, votes: bool = False) -> np.ndarray:
    """The region of a mask of one class. With `votes`, grey levels are raters' votes and a tie is outside."""
    levels = _levels(values)
    top = float(levels[-1])
    whole_numbers = bool((levels == np.round(levels)).all())
    zones = values.ndim == 3 and len(levels) <= 4
    if whole_numbers and (top < _LABEL_CEILING or zones):
        return values > 0
    return values > top * (0.52 if votes and len(levels) <= _FEW_LEVELS else 0.5)


def map_labels(values: np.ndarray, task: Task, mappings: list[dict[int, str]]) -> np.ndarray:
    """Apply the first mapping that explains the file. With none, one class is what was drawn; several count from 1."""
    if not mappings and len(task.classes) == 1:
        return drawn_region(values).astype(np.uint8)
    mappings = mappings or [dict(enumerate([BACKGROUND, *task.class_names]))]
    levels = _levels(values)
    for mapping in mappings:
        labels = _apply(values, levels, {0: BACKGROUND, **mapping}, task)
        if labels is not None and (len(mappings) == 1 or _is_plausible(labels, task)):
            return labels
    raise InputError(
        f"its values ({summary(values)}) fit none of these mappings: {'; '.join(map(str, mappings))}. "
        "Say what each value means with --labels or in the site's site.yaml."
    )


def summary(values: np.ndarray) -> str:
    levels, counts = np.unique(values, return_counts=True)
    if len(levels) > 6:
        return f"{len(levels)} values from {levels[0]:g} to {levels[-1]:g}"
    return ", ".join(f"{level:g}: {count / values.size:.1%}" for level, count in zip(levels, counts, strict=True))


def _levels(values: np.ndarray) -> np.ndarray:
    """The distinct values, after checking that they look like a mask's."""
    flat = values.ravel(order="K")
    levels, counts = np.unique(flat[flat != 0], return_counts=True)
    if not np.isfinite(levels).all():
        raise InputError("holds NaN or infinite values. Export the mask again.")
    if len(levels) > _LABEL_CEILING:
        # Compression and anti-aliasing leave most pixels on a few plateaus; an image has none.
        bins, _ = np.histogram(levels, bins=32, range=(min(levels[0], 0), levels[-1]), weights=counts)
        bins[0 if levels[0] > 0 else np.argmax(bins)] += flat.size - counts.sum()
        plateaus = np.sort(bins)[-6:].sum() / flat.size
        if plateaus < 0.9 or bins[-2:].sum() < 0.02 * bins[2:].sum():
            raise InputError(f"looks like an image, not a mask ({summary(values)}). Are image and mask swapped?")
    return np.union1d(levels, [0] if counts.sum() < flat.size else []).astype(float)


def _apply(values: np.ndarray, levels: np.ndarray, mapping: dict[int, str], task: Task) -> np.ndarray | None:
    known = np.array(sorted(mapping))
    nearest = np.digitize(values, (known[1:] + known[:-1]) / 2)
    if not np.isin(levels, known).all():
        # Compression moves grey levels a little, and blurs edges; label numbers must be exact.
        if values.ndim == 3 or known[-1] < _LABEL_CEILING or levels[-1] < _LABEL_CEILING:
            return None
        marked = nearest != np.bincount(nearest.ravel()).argmax()
        if not marked.any() or (np.abs(values - known[nearest]) > 16)[marked].mean() > 0.3:
            return None
    return np.array([task.label_of(mapping[value]) for value in known], np.uint8)[nearest]


def _is_plausible(labels: np.ndarray, task: Task) -> bool:
    """The border is mostly background, and no inner class surrounds its outer one."""
    border = np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])
    if np.count_nonzero(border) > border.size / 2:
        return False
    for target in task.classes:
        if target.inside and (inner := labels == task.label_of(target.name)).any():
            rim = labels == task.label_of(target.inside)
            if not rim.any() or ndimage.binary_fill_holes(inner)[rim].mean() > 0.5:
                return False
    return True
