"""A volume too large to hold several times over is outlined on a coarser grid. The network's own is coarser still."""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from data_prep.scan import Scan

_MOST_VOXELS = 2**27


@dataclass(frozen=True)
class Coarsened:
    scan: Scan  # the original itself where that is small enough
    factors: tuple[int, ...]
    shape: tuple[int, ...]

    def restored(self, labels: np.ndarray) -> np.ndarray:
        if labels.shape == self.shape:
            return labels
        axes = zip(self.shape, self.factors, labels.shape, strict=True)
        return labels[np.ix_(*(np.minimum(np.arange(length) // factor, coarse - 1) for length, factor, coarse in axes))]


def coarsened(scan: Scan) -> Coarsened:
    """The finest axes are halved, by averaging, until it is small enough."""
    factors = np.ones(len(scan.shape), int)
    if scan.affine is None or scan.voxels.size <= _MOST_VOXELS:
        return Coarsened(scan, tuple(factors), scan.shape)
    while scan.voxels.size / factors.prod() > _MOST_VOXELS // 2:
        factors[np.argmin(factors * np.array(scan.spacing))] *= 2
    shape = np.array(scan.shape) // factors
    voxels = np.zeros(shape, np.float32, "F" if scan.voxels.flags.f_contiguous else "C")
    for start in itertools.product(*map(range, factors)):
        voxels += scan.voxels[tuple(map(slice, start, shape * factors, factors))]
    voxels /= factors.prod()
    to_fine = np.diag([*factors, 1.0])
    to_fine[:3, 3] = (factors - 1) / 2
    note = f"The volume is large, and was outlined in blocks of {' x '.join(map(str, factors))} voxels."
    return Coarsened(
        replace(scan, voxels=voxels, affine=scan.affine @ to_fine, notes=[*scan.notes, note]),
        tuple(factors),
        scan.shape,
    )
