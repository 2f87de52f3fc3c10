"""The files of a site's bundle, and its configs."""

import hashlib
import pydoc
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from data_prep.errors import InputError, reading
from data_prep.remarks import Remark
from data_prep.storage import read_json
from pflfe import __version__
from pflfe.catalog import BASE
from pflfe.clinic.strangers import opened, vet, without_trust
from pflfe.config.content import Config
from pflfe.config.load import load_files
from pflfe.config.migrate import is_trained

RESEARCH_USE = "For research use only. Not a medical device, and no diagnosis."
CONFIG, WEIGHTS, CARD = "configs/inference.yaml", "models/model.pt", "models/model.json"
REFERENCE, ENCODER = "models/reference.json", "models/encoder.pt"
COPY_AGAIN = "Copy the whole bundle again."
_LEFT_UNREAD = ("image_size", "input")  # where a user replaces the transforms or the dataset


def config_file(bundle: Path, name: str) -> Path:
    """The bundle's inference.yaml or evaluate.yaml. Where it has none, the one that all tasks have."""
    return next(path for root in (bundle, BASE) if (path := root / "configs" / name).is_file())


def trained_config(bundle: Path) -> Config:
    """What declares the model: in a site's bundle its inference config, and in a task's the training config."""
    if (bundle / "configs/train.yaml").is_file() and not (bundle / WEIGHTS).is_file():
        return load_files([bundle / "configs/train.yaml"])
    _require_site(bundle)
    config = load_files([bundle / CONFIG])
    if not isinstance(config.content.get("run"), dict | list) and not str(config.content.get("run")).startswith("$"):
        raise InputError(f"{bundle / CONFIG}: lacks its last key, 'run', so it is cut short or damaged. {COPY_AGAIN}")
    return config


def filled(config: Config, source: Config) -> Config:
    """`config` with each id that it takes from the trained model written out, and with all that those refer to."""
    content: dict[str, Any] = {}
    taken: dict[str, Any] = {}
    for key, value in config.content.items():
        if is_trained(value):
            taken |= (found := source.extract(["imports", value["key"]]))
            changes = {name: item for name, item in value.items() if name not in ("_target_", "key")}
            content |= {name: None for name in found if name not in content and name != key}  # holds their place
            value = found[value["key"]] | changes if changes else found.get(value["key"])
        content[key] = value
    measures = pydoc.locate(str(Config(content).written("measurements::_target_")))
    for each in getattr(measures, "inputs", ()):  # so only a model that has a use for a number has a key for it
        content = {each.key: None} | content
        content["evaluator"] = content["evaluator"] | {each.key: f"@{each.key}"}
    return Config(content | {key: value for key, value in taken.items() if key not in config.content}, config.root)


def check_inference(config: Config) -> Config:
    """An inference or evaluation config, complete, and checked for names and types."""
    config = _completed(config)
    try:
        config.check({"evaluator", *_LEFT_UNREAD})
    except InputError as error:
        made_by = read_json(config.root / CARD).get("pflfe_version", "0") if (config.root / CARD).is_file() else "0"
        if _release(made_by) > _release(__version__):
            raise InputError(
                f"{config.root}: was made by pflfe {made_by}, and this is {__version__}. Upgrade pflfe."
            ) from error
        raise
    return config


def load_config(bundle: Path, overrides: Mapping[str, Any] | None = None, name: str = "inference.yaml") -> Config:
    """Of a folder or a zip. `trust`, among the `overrides`, lets it name any code."""
    folder, (keys, trusted) = opened(bundle), without_trust(overrides or {})
    _require_site(folder)
    own = trained = trained_config(folder)
    vet(trained, folder, bundle, trusted=trusted)
    if name != Path(CONFIG).name:
        vet(own := load_files([config_file(folder, name)]), folder, bundle, trusted=trusted)
    config = filled(Config(own.content, folder.resolve()), trained)
    config.override(keys)
    return check_inference(config)


def model_notes(card: Mapping[str, Any]) -> list[Remark]:
    """What a user of this model must be told with every result."""
    sentences = {
        "unchecked_classes": "Learned from other sites' outlines, and not checked at this one: {}.",
        "missing_classes": "This model does not outline: {}.",
        "missing_checks": "This model knows no site's scans, so it cannot check: {}. `pflfe adapt` adds that.",
    }
    listed = {key: ", ".join(card.get(key) or ()).replace("_", " ") for key in sentences}
    return [Remark(key, text.format(listed[key])) for key, text in sentences.items() if listed[key]]


def _release(version: str) -> list[int]:
    return list(map(int, re.findall(r"\d+", str(version))[:3]))


def _completed(config: Config) -> Config:
    return filled(config, trained_config(config.root) if any(map(is_trained, config.content.values())) else config)


def _require_site(folder: Path) -> None:
    if not (folder / CONFIG).is_file() or not (folder / "models").is_dir():
        sites = [path.parents[1] for pattern in ("sites/*", "*") for path in sorted(folder.glob(f"{pattern}/{CARD}"))]
        raise InputError(f"{folder}: is no site's bundle. Give one such as {sites[0] if sites else 'RUN/sites/SITE'}.")


def read_card(folder: Path) -> dict[str, Any]:
    """Whose model it is, with the digest of its weights."""
    _require_site(folder)
    card = read_json(folder / CARD, COPY_AGAIN)
    card.pop("format_version", None)
    with reading(folder / WEIGHTS, "this bundle's weights", COPY_AGAIN):
        return card | {"weights": hashlib.sha256((folder / WEIGHTS).read_bytes()).hexdigest()[:12]}


def lineage(card: Mapping[str, Any]) -> dict[str, Any]:
    """What a descendant's card says of this model, and so of that one's own ancestors."""
    return {key: card[key] for key in ("weights", "site", "algorithm", "fold", "descends_from") if key in card}


def read_weights(path: Path) -> dict[str, torch.Tensor]:
    with reading(path, "this bundle's weights", COPY_AGAIN):
        if zipfile.is_zipfile(path):  # PyTorch writes checksums, and does not read them
            with zipfile.ZipFile(path) as archive:
                if any(member.CRC for member in archive.infolist()) and archive.testzip():
                    raise ValueError("a checksum is wrong")
        return dict(torch.load(path, "cpu", weights_only=True))


def load_weights(folder: Path, network: nn.Module) -> dict[str, Any]:
    """Returns the card that says whose they are."""
    card, weights = read_card(folder), read_weights(folder / WEIGHTS)
    with reading(folder / WEIGHTS, "this bundle's weights", COPY_AGAIN):
        network.load_state_dict(weights)
    return card
