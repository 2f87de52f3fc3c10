"""Speed and memory, measured beside stock MONAI. `make benchmark` runs `python -m benchmarks`."""
