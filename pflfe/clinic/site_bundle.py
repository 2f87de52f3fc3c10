"""The files of a site's bundle, and opening it."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from data_prep.errors import InputError, reading
from data_prep.storage import read_json
from pflfe.config import Config

INFERENCE_KEYS = (
    "task",
    "network_def",
    "preprocessing",
    "closer_look",
    "inferer",
    "postprocessing",
    "measurements",
    "checks",
)
RESEARCH_USE = "For research use only. Not a medical device, and no diagnosis."
CONFIG, WEIGHTS, CARD = "configs/inference.yaml", "models/model.pt", "models/model.json"
REFERENCE = "models/reference.json"


def load_config(folder: Path, overrides: Mapping[str, Any] | None = None) -> Config:
    if not (folder / CONFIG).is_file():
        sites = sorted(path.parents[1] for pattern in ("*", "sites/*") for path in folder.glob(f"{pattern}/{CONFIG}"))
        raise InputError(f"{folder}: is no site's bundle. Give one such as {sites[0] if sites else 'RUN/sites/SITE'}.")
    return Config.load([folder / CONFIG], overrides)


def load_model(config: Config, device: torch.device) -> tuple[nn.Module, dict[str, Any]]:
    """The trained network, and the card that says whose it is."""
    card = read_json(config.root / CARD)
    network = config.get("network_def")
    with reading(config.root / WEIGHTS, "this bundle's weights", "Copy the whole bundle again."):
        network.load_state_dict(torch.load(config.root / WEIGHTS, "cpu", weights_only=True))
    del card["format_version"]
    card["weights"] = hashlib.sha256((config.root / WEIGHTS).read_bytes()).hexdigest()[:12]
    return network.to(device, memory_format=torch.channels_last).eval(), card
