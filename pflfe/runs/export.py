"""Write a site's model as a complete MONAI bundle."""

import json
import re
import shutil
from itertools import islice
from pathlib import Path
from typing import Any

import yaml
from torch import nn

from data_prep.storage import atomic, write_json, write_text
from pflfe import __version__
from pflfe.algorithms import Algorithm
from pflfe.catalog import read_config
from pflfe.clinic.site_bundle import (
    CARD,
    CONFIG,
    REFERENCE,
    RESEARCH_USE,
    TRAINED,
    WEIGHTS,
    class_notes,
    config_file,
    filled,
)
from pflfe.clinic.trust import describe_training_data, inner_indices
from pflfe.config import Config
from pflfe.federation.checkpoints import save_weights
from pflfe.networks.composite import Composite
from pflfe.runs.keys import OF_INFERENCE
from pflfe.runs.metadata import site_metadata
from pflfe.site.site import Site

_REFERENCE_IMAGES, _REFERENCE_PATCHES, _REFERENCE_SCANS = 256, 64, 16
# Each id of the inference config that must be as in training, and the federation's argument that it was.
_OF_THE_MODEL = {"network_def": "network"} | {
    key: key for key in ("task", "preprocessing", "closer_look", "neighbours", *OF_INFERENCE)
}
# MONAI Label and monai.bundle.load read only JSON. This one points at inference.yaml, and repeats nothing of it.
_FOR_OTHER_TOOLS = {
    **dict.fromkeys(("bundle_root", "input", "output_dir")),
    "dataset_dir": "@input",
    "device": "auto",
    **{key: {"_target_": TRAINED, "key": key} for key in ("network_def", "dataset", "evaluator")},
    "preprocessing": [{"_target_": "pflfe.clinic.monai_label.LoadScan", "evaluator": "@evaluator"}],
    "inferer": {"_target_": "pflfe.clinic.monai_label.WholeScanInferer", "evaluator": "@evaluator"},
    "run": {"_target_": "pflfe.bundle.segment"},
}
_README = """# {task} model of one site

Trained with {algorithm}; {score}.
It needs the pflfe package.

    pflfe segment SCAN --model THIS_FOLDER --output_dir OUT
    python -m monai.bundle run --config_file THIS_FOLDER/configs/inference.yaml --input SCAN --output_dir OUT
    python -m monai.bundle run --config_file THIS_FOLDER/configs/evaluate.yaml --dataset_dir DATA --output_dir OUT

{notice}
"""


def export_bundle(
    folder: Path, config: Config, algorithm: Algorithm, site: Site, network: nn.Module, scores: dict[str, Any]
) -> None:
    """The inference config is cut from the training config, so the two cannot drift apart."""
    template = Config.load([config_file(config.root, "inference.yaml")])
    template.content |= {key: {"_target_": TRAINED, "key": key} for key in _OF_THE_MODEL}
    inference = filled(template, _as_trained(config)).content
    if isinstance(network, Composite):
        target = f"pflfe.networks.{type(network).__name__}"
        inference["network_def"] = {"_target_": target, "network": inference["network_def"], **network.arguments}
    # The site's name stays out of the configs, where MONAI would read a leading $, @ or % as code.
    card = {
        "site": site.name,
        "task": site.settings.task.name,
        "algorithm": site.settings.algorithm,
        "fold": site.settings.fold,
        "test_dice": scores["dice"],
        "test_cases": len(scores["cases"]),
        "pflfe_version": __version__,
    }
    if site.unlearned:
        card["missing_classes"] = site.unlearned
    names = [name for name in site.settings.task.class_names if name not in site.unlearned]
    if scores["cases"] and (unchecked := [name for name in names if name not in scores["classes"]]):
        card["unchecked_classes"] = unchecked
    score = "never scored, as the site had no test case with a mask"
    if scores["cases"]:
        score = "mean Dice {test_dice:.3f} on the site's own {test_cases} test case(s)".format(**card)
    score = ". ".join([score, *(sentence.removesuffix(".") for sentence in class_notes(card))])
    with atomic(folder) as scratch:
        save_weights(scratch / WEIGHTS, network.state_dict())
        write_json(scratch / CARD, card)
        write_json(scratch / REFERENCE, _reference(site, network))
        write_text(scratch / CONFIG, yaml.safe_dump(inference, sort_keys=False))
        write_json(scratch / "configs/metadata.json", site_metadata(config.root, algorithm, site))
        write_text(scratch / "configs/inference.json", json.dumps(_FOR_OTHER_TOOLS, indent=1) + "\n")
        evaluation = read_config(config_file(config.root, "evaluate.yaml"))
        write_text(scratch / "configs/evaluate.yaml", yaml.safe_dump(evaluation, sort_keys=False))
        write_text(scratch / "docs/README.md", _README.format(**card, score=score, notice=RESEARCH_USE))
        for name in ("LICENSE", "configs/logging.conf"):
            if (config.root / name).is_file():
                shutil.copyfile(config.root / name, scratch / name)


def _as_trained(config: Config) -> Config:
    """Each id as the federation was given it, also where that was not the top-level key of its name."""
    content = dict(config.content)
    for key, argument in _OF_THE_MODEL.items():
        if content["federation"].get(argument, f"@{key}") != f"@{key}":
            content = json.loads(re.sub(rf"@{key}\b", f"@declared_{key}", json.dumps(content, default=str)))
            content |= {f"declared_{key}": content.get(key), key: content["federation"][argument]}
    return Config(content, config.root)


def _reference(site: Site, network: nn.Module) -> dict[str, Any]:
    everything = map(site.augment, site.batches("reference", labelled=False))
    count = _REFERENCE_PATCHES if site.settings.patch_size else _REFERENCE_IMAGES
    batches = (batch["image"] for batch in islice(everything, -(-count // site.settings.batch_size)))
    slices, task = site.training, site.settings.task
    whole = slices.scans[:_REFERENCE_SCANS] if task.kind == "volume" else []
    scans = (slices.take(scan[inner_indices(len(scan))], site.device)["image"] for scan in whole)
    return describe_training_data(network, task, batches, scans) | {
        "neighbours": site.settings.neighbours,
        "patch_size": site.settings.patch_size,
        "coarsest_pixel_mm": slices.coarsest_pixel_mm,
        "widest_slice_mm": slices.widest_slice_mm,
    }
