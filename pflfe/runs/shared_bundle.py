"""RUN/shared: the config and the shared encoder, with which a hospital can join later. It holds nothing of a site."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import yaml

from data_prep.errors import InputError, reading
from data_prep.storage import atomic, write_text
from pflfe.algorithms import Algorithm
from pflfe.config import Config, keys_of
from pflfe.federation.checkpoints import save_weights
from pflfe.runs.keys import FREE_TO_CHANGE, OF_ALGORITHMS, PATHS
from pflfe.site.site import Site

_CONFIG, _WEIGHTS = "configs/adapt.yaml", "models/encoder.pt"
_OF_THE_FEDERATION = (
    *FREE_TO_CHANGE,
    *OF_ALGORITHMS,
    "sites",
    "fold",
    "labelled_patients",
    "pretrained",
    "finetune_epochs",
)


def export_shared(folder: Path, config: Config, algorithm: Algorithm, site: Site) -> None:
    """Writes nothing where the sites do not share a whole encoder."""
    encoder = site.encoder_names() if site.recipe.split else set()
    if not encoder or not encoder <= algorithm.shared(site):
        return
    left_out = {*_OF_THE_FEDERATION, *keys_of(type(algorithm))} - {
        "cpu_bfloat16",
        *PATHS,
    }  # the first suits the network
    own = {"algorithm": "adapt", "encoder_weights": _WEIGHTS}
    federation = {name: value for name, value in config.content["federation"].items() if name not in left_out}
    federation |= {"_target_": "pflfe.workflow.FederatedTraining"} | {key: f"@{key}" for key in (*PATHS, *own)}
    adapt = {
        **Config(config.content | own | {"federation": federation}).extract(["imports", "federation"]),
        **dict.fromkeys(("bundle_root", *PATHS)),
        "initialize": {"_target_": "pflfe.bundle.check"},
        "run": {"_target_": "pflfe.bundle.run", "workflow": "@federation"},
    }
    with atomic(folder) as scratch:
        save_weights(scratch / _WEIGHTS, site.split.encoder_state(site.model))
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


def load_encoder(state: Mapping[str, torch.Tensor], path: Path) -> None:
    """Into the encoder's own tensors."""
    with reading(path, "weights for this encoder", "Keep the run's network keys, or copy its 'shared' folder again."):
        saved = torch.load(path, "cpu", weights_only=True)
        if saved.keys() != state.keys() or any(saved[name].shape != state[name].shape for name in state):
            raise ValueError("it holds other tensors")
        for name, tensor in state.items():
            tensor.copy_(saved[name])
