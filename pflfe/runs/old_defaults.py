"""A command that was written under earlier defaults of our bundles goes on doing what it did."""

from pathlib import Path
from typing import Any

from pflfe.catalog import BUNDLES, presets_of
from pflfe.clinic.site_bundle import CONFIG
from pflfe.config import Config
from pflfe.networks.encoders import ResNet18Encoder
from pflfe.networks.pretrained import read_pretrained
from pflfe.runs.folder import DEFAULTS, RunFolder
from pflfe.runs.keys import OFF_UNLESS_SAID

# The keys whose default has changed, by bundle. To add one, also raise DEFAULTS.
_OF_THE_PROSTATE = (*OFF_UNLESS_SAID, "augmentation", "checks")
_CHANGED = {
    "prostate": _OF_THE_PROSTATE,
    "prostate_zones": _OF_THE_PROSTATE,
    "fundus": (*OFF_UNLESS_SAID,),
    "polyp": (
        *(*OFF_UNLESS_SAID, "encoder", "pretrained", "first_stride", "image_size", "mirror"),
        *("rounds", "steps_per_round", "batch_size", "learning_rate", "encoder_rate_factor", "validate_every"),
    ),
}


def keep_old_defaults(config: Config, run: Path | None) -> dict[str, Any]:
    """Sets, says and returns the keys that stay as they were. Only keys that are at their default are touched."""
    if config.root.parent != BUNDLES or config.root.name not in _CHANGED:
        return {}
    folder = RunFolder(run) if run and not config.get("overwrite", required=False) else None
    record = folder.begun_record() if folder else {}
    if record and record.get("defaults", 0) < DEFAULTS:
        earlier, cause = OFF_UNLESS_SAID | record["config"], f"{run} began under earlier defaults, and keeps its own"
    else:
        earlier, cause = _for_resnet18(config), "The encoder is ResNet-18, which sets"
    kept = {
        key: earlier[key]
        for key in _CHANGED[config.root.name]
        if key in earlier and key in config.content and earlier[key] != config.content[key] and _is_default(config, key)
    }
    if kept:
        print(f"{cause}: {', '.join(kept)}.", flush=True)
    config.content |= kept
    return kept


def _is_default(config: Config, key: str) -> bool:
    base = config.root / "configs/train.yaml"
    choices = [[base], *([base, preset] for preset in presets_of(base).values())]
    return any(Config.load(files).content.get(key) == config.content[key] for files in choices)


def _for_resnet18(config: Config) -> dict[str, Any]:
    """It was the polyp bundle's encoder, so its name, its weights, no weights or a model of it were enough to say."""
    content = config.content
    if config.root.name != "polyp" or content.get("encoder") not in ("resnet18", "dinov2_small"):
        return {}
    keys = {"encoder": "resnet18", "first_stride": 1}
    published = {"pretrained": ResNet18Encoder.published} if content.get("pretrained") else {}
    if start := config.get("start_from", required=False):
        found = [path for place in ("", "sites/*/", "shared/") for path in Path(start).glob(place + CONFIG)]
        before = Config.load(found[:1]).content if found else {}
        is_resnet = before.get("encoder") == "resnet18"
        return keys | published | {"image_size": before.get("image_size")} if is_resnet else {}
    if content["encoder"] == "resnet18":
        return published
    source = config.get("pretrained", required=False)
    if not source or (not _is_default(config, "pretrained") and "conv1.weight" in read_pretrained(str(source))):
        return keys
    return keys if source == ResNet18Encoder.published else {}
