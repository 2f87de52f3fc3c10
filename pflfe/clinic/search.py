"""The voxels that a person points to."""

from pflfe.looks.viewer import Points

__all__ = ["Points"]
