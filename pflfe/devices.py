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


def has_bfloat16(device: torch.device) -> bool:
    """In hardware, as in GPUs since Ampere and AMD's processors since Zen 4. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    probe = getattr(torch.cpu, "_is_avx512_bf16_supported", None)  # private, so not in every release
    return device.type == "cpu" and probe is not None and probe()
