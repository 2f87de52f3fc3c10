"""What a bundle's configs call under MONAI's tools. Here alone is the text of the calling config fetched."""

import itertools
import sys
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pflfe.exits import short_errors

if TYPE_CHECKING:
    from pflfe.config.content import Config

__all__ = ["calling_config", "check", "run", "segment", "train", "trained"]
_PATHS = ("input", "dataset_dir", "output_dir", "start_from")

# The imports wait until short_errors has made sure that no file of the user's hides our packages.


def check() -> None:
    """For `initialize`. MONAI accepts a mistyped key or a quoted number, and answers an error with a traceback.

    This resolves the config as the command line does, puts it in the place of MONAI's, and builds the workflow, which
    MONAI keeps for `run`.
    """
    with short_errors():
        _workflow()


def run(workflow: Any) -> None:
    """For `run`: a fault that the user can mend ends in one line."""
    with short_errors():
        workflow.run()


def calling_config() -> "Config":
    """MONAI hands a component only its arguments, so the whole config is taken from the parser in a caller's frame."""
    from data_prep.errors import InputError
    from pflfe.config.content import Config
    from pflfe.config.load import with_keys

    if not (parsers := _callers("ConfigParser")):
        raise InputError("This is for a config that MONAI reads. From Python, call pflfe.train or pflfe.load.")
    return with_keys(Config({}, _running_bundle()), _without_meta(parsers[0].get()))


def trained(key: str) -> Any:
    """That id of the model in `bundle_root`, so that no second config repeats it and drifts."""
    from pflfe.clinic.site_bundle import load_config, untrained

    # The calling config may be the model's own, so none of its keys gives trust.
    root = calling_config().root
    return (untrained(root, {}) or load_config(root)).get(key, required=False)


def train() -> None:
    """A `run` that needs no `initialize`, as that of a config which extends one of ours."""
    with short_errors():
        _workflow().run()


segment = train  # the same for inference and evaluation


def _workflow() -> Any:
    import torch

    from pflfe.clinic.site_bundle import check_inference, load_config
    from pflfe.config.migrate import is_trained
    from pflfe.config.stored import TRUST, trusts
    from pflfe.runs.bundle_files import FOR_OTHER_TOOLS
    from pflfe.runs.checked import check_training
    from pflfe.runs.resuming import config_for

    config, parser = _as_asked(), _callers("ConfigParser")[0]
    users = {key: value for key, value in config.given.items() if key != TRUST or _given_files()}
    # As MONAI does before `run`, for a bundle's own scripts. Those in another `bundle_root` could hide any library.
    sys.path.insert(1, str(config.root if trusts(users, config.root) else _running_bundle()))
    if is_trained(config.content.get("evaluator")):  # inference.json, which only points at inference.yaml
        keys = {key: value for key, value in users.items() if value != FOR_OTHER_TOOLS.get(key, ...)}
        return load_config(config.root, keys).build("evaluator", parser)
    if "evaluator" in config.content:
        config.content.pop(TRUST, None)
        return check_inference(config, users).build("evaluator", parser)
    if folder := config.get("output_dir", required=False):
        config = config_for(Path(folder), config)
    torch.manual_seed(check_training(config).seed)
    return config.build("federation", parser)


def _callers(kind: str) -> list[Any]:
    """Of that class of monai.bundle, innermost first."""
    import monai.bundle

    owners = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(sys._getframe()))
    return [owner for owner in owners if isinstance(owner, getattr(monai.bundle, kind))]


def _running_bundle() -> Path:
    return next((each.config_root_path.resolve().parent for each in _callers("ConfigWorkflow")), Path.cwd())


def _given_files() -> Any:
    """Find the `config_file` of MONAI's `run`. Without it, the user's keys cannot be told from a file's."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    scripts = (frame for frame in frames if frame.f_globals["__name__"] == "monai.bundle.scripts")
    return next(filter(None, (frame.f_locals.get("config_file") for frame in scripts)), None)


def _as_asked() -> "Config":
    """From the files that MONAI's `run` was given, and the keys in which its parser differs from them."""
    from monai.bundle import ConfigParser
    from monai.utils import ensure_tuple

    from pflfe.config.load import load_files

    if not (files := _given_files()):
        return calling_config()
    parser, plain = _callers("ConfigParser")[0], ConfigParser.load_config_files(files)
    typed = _as_typed(parser)
    changed = {
        key: value for key, value in _without_meta(parser.get()).items() if key not in plain or value != plain[key]
    }
    changed = {key: value for key, value in changed.items() if not any(each.startswith(f"{key}::") for each in typed)}
    return load_files(list(map(Path, ensure_tuple(files))), changed | typed)


def _as_typed(parser: Any) -> dict[str, Any]:
    """The keys of the command line. Fire reads the folder 2024_01 as a number, and the PSA 6,5 as a pair."""
    from fire.parser import DefaultParseValue

    from pflfe.config.keys import TYPES

    words = [part for word in sys.argv for part in (word.split("=", 1) if word.startswith("--") else [word])]
    texts = {flag[2:]: text for flag, text in itertools.pairwise(words) if flag.startswith("--")}
    typed = {
        key: parser[key] for key, text in texts.items() if key in parser and parser[key] == DefaultParseValue(text)
    }
    for key, value in typed.items():
        if key in _PATHS and value is not None and not texts[key].startswith(("@", "$")):
            typed[key] = Path(texts[key]).expanduser()
        elif isinstance(value, tuple) and not texts[key].startswith("(") and key not in TYPES:
            typed[key] = texts[key]
    return typed


def _without_meta(content: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in content.items() if key != "_meta_"}
