"""Personalised federated segmentation on MONAI bundles."""

__version__ = "0.1.0"
