"""Bring scanners' arbitrary units to one scale."""

import numpy as np
import torch
from monai.transforms import MapTransform

from transforms.samples import Keys, Sample, in_place_of, without_metadata


class Standardise(MapTransform):
    """Clip a scan at a high percentile, then give it mean 0 and variance 1. Each sequence of a volume has its own."""

    def __init__(self, percentile: float = 99.0, keys: Keys = "image") -> None:
        super().__init__(keys)
        self.percentile = percentile

    def __call__(self, data: Sample) -> Sample:
        keys = map(str, self.key_iterator(data))  # type: ignore[arg-type]
        return {**data, **{key: in_place_of(data[key], self._by_sequence(data[key])) for key in keys}}

    def _by_sequence(self, image: torch.Tensor) -> torch.Tensor:
        if len(image) > 1 and len(getattr(image, "meta", {}).get("spatial_shape", ())) == 3:
            return torch.stack([self._standardised(channel) for channel in without_metadata(image)])
        return self._standardised(without_metadata(image))

    def _standardised(self, image: torch.Tensor) -> torch.Tensor:
        values = image.numpy()
        ceiling = np.percentile(values, self.percentile)
        if ceiling > values.min():
            values = np.minimum(values, ceiling)
        return image.new_tensor((values - values.mean()) / (values.std() or 1))
