"""Metrics, scores and plots."""
