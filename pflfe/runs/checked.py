"""A training config's keys with those of its algorithm: their checks, and what a run records of them."""

import json
from dataclasses import fields
from typing import Any

from data_prep.errors import InputError, last_line
from data_prep.schema import convert
from pflfe.algorithms import ALGORITHMS, FINE_TUNED, find_algorithm
from pflfe.config.content import PRESET, UNRECORDED, Config
from pflfe.config.keys import INFERENCE, KEYS, PLACEMENT, TYPES, Choices, Settings, keys_of, keys_with

_FINETUNE_EPOCHS = 10


def algorithm_of(content: dict[str, Any]) -> type:
    return find_algorithm(str(content.get("algorithm", Settings.algorithm)))


def known_keys(content: dict[str, Any]) -> set[str]:
    return {*KEYS, *keys_of(algorithm_of(content), *ALGORITHMS.values())}


def check_training(config: Config) -> Settings:
    """Check names and types."""
    content = config.content
    config.check({*known_keys(content), "federation"})
    if str(content.get("algorithm")).endswith(FINE_TUNED):
        content["finetune_epochs"] = content.get("finetune_epochs") or _FINETUNE_EPOCHS
    for key in keys_of(Choices) & content.keys() & config.given.keys():
        content[key] = convert(config.get(key), TYPES[key], key)
    settings = config.section(Settings)
    for kind in (*ALGORITHMS.values(), algorithm_of(content)):
        config.section(kind)  # a wrong value is a slip, whichever algorithm reads it
    if not isinstance(federation := content.get("federation"), dict) or "_target_" not in federation:
        raise InputError(f"{config.root}: the config needs a 'federation'. Let it extend volume/configs/train.yaml.")
    return settings


def recorded_keys(content: dict[str, Any]) -> dict[str, Any]:
    """All that decides a run's results, with the defaults written out, as JSON gives it back."""
    declared = (
        each
        for kind in (Settings, algorithm_of(content))
        for each in fields(kind)
        if not each.metadata.get("component")
    )
    defaults = {each.name: each.default for each in declared if isinstance(each.default, int | float | str | None)}
    left_out = {*keys_with(PLACEMENT), *UNRECORDED, PRESET}
    kept: dict[str, Any] = {key: value for key, value in (defaults | content).items() if key not in left_out}
    listed = kept.get("federation", {}).items()
    kept["federation"] = {name: value for name, value in listed if value != f"@{name}" and name not in left_out}
    try:
        return json.loads(json.dumps(kept))
    except TypeError as error:
        raise InputError(
            f"A run stores its config, which must hold plain values ({last_line(error)}). Name objects by _target_."
        ) from error


def training_keys(content: dict[str, Any]) -> dict[str, Any]:
    """Of the recorded keys, those that decide the weights."""
    config, of_inference = Config(recorded_keys(content)), keys_with(INFERENCE)
    config.content["of inference"] = [config.content["federation"].pop(name, None) for name in of_inference]
    late = config.extract([*of_inference, "of inference"]).keys()
    return config.extract((config.content.keys() - late) | keys_of(Settings))
