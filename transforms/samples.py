"""A scan as MONAI's dictionary transforms take it."""

from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from torch import Tensor

from data_prep.class_maps import ClassMaps, each_map
from data_prep.scan import Scan

Sample = dict[str, Any]
KEYS = ("image", "label")
Keys = str | list[str] | tuple[str, ...]


def as_sample(scan: Scan, regions: np.ndarray | None = None) -> Sample:
    """Wrap a scan as MetaTensors, channels first. A picture runs from 0 to 1, and its pixels count as 1 mm.

    The label stays `ClassMaps` where the regions are, and then gives a plain tensor for each class.
    """
    image = torch.from_numpy(scan.stacked().astype(np.float32))
    if scan.affine is None:
        image = image.permute(2, 0, 1) / 255
    else:
        image = image.movedim(-1, 0).contiguous() if scan.other_channels else image[None]
    sample: Sample = {"image": placed(image, scan.affine)}
    if isinstance(regions, ClassMaps):
        sample["label"] = each_map(lambda own: torch.from_numpy(own).float(), regions)
    elif regions is not None:
        sample["label"] = placed(torch.from_numpy(regions).float(), scan.affine)
    return sample


def with_whole_label(sample: Sample) -> Sample:
    """Give a sample whose label holds all classes at once. Its image must not have been moved yet."""
    if not isinstance(sample.get("label"), ClassMaps):
        return sample
    return sample | {"label": placed(np.asarray(sample["label"]), sample["image"].affine.numpy())}


def placed(tensor: Any, affine: np.ndarray | None) -> MetaTensor:
    grid = torch.eye(4, dtype=torch.float64) if affine is None else torch.tensor(affine, dtype=torch.float64)
    meta = {"original_affine": grid.clone(), "spatial_shape": np.array(tensor.shape[1:]), "original_channel_dim": 0}
    return MetaTensor(without_metadata(tensor), grid, meta)


def without_metadata(tensor: Any) -> Tensor:
    """Strip a tensor of its metadata, which slows every operation."""
    if isinstance(tensor, MetaTensor):
        return tensor.as_tensor()
    return torch.as_tensor(np.asarray(tensor) if isinstance(tensor, ClassMaps) else tensor)


def in_place_of(model: Any, values: Any) -> Any:
    """Give `values` the geometry and the history of `model`, if it has them."""
    if not isinstance(model, MetaTensor):
        return values
    return MetaTensor(
        without_metadata(values), meta=dict(model.meta), applied_operations=list(model.applied_operations)
    )
