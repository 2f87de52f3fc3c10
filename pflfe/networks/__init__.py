"""Networks with an explicit `encoder` and `decoder`, their loss and optimiser, and an inferer for slices."""

from pflfe.networks.calibrated import Calibrated
from pflfe.networks.composite import Mixture, Routed
from pflfe.networks.inferer import SliceInferer
from pflfe.networks.loss import DiceCrossEntropy
from pflfe.networks.muon import Muon
from pflfe.networks.segmentation import SegmentationNetwork, build_network

__all__ = [
    "Calibrated",
    "DiceCrossEntropy",
    "Mixture",
    "Muon",
    "Routed",
    "SegmentationNetwork",
    "SliceInferer",
    "build_network",
]
