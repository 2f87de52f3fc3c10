"""An array with a map for each class, for scans on which all those maps would not fit in memory at once."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

FEW_CLASSES = 4
_MOST_OF_FEW, _FEW_VALUES = 2**27, 2**24  # the most values held at once, for few classes and for more
Box = tuple[slice, ...]


def are_many(classes: int, shape: Sequence[int]) -> bool:
    """Tell whether the maps of this many classes should be made one at a time."""
    return classes > 1 and classes * math.prod(shape) > (_FEW_VALUES if classes > FEW_CLASSES else _MOST_OF_FEW)


class Peak(NamedTuple):
    """A box that holds all of a map's values above some level. An organ's is a small part of a whole scan."""

    box: Box
    values: np.ndarray  # within the box
    total: float  # of the whole map


class ClassMaps(NDArrayOperatorsMixin):
    """Stands for an array of (classes, ...), and makes a class's map each time that it is iterated to or indexed.

    Comparing it with a number, and `any` and `max` over the classes, also take one map at a time. Any other use makes
    the whole array, so code that knows nothing of this class gets the right result at the full cost.
    """

    def __init__(self, count: int, shape: Sequence[int], make: Callable[[int], Any]) -> None:
        self.shape, self.ndim, self._make = (count, *shape), 1 + len(shape), make
        self._peaks: dict[tuple[int, float], Peak] = {}

    def peak(self, index: int, level: float) -> Peak:
        """Give the part of a class's map that exceeds `level`. Parts are kept, up to the size of one large map."""
        if known := self._peaks.get((index, level)):
            return known
        peak = _peak(own := self[index], level)
        if sum(each.values.size for each in (peak, *self._peaks.values())) <= max(own.size, _FEW_VALUES):
            self._peaks[index, level] = peak
        return peak

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self._make, range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        return self._make(range(len(self))[index]) if isinstance(index, int | np.integer) else np.asarray(self)[index]

    def __gt__(self, level: Any) -> Any:
        return np.asarray(self) > level if np.ndim(level) else each_map(lambda own: own > level, self)

    def any(self, axis: Any = None) -> Any:
        return reduce(np.logical_or, self) if axis == 0 else np.asarray(self).any(axis)

    def max(self, axis: Any = None) -> Any:
        return reduce(np.maximum, self) if axis == 0 else np.asarray(self).max(axis)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        whole = np.empty(self.shape, dtype or np.asarray(self[0]).dtype)
        for index, own in enumerate(self):
            whole[index] = own
        return whole

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keys: Any) -> Any:
        return getattr(ufunc, method)(
            *(np.asarray(own) if isinstance(own, ClassMaps) else own for own in inputs), **keys
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)


class BoxedMaps(ClassMaps):
    """Maps that are 0 outside a box. `boxed` gives a class's box and the values in it."""

    def __init__(self, count: int, shape: Sequence[int], boxed: Callable[[int], tuple[Box, np.ndarray]]) -> None:
        super().__init__(count, shape, lambda index: _unboxed(shape, *boxed(index), "F"))
        self._boxed = boxed

    def peak(self, index: int, level: float) -> Peak:
        if level < 0:
            return super().peak(index, level)
        box, values = self._boxed(index)
        return Peak(box, values, float(values.sum(dtype=float)))


def _unboxed(shape: Sequence[int], box: Box, values: np.ndarray, order: Any) -> np.ndarray:
    whole = np.zeros(shape, values.dtype, order)
    whole[box] = values
    return whole


def peak_of(maps: Any, index: int, level: float) -> Peak:
    return maps.peak(index, level) if isinstance(maps, ClassMaps) else _peak(maps[index], level)


def _peak(values: np.ndarray, level: float) -> Peak:
    box = box_of(values > level)
    return Peak(box, values[box].copy("K"), float(values.sum(dtype=float)))


def any_above(maps: Any, level: float) -> np.ndarray:
    """Mark where any class's map exceeds `level`."""
    if not isinstance(maps, ClassMaps):
        return (maps > level).any(0)
    marked = np.zeros(maps.shape[1:], bool, "F")
    for box, values, _ in (maps.peak(index, level) for index in range(len(maps))):
        marked[box] |= values > level
    return marked


def each_map(change: Callable[[Any], Any], maps: Any, shape: Sequence[int] | None = None) -> Any:
    """Apply `change` to each class's map. Pass `shape` if that changes the map's shape."""
    if isinstance(maps, ClassMaps):
        return ClassMaps(len(maps), shape or maps.shape[1:], lambda index: change(maps[index]))
    return np.stack(list(map(change, maps)))


def remembered(maps: ClassMaps) -> Any:
    """Cache each map, cropped to its nonzero values. The cache holds as many values as one map of a large scan."""
    kept: dict[int, tuple[Box, np.ndarray, Any]] = {}
    room = max(math.prod(maps.shape[1:]), _FEW_VALUES)

    def make(index: int) -> np.ndarray:
        if index in kept:
            return _unboxed(maps.shape[1:], *kept[index])
        box = box_of((own := maps[index]) != 0)
        if own[box].size + sum(values.size for _, values, _ in kept.values()) <= room:
            kept[index] = box, own[box].copy("K"), "F" if own.flags.f_contiguous else "C"
        return own

    return ClassMaps(len(maps), maps.shape[1:], make)


def box_of(region: np.ndarray) -> Box:
    """Return a mask's bounding box, which is empty for an empty mask."""
    box = [slice(None)] * region.ndim
    for axis in np.argsort(np.abs(region.strides))[::-1]:  # the outermost axis is the quickest to search
        held = np.flatnonzero(region[tuple(box)].any(tuple({*range(region.ndim)} - {axis})))
        box[axis] = slice(int(held[0]), int(held[-1]) + 1) if len(held) else slice(0, 0)
    return tuple(box)


def areas_of(slices: np.ndarray) -> np.ndarray:
    """Count the nonzero pixels of each slice. NumPy's count along axes is slow, so it gets only the box around them."""
    areas, box = np.zeros(len(slices), int), box_of(slices)
    areas[box[0]] = np.count_nonzero(slices[box], axis=(1, 2))
    return areas
