"""Where the arithmetic runs."""

import re

import torch

from data_prep.errors import InputError, unknown_name


def find_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"cpu|cuda(:\d+)?", name):
        raise unknown_name("device", name, ("auto", "cpu", "cuda"))
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"There is no device '{name}': PyTorch sees {torch.cuda.device_count()} GPU(s). Use --device cpu."
        )
    return device
