"""The convolution blocks that the networks share."""

import math
from typing import Any, Literal

from monai.networks.blocks import Convolution, ResidualUnit
from torch import Tensor, nn
from torch.nn import functional

Norm = Literal["batch", "instance", "group"]
RELU = ("relu", {"inplace": True})


def norm_layer(norm: Norm, channels: int) -> tuple[str, dict[str, Any]]:
    """In the form that MONAI's layer factory takes."""
    return norm, {"num_groups": math.gcd(8, channels)} if norm == "group" else {"affine": True}


def convolution(inputs: int, outputs: int, norm: Norm, *, stride: int = 1, kernel: int = 3) -> nn.Module:
    return Convolution(2, inputs, outputs, stride, kernel, act=RELU, norm=norm_layer(norm, outputs), bias=False)


def double_convolution(inputs: int, outputs: int, norm: Norm, *, stride: int = 1) -> nn.Module:
    return nn.Sequential(convolution(inputs, outputs, norm, stride=stride), convolution(outputs, outputs, norm))


def residual_unit(inputs: int, outputs: int, norm: Norm, *, stride: int = 1) -> nn.Module:
    """The block of Res-UNet (Zhang et al., 2018), in MONAI's form."""
    return ResidualUnit(2, inputs, outputs, stride, act=RELU, norm=norm_layer(norm, outputs), bias=False)


def enlarged(feature: Tensor, like: Tensor, mode: str = "nearest") -> Tensor:
    """To the size of `like`, so that no image size is special."""
    if feature.shape[-2:] == like.shape[-2:]:
        return feature
    return functional.interpolate(feature, size=like.shape[-2:], mode=mode)
