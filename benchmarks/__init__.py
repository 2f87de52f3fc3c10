"""Speed and memory, measured beside stock MONAI. `make benchmark` runs `python -m benchmarks`."""

from pathlib import Path

ONE_LOOK = str(Path(__file__).with_name("one_look"))  # a bundle: the prostate with one 2D look
