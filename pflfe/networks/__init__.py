"""Networks with an explicit `encoder` and `decoder`, their loss, and the inferer that runs them over slices."""

from pflfe.networks.inferer import SliceInferer
from pflfe.networks.loss import DiceCrossEntropy
from pflfe.networks.segmentation import SegmentationNetwork, build_network

__all__ = ["DiceCrossEntropy", "SegmentationNetwork", "SliceInferer", "build_network"]
