"""RUN/shared: the config and the shared encoder, with which a hospital can join later. It holds nothing of a site."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import yaml
from torch import nn

from data_prep.errors import InputError, reading
from data_prep.storage import atomic, write_text
from pflfe.algorithms import Algorithm
from pflfe.config import Config, keys_of
from pflfe.federation.checkpoints import save_weights
from pflfe.site.settings import FREE_TO_CHANGE, PATHS
from pflfe.site.site import Site

_CONFIG, _WEIGHTS = "configs/adapt.yaml", "models/encoder.pt"
_OF_THE_FEDERATION = (*FREE_TO_CHANGE, "sites", "fold", "labelled_patients", "pretrained", "finetune_epochs")


def export_shared(folder: Path, config: Config, algorithm: Algorithm, site: Site) -> None:
    """Writes nothing where the sites do not share a whole encoder."""
    encoder = site.names("model.encoder")
    if not encoder or not encoder <= algorithm.shared(site):
        return
    left_out = {*_OF_THE_FEDERATION, *keys_of(type(algorithm))} - {"cpu_bfloat16"}  # which suits the network
    adapt = {
        **dict.fromkeys(("bundle_root", *PATHS)),
        **{key: value for key, value in config.content.items() if key not in left_out},
        "algorithm": "adapt",
        "encoder_weights": _WEIGHTS,
        "run": {"_target_": "pflfe.bundle.train"},
    }
    with atomic(folder) as scratch:
        save_weights(scratch / _WEIGHTS, site.model.encoder)
        write_text(scratch / _CONFIG, yaml.safe_dump(adapt, sort_keys=False))
        for name in ("LICENSE", "configs/metadata.json", "configs/logging.conf"):
            if (config.root / name).is_file():
                shutil.copyfile(config.root / name, scratch / name)


def load_adapt_config(folder: Path, overrides: Mapping[str, Any] | None = None) -> Config:
    """`folder` is a run, or its `shared` folder alone."""
    for path in (folder / "shared" / _CONFIG, folder / _CONFIG):
        if path.is_file():
            return Config.load([path], overrides)
    if (folder / "metrics.json").is_file():
        raise InputError(f"{folder}: its algorithm shares no whole encoder. Adapt from a run of pflfe or fedavg.")
    raise InputError(f"{folder}: is no finished run. Give one, or its 'shared' folder.")


def load_encoder(encoder: nn.Module, path: Path) -> None:
    with reading(path, "weights for this encoder", "Keep the run's network keys, or copy its 'shared' folder again."):
        encoder.load_state_dict(torch.load(path, "cpu", weights_only=True))
