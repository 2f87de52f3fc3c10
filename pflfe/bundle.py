"""What a bundle's configs call under MONAI's tools. Here alone is the text of the calling config fetched."""

import itertools
import sys
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pflfe.exits import short_errors

if TYPE_CHECKING:
    from pflfe.config import Config

__all__ = ["calling_config", "check", "run", "segment", "train", "trained"]

# The imports wait until short_errors has made sure that no file of the user's hides our packages.


def check() -> None:
    """For `initialize`. MONAI accepts a mistyped key or a quoted number, and answers an error with a traceback.

    This checks names and types as the command line does, puts the checked config in the place of MONAI's, seeds, and
    builds the workflow, which MONAI keeps for `run`.
    """
    with short_errors():
        import torch

        from pflfe.clinic.site_bundle import check_inference
        from pflfe.runs.keys import check_training
        from pflfe.runs.old_defaults import keep_old_defaults

        config = _as_typed(calling_config())
        sys.path.insert(1, str(config.root))  # as MONAI does before `run`, for a bundle's own scripts
        if "federation" in config.content:
            folder = config.get("output_dir", required=False)
            keep_old_defaults(config, Path(folder) if folder else None)
            torch.manual_seed(check_training(config).seed)
        else:
            config = check_inference(config)
        config.build("federation" if "federation" in config.content else "evaluator", _callers("ConfigParser")[0])


def run(workflow: Any) -> None:
    """For `run`: a fault that the user can mend ends in one line."""
    with short_errors():
        workflow.run()


def calling_config() -> "Config":
    """MONAI hands a component only its arguments, so the whole config is taken from the parser in a caller's frame.

    A run needs it for its record, and to export what was really trained.
    """
    from data_prep.errors import InputError
    from pflfe.catalog import with_base
    from pflfe.config import Config

    if not (parsers := _callers("ConfigParser")):
        raise InputError("This is for a config that MONAI reads. From Python, call pflfe.train or pflfe.load.")
    roots = [workflow.config_root_path.resolve().parent for workflow in _callers("ConfigWorkflow")]
    content = parsers[0].get()
    root = Path(str(content.get("bundle_root") or next(iter(roots), ""))).resolve()
    return Config(with_base(content, root), root)


def trained(key: str) -> Any:
    """That id of the model in `bundle_root`, so that no second config repeats it and drifts."""
    from pflfe.clinic.site_bundle import trained_config

    return trained_config(calling_config().root).get(key, required=False)


def train() -> None:
    """The `run` of a training config of release 0.2, which has no `federation`."""
    with short_errors():
        from pflfe.runs.declaration import build_federation

        build_federation(_as_typed(calling_config())).run()


def segment() -> None:
    """The `run` of a site's bundle of release 0.2, and of inference.json: the bundle's model, with the given keys."""
    with short_errors():
        from pflfe.clinic.site_bundle import CONFIG, check_inference, load_config

        config = _as_typed(calling_config())
        if "evaluator" in config.content:
            own = type(config).load([(config.root / CONFIG).with_suffix(".json")]).content
            config = load_config(config.root, {k: v for k, v in config.content.items() if k not in own or v != own[k]})
        check_inference(config).get("evaluator").run()


def _callers(kind: str) -> list[Any]:
    """Of that class of monai.bundle, innermost first."""
    import monai.bundle

    owners = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(sys._getframe()))
    return [owner for owner in owners if isinstance(owner, getattr(monai.bundle, kind))]


def _as_typed(config: "Config") -> "Config":
    """Paths and numbers as they were typed: Fire reads the folder 2024_01 as a number and a,b as a pair."""
    from fire.parser import DefaultParseValue

    words = [part for word in sys.argv for part in (word.split("=", 1) if word.startswith("--") else [word])]
    config.given = {word.removeprefix("--") for word in words if word.startswith("--")}
    for key in ("input", "dataset_dir", "output_dir", "start_from", "psa", "series"):
        value = config.content.get(key)
        typed = [text for flag, text in itertools.pairwise(words) if flag == f"--{key}"]
        if value is not None and not str(value).startswith(("@", "$")):
            text = typed[-1] if typed and DefaultParseValue(typed[-1]) == value else str(value)
            if key in ("psa", "series"):
                config.content[key] = text
            else:
                config.set_paths(**{key: Path(text).expanduser()})
    return config
