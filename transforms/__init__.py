"""MONAI transforms for the bundles.

Preprocessing works on one scan: a dict whose `image` and optional `label` are (channels, slices, rows, columns).
Augmentation works on a whole batch of plain tensors, (batch, channels, rows, columns), on their own device.
"""

from transforms.appearance import RandomBiasField, RandomBlur, RandomGamma, RandomIntensity, RandomNoise
from transforms.closer_look import CloserLook
from transforms.colour import RandomColourJitter, RandomGrey
from transforms.grid import CentreCrop, PadToSquare, Resize, ToSlices
from transforms.intensity import Standardise
from transforms.regions import KeepLargest, Threshold
from transforms.spatial import RandomAffine, RandomFlip

__all__ = [
    "CentreCrop",
    "CloserLook",
    "KeepLargest",
    "PadToSquare",
    "RandomAffine",
    "RandomBiasField",
    "RandomBlur",
    "RandomColourJitter",
    "RandomFlip",
    "RandomGamma",
    "RandomGrey",
    "RandomIntensity",
    "RandomNoise",
    "Resize",
    "Standardise",
    "Threshold",
    "ToSlices",
]
