"""Personalised federated segmentation on MONAI bundles."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from data_prep.errors import InputError
    from pflfe.api import Model, Segmentation, evaluate, load, plan, train

__version__ = "0.5.0"
__all__ = ["InputError", "Model", "Segmentation", "evaluate", "load", "plan", "train"]


def __getattr__(name: str) -> Any:
    """MONAI takes seconds to import, which `pflfe --help` and `pflfe prep` must not pay."""
    if name not in __all__:
        raise AttributeError(f"module 'pflfe' has no attribute '{name}'")
    return getattr(importlib.import_module("data_prep.errors" if name == "InputError" else "pflfe.api"), name)
