"""One site: its settings, its batches, its validation, and what it sends."""

from pflfe.site.aggregation import Reply, WeightedMean

__all__ = ["Reply", "WeightedMean"]
