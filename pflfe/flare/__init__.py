"""A federation across machines, on NVIDIA FLARE. Only adapter.py and kits.py, and the admin session, touch it."""
