"""Write a site's model as a complete MONAI bundle."""

import shutil
from itertools import islice
from pathlib import Path
from typing import Any

import monai
import numpy as np
import torch
import yaml
from torch import nn

from data_prep.storage import atomic, read_json, write_json, write_text
from data_prep.task import BACKGROUND
from pflfe import __version__
from pflfe.clinic.site_bundle import CARD, CONFIG, INFERENCE_KEYS, REFERENCE, RESEARCH_USE, WEIGHTS
from pflfe.clinic.trust import describe_training_data
from pflfe.config import Config
from pflfe.federation.checkpoints import save_weights
from pflfe.networks.composite import Composite
from pflfe.site.site import Site

_REFERENCE_IMAGES = 256
_SCHEMA = "https://github.com/Project-MONAI/MONAI-extra-test-data/releases/download/0.8.1/meta_schema_20240725.json"
_README = """# {task} model of one site

Trained with {algorithm}; {score}.
It needs the pflfe package.

    pflfe segment SCAN --model THIS_FOLDER --output_dir OUT
    python -m monai.bundle run --config_file THIS_FOLDER/configs/inference.yaml --input SCAN --output_dir OUT

{notice}
"""


def export_bundle(folder: Path, config: Config, site: Site, network: nn.Module, scores: dict[str, Any]) -> None:
    """The inference config is cut from the training config, so the two cannot drift apart."""
    inference = {
        **dict.fromkeys(("bundle_root", "input", "output_dir")),
        "device": "auto",
        **config.extract(["imports", *INFERENCE_KEYS]),
        "run": {"_target_": "pflfe.bundle.segment"},
    }
    if isinstance(network, Composite):
        target = f"pflfe.networks.{type(network).__name__}"
        inference["network_def"] = {"_target_": target, "network": inference["network_def"], **network.arguments}
    # The site's name stays out of the configs, where MONAI would read a leading $, @ or % as code.
    card = {
        "site": site.name,
        "task": site.settings.task.name,
        "algorithm": site.settings.algorithm,
        "test_dice": scores["dice"],
        "test_cases": len(scores["cases"]),
        "pflfe_version": __version__,
    }
    score = "never scored, as the site had no test case with a mask"
    if scores["cases"]:
        score = "mean Dice {test_dice:.3f} on the site's own {test_cases} test case(s)".format(**card)
    with atomic(folder) as scratch:
        save_weights(scratch / WEIGHTS, network)
        write_json(scratch / CARD, card)
        write_json(scratch / REFERENCE, _reference(site, network))
        write_text(scratch / CONFIG, yaml.safe_dump(inference, sort_keys=False))
        write_json(scratch / "configs/metadata.json", _metadata(config, site))
        write_text(scratch / "docs/README.md", _README.format(**card, score=score, notice=RESEARCH_USE))
        for name in ("LICENSE", "configs/logging.conf"):
            if (config.root / name).is_file():
                shutil.copyfile(config.root / name, scratch / name)


def _reference(site: Site, network: nn.Module) -> dict[str, Any]:
    everything = map(site.augment, site.batches("reference", labelled=False))
    batches = (batch["image"] for batch in islice(everything, -(-_REFERENCE_IMAGES // site.settings.batch_size)))
    return describe_training_data(network, batches, site.settings.neighbours, site.training.coarsest_pixel_mm)


def _metadata(config: Config, site: Site) -> dict[str, Any]:
    source = config.root / "configs/metadata.json"
    metadata = read_json(source) if source.is_file() else {}
    task = site.settings.task

    def tensor(form: str, channels: list[str]) -> dict[str, Any]:
        return {
            "type": "image",
            "format": form,
            "num_channels": len(channels),
            "spatial_shape": list(site.example().shape[2:]),
            "dtype": "float32",
            "value_range": [],
            "is_patch_data": False,
            "channel_def": dict(enumerate(channels)),
        }

    offsets = range(-site.settings.neighbours, site.settings.neighbours + 1)
    inputs = ["red", "green", "blue"] if task.kind == "picture" else [f"slice {offset:+d}" for offset in offsets]
    return {
        **metadata,
        "schema": _SCHEMA,
        "monai_version": monai.__version__,
        "pytorch_version": str(torch.__version__),
        "numpy_version": np.__version__,
        "required_packages_version": {"pflfe": __version__},
        "intended_use": RESEARCH_USE,
        "label_classes": ", ".join(f"{label}: {name}" for label, name in enumerate([BACKGROUND, *task.class_names])),
        "network_data_format": {
            "inputs": {"image": tensor("magnitude", inputs)},
            "outputs": {"pred": tensor("segmentation", task.class_names)},
        },
    }
