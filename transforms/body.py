"""The body within a scan: cut the air away, and scale each channel by what is left."""

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import MapTransform
from torch import Tensor
from torch.nn import functional

from data_prep.errors import InputError
from transforms.grid import GridTransform, Plan
from transforms.samples import Keys, Sample, in_place_of, without_metadata

AIR_HU = -1000
_ABOVE_AIR = 0.15  # of the way to the brighter tissue
_SPECKS = 0.01  # of the body's largest cross-section
_MARGIN = 0.04  # of the body's length, at either end
_MOST_SAMPLES = 500_000
_WINDOW_TOP, _LINEAR_UP_TO = 4.0, 3.0


def body_box(channels: list[np.ndarray]) -> tuple[slice, ...]:
    """Frame all that stands out from the air in any channel. Without air it is the whole image."""
    body = np.logical_or.reduce([channel > _threshold(_samples(channel)) for channel in channels])
    box = []
    for axis, length in enumerate(body.shape):
        areas = np.count_nonzero(body, tuple(other for other in range(body.ndim) if other != axis))
        first, last = np.flatnonzero(areas >= _SPECKS * areas.max())[[0, -1]]
        margin = int(np.ceil(_MARGIN * (last + 1 - first)))
        box.append(slice(int(max(first - margin, 0)), int(min(last + 1 + margin, length))))
    return tuple(box)


class CropToBody(GridTransform):
    """Cut away the air around the body, and blank slices. List it after `ToSlices`.

    Args:
        keys: The transform changes these keys of the data, such as [image, label].
    """

    def __call__(self, data: Sample) -> Sample:
        return self.apply(data, self.plan(data["image"]))

    def plan(self, image: MetaTensor) -> Plan:
        sides = zip(body_box(list(without_metadata(image).numpy())), image.shape[1:], strict=True)
        return {"cut": [(side.start, length - side.stop) for side, length in sides]}

    def forward(self, values: Tensor, plan: Plan) -> tuple[Tensor, np.ndarray]:
        matrix = np.eye(4)
        matrix[:3, 3] = [before for before, _ in plan["cut"]]
        return functional.pad(values, [-margin for margin in _margins(plan)]), matrix

    def backward(self, values: Tensor, plan: Plan) -> Tensor:
        return functional.pad(values, _margins(plan))


class ScaleChannels(MapTransform):
    """Window the CT channels, and standardise any other channel to mean 0 and variance 1 within the body.

    The standardised channels are not clipped. Values beyond three standard deviations are compressed logarithmically,
    so a hot lesion in PET stays the hottest.

    Args:
        window_hu: The lower and upper bound of each window in Hounsfield units, such as [-1000, 2000, -160, 240]. Each
            window becomes a channel with values from 0 to 4.
        ct_channels: The channels that are CT, counted from 1, such as [1].
        keys: The transform changes these keys of the data, such as image.
    """

    def __init__(
        self, window_hu: list[float] | None = None, ct_channels: list[int] | None = None, keys: Keys = "image"
    ) -> None:
        super().__init__(keys)
        self.windows = list(zip((window_hu or [])[::2], (window_hu or [])[1::2], strict=False))
        if len(window_hu or []) % 2 or any(low >= high for low, high in self.windows):
            raise InputError(f"'window_hu' is {window_hu}. Give each window's foot and then its top, as [-100, 200].")
        self.ct_channels = (ct_channels or []) if self.windows else []

    def __call__(self, data: Sample) -> Sample:
        keys = map(str, self.key_iterator(data))  # type: ignore[arg-type]
        return {**data, **{key: in_place_of(data[key], self._scaled(without_metadata(data[key]))) for key in keys}}

    def _scaled(self, image: Tensor) -> Tensor:
        channels = []
        for number, channel in enumerate(image, 1):
            if number in self.ct_channels:
                channels += [channel.clamp(a, b).sub_(a).mul_(_WINDOW_TOP / (b - a)) for a, b in self.windows]
            else:
                channels.append(_standardised(channel))
        return torch.stack(channels)


def _standardised(channel: Tensor) -> Tensor:
    values = _samples(channel.numpy())
    body = values[values >= min(_threshold(values), values.max())]
    body = np.minimum(body, np.percentile(body, 99.5))
    scores = (channel - float(body.mean())).div_(float(body.std() or values.std() or 1))
    linear = scores.clamp(-_LINEAR_UP_TO, _LINEAR_UP_TO)
    return scores.sub_(linear).asinh_().add_(linear)


def _threshold(values: np.ndarray) -> float:
    """Find the grey value that parts the body from air. Neither a CT's padding nor a hot spot moves it."""
    air = min(max(float(values.min()), AIR_HU), 0)
    values = np.maximum(values, air)
    ordinary = np.minimum(values, np.percentile(values, 99))
    brighter = values[ordinary >= ordinary.mean(dtype=np.float64).astype(np.float32)]
    return air + _ABOVE_AIR * (float(np.median(brighter)) - air)


def _samples(values: np.ndarray) -> np.ndarray:
    step = int(np.ceil((values.size / _MOST_SAMPLES) ** (1 / 2)))
    return values[..., ::step, ::step].astype(np.float32).ravel()


def _margins(plan: Plan) -> list[int]:
    return [int(margin) for side in reversed(plan["cut"]) for margin in side]
