"""Tensors as plain values, and the checks that each side makes on what the other sent."""

import math
import re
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


def content(message: Message, key: str, length: int | None = None) -> bytes:
    value = message.get(key)
    if not isinstance(value, bytes | bytearray | memoryview) or length not in (None, len(value)):
        raise BadMessage(f"no usable '{key}'")
    return bytes(value)


def size(value: object) -> int:
    """The bytes of the tensors, keys and certificates in a message."""
    if isinstance(value, dict | list):
        return sum(map(size, value.values() if isinstance(value, dict) else value))
    return len(value) if isinstance(value, bytes | bytearray | memoryview) else 0


def printable(text: object) -> str:
    """Another machine's words must not steer the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", str(text))[:1000]
