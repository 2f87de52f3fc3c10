"""Encoders. Each returns its features from finest to deepest, and lists their widths as `channels`."""

from monai.networks.nets import resnet18
from torch import Tensor, nn

from pflfe.networks.blocks import Layers, Norm, norm_layer


class PlainEncoder(nn.Module):
    """One block per width, each halving the size; the first does so only with a `first_stride` of 2."""

    def __init__(self, inputs: int, widths: list[int], first_stride: int, layers: Layers) -> None:
        super().__init__()
        self.channels = list(widths)
        self.levels = nn.ModuleList(
            layers.block(before, after, level, stride=2 if level else first_stride)
            for level, (before, after) in enumerate(zip([inputs, *widths], widths, strict=False))
        )

    def forward(self, image: Tensor) -> list[Tensor]:
        features = []
        for level in self.levels:
            image = level(image)
            features.append(image)
        return features


class ResNet18Encoder(nn.Module):
    """MONAI's ResNet-18 in the form that ImageNet weights fit. It takes values from 0 to 1."""

    def __init__(self, inputs: int, norm: Norm) -> None:
        super().__init__()
        self.channels = [64, 64, 128, 256, 512]
        self.resnet = resnet18(
            spatial_dims=2,
            n_input_channels=inputs,
            conv1_t_stride=2,
            shortcut_type="B",
            bias_downsample=False,
            feed_forward=False,
            norm=norm_layer(norm, 64),
        )

    def forward(self, image: Tensor) -> list[Tensor]:
        net = self.resnet
        # ImageNet's mean and standard deviation, averaged over the three colours.
        features = [net.act(net.bn1(net.conv1((image - 0.449) / 0.226)))]
        feature = net.maxpool(features[0])
        for layer in (net.layer1, net.layer2, net.layer3, net.layer4):
            feature = layer(feature)
            features.append(feature)
        return features
