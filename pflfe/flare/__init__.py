"""A federation across machines, on NVIDIA FLARE. The protocol's two halves know nothing of it."""
