"""These are the transforms that a bundle's config can name.

Our transforms are MONAI dictionary transforms, so they mix freely with MONAI's own. Give `keys: [image, label]` to each
of MONAI's that moves pixels, so that an image and its mask move together.
"""

from transforms.appearance import RandomBiasField, RandomBlur, RandomGamma, RandomIntensity, RandomNoise
from transforms.body import CropToBody, ScaleChannels
from transforms.colour import RandomColourJitter, RandomGrey
from transforms.decoys import RandomBalloon, RandomBladder
from transforms.grid import CentreCrop, PadToSquare, Rescale, Resize, SpaceSlices, ToSlices
from transforms.intensity import DivideShading, Standardise
from transforms.pasting import RandomPaste
from transforms.regions import KeepLargest, Threshold
from transforms.spatial import RandomAffine, RandomFlip, RandomReflection, RandomTilt
from transforms.suppression import RandomSuppression

__all__ = [
    "CentreCrop",
    "CropToBody",
    "DivideShading",
    "KeepLargest",
    "PadToSquare",
    "RandomAffine",
    "RandomBalloon",
    "RandomBiasField",
    "RandomBladder",
    "RandomBlur",
    "RandomColourJitter",
    "RandomFlip",
    "RandomGamma",
    "RandomGrey",
    "RandomIntensity",
    "RandomNoise",
    "RandomPaste",
    "RandomReflection",
    "RandomSuppression",
    "RandomTilt",
    "Rescale",
    "Resize",
    "ScaleChannels",
    "SpaceSlices",
    "Standardise",
    "Threshold",
    "ToSlices",
]
