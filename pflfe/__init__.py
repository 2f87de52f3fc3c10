"""Personalised federated segmentation on MONAI bundles."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from data_prep.errors import InputError
    from pflfe.api import Model, Segmentation, compare, evaluate, load, plan, publish, score, train
    from pflfe.preparation import prep

__version__ = "0.6.0"
__all__ = [
    "InputError",
    "Model",
    "Segmentation",
    "compare",
    "evaluate",
    "load",
    "plan",
    "prep",
    "publish",
    "score",
    "train",
]


def __getattr__(name: str) -> Any:
    """MONAI takes seconds to import, which `pflfe --help` and `pflfe prep` must not pay."""
    if name not in __all__:
        raise AttributeError(f"module 'pflfe' has no attribute '{name}'")
    homes = {"InputError": "data_prep.errors", "prep": "pflfe.preparation"}
    return getattr(importlib.import_module(homes.get(name, "pflfe.api")), name)
