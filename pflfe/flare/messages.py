"""Tensors as plain values, and the checks that each side makes on what the other sent."""

import math
from typing import Any

import torch

from pflfe.site.aggregation import Tensors

Message = dict[str, Any]


class BadMessage(Exception):
    """Its words quote nothing that was received."""


def pack(tensors: Tensors) -> Message:
    return {
        name: {"shape": list(tensor.shape), "bytes": tensor.cpu().contiguous().numpy().tobytes()}
        for name, tensor in tensors.items()
    }


def unpack(packed: object, expected: Tensors, *, whole: bool) -> Tensors:
    """With `whole`, every expected name must be there."""
    if not isinstance(packed, dict) or packed.keys() - expected.keys() or (whole and len(packed) < len(expected)):
        raise BadMessage("other tensors than the algorithm declares")
    tensors = {}
    for name, like in expected.items():
        if name not in packed:
            continue
        given = packed[name] if isinstance(packed[name], dict) else {}
        content = given.get("bytes")
        fits = isinstance(content, bytes | bytearray | memoryview) and len(content) == like.nbytes
        if not fits or given.get("shape") != list(like.shape):
            raise BadMessage(f"{name} in another shape")
        tensors[name] = torch.frombuffer(bytearray(given["bytes"]), dtype=like.dtype).reshape(like.shape)
        if not tensors[name].isfinite().all():
            raise BadMessage(f"{name} with values that are not finite")
    return tensors


def number(message: Message, key: str, least: float = -math.inf, most: float = math.inf) -> float:
    value: Any = message.get(key)
    if type(value) not in (int, float) or not (math.isfinite(value) and least <= value <= most):
        raise BadMessage(f"no usable '{key}'")
    return value
