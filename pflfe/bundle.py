"""What a bundle's `run` key calls under `python -m monai.bundle run`."""

import difflib
import inspect
import itertools
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from pflfe.exits import short_errors

if TYPE_CHECKING:
    from pflfe.config import Config

# The imports wait until short_errors has made sure that no file of the user's hides our packages.


def train() -> None:
    """Run the federation that the calling config declares."""
    with short_errors():
        from pflfe.workflow import train

        config = _calling_config()
        train(config, _path(config, "dataset_dir"), _path(config, "output_dir"))


def segment() -> None:
    """Segment the calling config's `input` with the site's model."""
    with short_errors():
        from pflfe.clinic.batch import segment_all

        config = _calling_config()
        segment_all(config, _path(config, "input"), _path(config, "output_dir"))


def _calling_config() -> "Config":
    """MONAI hands a component only its own arguments, so the whole config is taken from the caller's frames.

    It is needed to catch mistyped overrides, to refuse a changed run, and to export what was really trained.
    """
    from monai.bundle import ConfigParser, ConfigWorkflow

    from data_prep.errors import InputError
    from pflfe.config import Config

    callers = [frame.frame.f_locals.get("self") for frame in inspect.stack(context=0)]
    content: dict[str, object] = next((caller.get() for caller in callers if isinstance(caller, ConfigParser)), {})
    roots = [caller.config_root_path.resolve().parent for caller in callers if isinstance(caller, ConfigWorkflow)]
    root = content.get("bundle_root") or next(iter(roots), None)
    if root is None:
        raise InputError("Run this through `python -m monai.bundle run`, or set 'bundle_root' in the config.")
    return Config(content, Path(str(root)))


def _path(config: "Config", key: str) -> Path:
    """A path as it was typed: Fire reads the folder 2024_01 as a number and a,b as a pair."""
    from fire.parser import DefaultParseValue

    from data_prep.errors import InputError

    value = config.content.get(key)
    if value is None:
        near = difflib.get_close_matches(key, set(config.content) - {key}, n=1, cutoff=0.8)
        slip = f"Unknown key '{near[0]}'. Did you mean '{key}'?" if near else None
        raise InputError(slip or f"No '{key}' was given. Add --{key} PATH.")
    words = [part for word in sys.argv for part in (word.split("=", 1) if word.startswith("--") else [word])]
    typed = [text for flag, text in itertools.pairwise(words) if flag == f"--{key}"]
    path = typed[-1] if typed and DefaultParseValue(typed[-1]) == value else str(config.get(key))
    config.content[key] = None
    return Path(path).expanduser()
