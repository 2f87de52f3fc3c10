"""Dice against core-minutes, beside nnU-Net. `make nnunet` runs `python -m benchmarks.peer`."""
