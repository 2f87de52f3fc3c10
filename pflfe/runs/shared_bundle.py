"""RUN/shared: the shared weights, and the configs with which a hospital can join later. It holds nothing of a site."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from data_prep.errors import InputError
from data_prep.storage import atomic, write_text
from pflfe.algorithms import Algorithm
from pflfe.clinic.site_bundle import ENCODER
from pflfe.clinic.strangers import opened, trusts, vet
from pflfe.config.content import Config
from pflfe.config.keys import KEYS, THIS_RUN, keys_of, keys_with
from pflfe.config.load import load_files
from pflfe.federation.checkpoints import save_weights
from pflfe.runs.bundle_files import copy_files
from pflfe.runs.checked import recorded_keys
from pflfe.runs.export import write_common_model
from pflfe.site.site import Site

_FROZEN_ENCODER, WHOLE_MODEL = "configs/adapt.yaml", "configs/fine_tune.yaml"
FROM_THE_WHOLE_MODEL = ("fine_tune", "unadapted")


def export_shared(folder: Path, config: Config, algorithm: Algorithm, site: Site) -> None:
    """Writes nothing where the sites share neither a whole model nor a whole encoder."""
    encoder, settings = site.encoder_names() if site.recipe.split else set(), site.settings
    has_encoder = bool(encoder) and encoder <= algorithm.shared(site)
    if not (has_encoder or algorithm.has_common_model(site)):
        return
    with atomic(folder) as scratch:
        if has_encoder:
            save_weights(scratch / ENCODER, site.split.encoder_state(site.model))
            _write_config(scratch / _FROZEN_ENCODER, config, algorithm, algorithm="adapt", encoder_weights=ENCODER)
            copy_files(config.root, scratch, "LICENSE", "configs/metadata.json", "configs/logging.conf")
        if algorithm.has_common_model(site):
            write_common_model(scratch, config, algorithm, site)
            budget = {"rounds": -(-settings.rounds // 4), "learning_rate": settings.fine_tuning_rate}
            _write_config(
                scratch / WHOLE_MODEL, config, algorithm, algorithm="fine_tune", start_from="@bundle_root", **budget
            )


def _write_config(path: Path, config: Config, trained_by: Algorithm, **own: Any) -> None:
    left_out = {*keys_with(THIS_RUN), *keys_of(type(trained_by))}
    federation = {name: value for name, value in config.content["federation"].items() if name not in left_out}
    keys = recorded_keys(config.content) | config.content | own
    keys["federation"] = federation | {"_target_": "pflfe.workflow.FederatedTraining"}
    content = {
        **Config(keys).extract(["imports", "federation", *own, *KEYS.keys() - left_out]),
        **dict.fromkeys(("bundle_root", "dataset_dir", "output_dir")),
        "initialize": {"_target_": "pflfe.bundle.check"},
        "run": {"_target_": "pflfe.bundle.run", "workflow": "@federation"},
    }
    write_text(path, yaml.safe_dump(content, sort_keys=False))


def has_whole_model(folder: Path) -> bool:
    return _find(folder, WHOLE_MODEL) is not None


def load_adapt_config(folder: Path, overrides: Mapping[str, Any]) -> Config:
    """`folder` is a run, or its `shared` folder alone. The `algorithm` among `overrides` chooses the config."""
    whole = overrides.get("algorithm") in FROM_THE_WHOLE_MODEL
    if path := _find(folder, WHOLE_MODEL if whole else _FROZEN_ENCODER):
        vet(load_files([path]), path.parents[1], folder, trusted=trusts(overrides))
        return load_files([path], overrides)
    if has_whole_model(folder):
        raise InputError(f"{folder}: its network has no known encoder. Pass --algorithm fine_tune.")
    if _find(folder, _FROZEN_ENCODER):
        raise InputError(
            f"{folder}: holds an encoder and no common model. Leave out --algorithm, or adapt from a run of "
            "pflfe_plus or fedavg."
        )
    if (folder / "metrics.json").is_file():
        raise InputError(f"{folder}: its algorithm shares no whole encoder. Adapt from a run of pflfe or fedavg.")
    raise InputError(f"{folder}: is no finished run. Give one, or its 'shared' folder.")


def _find(folder: Path, name: str) -> Path | None:
    folder = opened(folder)
    return next((path for path in (folder / "shared" / name, folder / name) if path.is_file()), None)
