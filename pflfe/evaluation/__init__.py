"""Metrics and scores. They know nothing of training."""
