"""From the stored configs of format 1 to today's. Release 0.2 wrote an earlier form of it, without workflows."""

from typing import Any

from pflfe.catalog import BASE, read_config
from pflfe.config.old_looks import with_ways_of_looking

TRAINED = "pflfe.bundle.trained"
# Format 1 did not store a key that no file gave. These are the values that it then had.
_UNSTATED: dict[str, Any] = {
    **{"algorithm": "pflfe", "batch_size": 8, "encoder_rate_factor": 1.0, "site_weights": "images", "neighbours": 0},
    **{"foreground_share": 0.67, "finetune_epochs": 0, "fold": 0, "seed": 0, "validate_every": 10},
}
_OF_PFLFE = {"enhance_learning_rate": 1e-4, "tau": 0.99, "projector_width": 512}
_UNSTATED_BY_ALGORITHM: dict[str, dict[str, Any]] = {
    "fedprox": {"mu": 0.01},
    "fedrep": {"head": "decoder"},
    "apfl": {"alpha": 0.5, "learn_alpha": True},
    "ditto": {"ditto_lambda": 0.1},
    "lc_fed": {"contrast_weight": 0.1},
    "fedsm": {"softpull_lambda": 0.7, "selector_threshold": 0.9, "selector_learning_rate": 0.01},
    "pflfe": _OF_PFLFE,
    "fc_pflfe": _OF_PFLFE,
    "pflfe_plus": {"round_momentum": 0.5, "personal_memory": 0.7, "teach_after": 0.6}
    | {"projector_weight": 0.0, "correction_memory": 0.0, "paste_boxes": False},
}
_WITHOUT_A_WORKFLOW: dict[str, Any] = {
    "decay_power": 0.9,
    "schedule": {"_target_": "pflfe.networks.PolynomialDecay", "power": "@decay_power"},
    "federation": {
        "_target_": "pflfe.workflow.FederatedTraining",
        "network": "@network_def",
        "config": {"_target_": "pflfe.bundle.calling_config"},
    },
}


def migrated_record(record: dict[str, Any]) -> dict[str, Any]:
    """A run.json."""
    if isinstance(record.get("config"), dict):
        record = record | {"config": with_ways_of_looking(record["config"])}
    if record.get("format_version") != 1:
        return record
    return record | {"config": _precision(record["config"]) | _training(record["config"])}


def migrated_config(content: dict[str, Any]) -> dict[str, Any]:
    """One of a trained bundle. These bear no version, and today's come back as they are."""
    content = with_ways_of_looking(content)
    if "optimizer" in content:
        return _training(content)
    if "evaluator" in content or "run" not in content:  # the second is cut short
        return content
    today = read_config(BASE / "configs/inference.yaml")
    return {key: None if is_trained(value) else value for key, value in today.items()} | content


def is_trained(value: object) -> bool:
    """True for an id that is taken from the trained model's own config."""
    return isinstance(value, dict) and value.get("_target_") == TRAINED


def _training(content: dict[str, Any]) -> dict[str, Any]:
    algorithm = str(content.get("algorithm", "pflfe")).removesuffix("_ft")
    unstated = _UNSTATED | _UNSTATED_BY_ALGORITHM.get(algorithm, {})
    return unstated | ({} if "federation" in content else _WITHOUT_A_WORKFLOW) | content


def _precision(content: dict[str, Any]) -> dict[str, Any]:
    """A run of format 1 did not record it. The prostate's presets for a laptop had it off, and today's have it on."""
    task = content.get("task")
    prostate = isinstance(task, dict) and task.get("name") in ("prostate", "prostate_zones")
    return {"cpu_bfloat16": False} if prostate and content.get("image_size") != 384 else {}
