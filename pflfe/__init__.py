"""Personalised federated segmentation on MONAI bundles."""

__version__ = "0.2.0"
