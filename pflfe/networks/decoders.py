"""Decoders. Each turns the encoder's features into one fine feature map, which its 1x1 `head` scores."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from pflfe.networks.blocks import Norm, convolution, enlarged


class Decoder(nn.Module):
    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.head = nn.Conv2d(width, classes, 1)
        # Most pixels are background; starting there saves the first steps.
        nn.init.constant_(self.head.get_parameter("bias"), -2.0)

    def fuse(self, features: list[Tensor]) -> Tensor:
        raise NotImplementedError

    def forward(self, features: list[Tensor]) -> Tensor:
        return self.head(self.fuse(features))


class Join(nn.Module):
    """Narrow a deeper feature while it is still small, enlarge it, and convolve it with the skips."""

    def __init__(self, deep: int, skips: int, width: int, norm: Norm, block: Callable[..., nn.Module]) -> None:
        super().__init__()
        self.narrow = convolution(deep, width, norm, kernel=1)
        self.block = block(width + skips, width, norm)

    def forward(self, deep: Tensor, skips: list[Tensor]) -> Tensor:
        return self.block(torch.cat([*skips, enlarged(self.narrow(deep), skips[0])], dim=1))


class UNetDecoder(Decoder):
    """Ronneberger et al., MICCAI 2015."""

    def __init__(
        self, channels: list[int], widths: list[int], classes: int, norm: Norm, block: Callable[..., nn.Module]
    ) -> None:
        super().__init__(widths[0], classes)
        deeper = [*widths[1 : len(channels) - 1], channels[-1]]
        levels = zip(deeper, channels, widths, strict=False)
        self.joins = nn.ModuleList(Join(deep, skip, width, norm, block) for deep, skip, width in levels)

    def fuse(self, features: list[Tensor]) -> Tensor:
        feature = features[-1]
        for join, skip in zip(reversed(self.joins), features[-2::-1], strict=True):
            feature = join(feature, [skip])
        return feature
