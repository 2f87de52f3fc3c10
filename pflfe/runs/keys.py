"""The keys of a training config: which there are, how they reach the federation, and which may change in a run."""

import json
import pydoc
from typing import Any

from data_prep.errors import InputError, last_line
from pflfe.algorithms import ALGORITHMS, FINE_TUNED, find_algorithm
from pflfe.config import Config, keys_of
from pflfe.old_configs import upgraded
from pflfe.site.settings import Settings

PATHS = ("dataset_dir", "output_dir")
OF_ALGORITHMS = ("aggregator", "projector", "enhancement_loss")
OF_INFERENCE = ("mirror", "inferer", "postprocessing", "measurements", "checks")
COMPONENTS = ("preprocessing", "closer_look", "augmentation", "loss", "optimizer", "schedule", "handlers")
# Left unread in the config when a user's own network or transforms replace ours.
SIZES = ("architecture", "encoder", "widths", "first_stride", "norm", "image_size", "spatial_dims", "flat_levels")
# These say where and how a run is carried out, so they may change when it resumes.
FREE_TO_CHANGE = (
    *PATHS,
    "min_sites",
    *("bundle_root", "device", "engine", "side_by_side", "cpu_bfloat16", "overwrite", "handlers", "initialize", "run"),
)
OFF_UNLESS_SAID = {"projector_weight": 0, "correction_memory": 0, "paste_boxes": False}
_FINETUNE_EPOCHS = 10


def argument_names(algorithm: str) -> set[str]:
    """What the federation takes under the name of a top-level key."""
    plain = keys_of(Settings, find_algorithm(algorithm), *ALGORITHMS.values())
    return {*plain, *PATHS, *OF_ALGORITHMS, *OF_INFERENCE, *COMPONENTS}


def check_training(config: Config) -> Settings:
    """Check names and types, and hand `federation` each key that was given and that it does not list, such as `mu`."""
    content = config.content = upgraded(config.content)
    algorithm = str(content.get("algorithm", Settings.algorithm))
    arguments = argument_names(algorithm)
    config.check({*arguments, *SIZES, "network_def", "federation"})
    if algorithm.endswith(FINE_TUNED):
        content.setdefault("finetune_epochs", _FINETUNE_EPOCHS)
    settings = config.section(Settings)
    for kind in (*ALGORITHMS.values(), find_algorithm(algorithm)):
        config.section(kind)  # a wrong value is a slip, whichever algorithm reads it
    if not isinstance(federation := content["federation"], dict) or "_target_" not in federation:
        raise InputError("'federation' needs a _target_, such as pflfe.workflow.FederatedTraining.")
    if getattr(pydoc.locate(str(federation["_target_"])), "takes_config_keys", False):
        unlisted = {key: f"@{key}" for key in content if key in arguments and key not in federation}
        content["federation"] = federation | unlisted
    return settings


def recorded_keys(content: dict[str, Any]) -> dict[str, Any]:
    """All that decides a run's results, as JSON gives it back."""
    off = {key for key in ("secure_aggregation", *OFF_UNLESS_SAID) if not content.get(key)}  # said or not
    kept = {key: value for key, value in upgraded(content).items() if key not in {*FREE_TO_CHANGE, *off}}
    kept["federation"] = {
        name: value for name, value in kept["federation"].items() if value != f"@{name}" and name not in FREE_TO_CHANGE
    }
    try:
        return json.loads(json.dumps(kept))
    except TypeError as error:
        raise InputError(
            f"A run stores its config, which must hold plain values ({last_line(error)}). Name objects by _target_."
        ) from error


def training_keys(content: dict[str, Any]) -> dict[str, Any]:
    """Of the recorded keys, those that decide the weights."""
    config = Config(recorded_keys(content))
    listed = config.content["federation"]
    config.content["of inference"] = [listed.pop(name, None) for name in OF_INFERENCE]
    late = config.extract([*OF_INFERENCE, "of inference"]).keys()
    return config.extract((config.content.keys() - late) | keys_of(Settings))
