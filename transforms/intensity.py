"""Bring scanners' arbitrary units to one scale."""

import numpy as np
from monai.transforms import Transform

from transforms.grid import Sample


class Standardise(Transform):
    """Clip a scan at a high percentile, then give it mean 0 and variance 1."""

    def __init__(self, percentile: float = 99.0) -> None:
        self.percentile = percentile

    def __call__(self, data: Sample) -> Sample:
        values = data["image"].numpy()
        ceiling = np.percentile(values, self.percentile)
        if ceiling > values.min():
            values = np.minimum(values, ceiling)
        return {**data, "image": data["image"].new_tensor((values - values.mean()) / (values.std() or 1))}
