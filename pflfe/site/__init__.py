"""One site: its settings, its batches, its validation, and what it sends."""
