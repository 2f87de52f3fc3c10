"""A command that was written under earlier defaults of our bundles goes on doing what it did."""

from pathlib import Path
from typing import Any

from data_prep.schema import bare
from pflfe.catalog import our_base, presets_of, read_config
from pflfe.clinic.site_bundle import CONFIG
from pflfe.config import Config
from pflfe.networks.encoders import DINOv2Encoder, ResNet18Encoder
from pflfe.networks.pretrained import read_pretrained
from pflfe.runs.folder import DEFAULTS, RunFolder
from pflfe.runs.keys import OFF_UNLESS_SAID

# The keys whose default has changed, by bundle. To add one, also raise DEFAULTS.
_OF_THE_PROSTATE = (*OFF_UNLESS_SAID, "checks")
_OF_THE_ENCODER = ("encoder", "pretrained", "first_stride", "optimizer", "encoder_rate_factor", "checks")
_OF_THE_LENGTH = ("rounds", "steps_per_round", "batch_size", "validate_every")
_CHANGED = {
    "prostate": (*_OF_THE_PROSTATE, "rounds"),
    "prostate_zones": _OF_THE_PROSTATE,
    "fundus": (*OFF_UNLESS_SAID,),
    "polyp": (*OFF_UNLESS_SAID, *_OF_THE_ENCODER, *_OF_THE_LENGTH, "image_size", "mirror"),
}
_SIZES = ("cpu", "3d", "cpu_3d")  # the presets that are the default recipe at another size


def keep_old_defaults(config: Config, run: Path | None) -> dict[str, Any]:
    """Sets, says and returns the keys that stay as they were. It touches only keys that were left at a default."""
    if not (base := our_base(config.root)):
        return {}
    task, content = base.parents[1].name, config.content
    record = RunFolder(run).begun_record() if run and not config.get("overwrite", required=False) else {}
    if record and record.get("defaults", 0) < DEFAULTS:
        earlier, cause = OFF_UNLESS_SAID | record["config"], f"{run} began under earlier defaults, and keeps its own"
    elif task == "polyp":
        earlier, cause = _for_resnet18(config, base), "The encoder is ResNet-18, whose recipe sets"
    else:
        return {}
    changed = [
        key for key in _CHANGED.get(task, ()) if key in earlier and earlier[key] != content.get(key, earlier[key])
    ]
    given = {key.partition("::")[0] for key in config.given}
    defaults = _defaults(base) if changed else []
    left = [key for key in changed if key not in given and any(own.get(key) == content[key] for own in defaults)]
    if kept := {key: earlier[key] for key in left}:
        print(f"{cause}: {', '.join(kept)}.", flush=True)
    content |= kept
    return kept


def _defaults(base: Path) -> list[dict[str, Any]]:
    choices = [[base], *([base, preset] for preset in presets_of(base).values() if preset.stem in _SIZES)]
    return [Config.load(files).content for files in choices]


def _for_resnet18(config: Config, base: Path) -> dict[str, Any]:
    """It was the polyp bundle's encoder, so its name, its weights, no weights or a model of it were enough to say."""
    encoder, source = bare(str(config.content.get("encoder"))), config.get("pretrained", required=False)
    recipe = read_config(presets_of(base)["resnet18"])
    keys = {key: recipe[key] for key in _OF_THE_ENCODER}
    if start := config.get("start_from", required=False):
        models = [path for place in ("", "sites/*/", "shared/") for path in Path(start).glob(place + CONFIG)]
        before = read_config(models[0]) if models else {}
        return keys | {"image_size": before.get("image_size", 256)} if before.get("encoder") == "resnet18" else {}
    if encoder != bare("dinov2_small") or source == DINOv2Encoder.published:
        return keys if encoder == "resnet18" else {}
    named = source in (None, ResNet18Encoder.published)
    meant = "encoder" not in config.given and (named or ResNet18Encoder.first_kernel in read_pretrained(str(source)))
    return keys if meant else {}
