"""A run that has begun reads its own record, with only the given keys laid over it. So defaults can change freely.

Likewise a model to start from brings its own network, and the steps from a scan to that network.
"""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from data_prep.schema import convert
from pflfe.clinic.strangers import naming_zips
from pflfe.config.content import OPEN, PRESET, UNRECORDED, Config
from pflfe.config.keys import PLACEMENT, REMEMBERED, Settings, keys_with
from pflfe.config.stored import stored_run
from pflfe.runs.declaration import build_federation
from pflfe.runs.folder import RunFolder, differing
from pflfe.runs.start import Start


@naming_zips()
def train_in(asked: Config, data: Path, run: Path) -> dict[str, Any]:
    """Returns the content of metrics.json."""
    asked.give({"dataset_dir": data, "output_dir": run})
    return build_federation(config_for(run, asked)).run()


def config_for(run: Path, asked: Config) -> Config:
    """Says what the run keeps that `asked` would have set otherwise."""
    config = as_begun(run, asked)
    wanted = {"fold": Settings.fold} | asked.content
    kept = [key for key in differing(wanted, config.content) if key in wanted and key in config.content]
    if kept := [key for key in kept if key not in ("federation", PRESET, *asked.given, *asked.content.get(OPEN, ()))]:
        whose = f"{run} has begun, and" if RunFolder(run).begun_record() else "The model to start from"
        print(f"{whose} keeps its own {', '.join(kept)}.", flush=True)
    return config


def as_begun(run: Path, asked: Config, but: Collection[str] = ()) -> Config:
    """`asked` itself where it names another task or preset than the run. The folder then refuses any change."""
    overwrite = convert(asked.content.get("overwrite", False), bool, "overwrite")
    stored = {} if overwrite else RunFolder(run).begun_record().get("config", {})
    preset = asked.content.get(PRESET, "train")
    if not stored:
        return _with_its_start(asked)
    if _task(stored) != _task(asked.content) or preset not in ("train", stored.get(PRESET, preset)):
        return asked
    stored = stored_run(stored, RunFolder(run).record, asked.content)
    of_today = {*keys_with(PLACEMENT), *UNRECORDED, *but} - set(keys_with(REMEMBERED)).intersection(stored)
    content = {key: value for key, value in stored.items() if key not in of_today}
    return _with_given(content | {key: value for key, value in asked.content.items() if key in of_today}, asked)


def _with_its_start(asked: Config) -> Config:
    start = asked.get("start_from", required=False)
    if not (start and (model := Start(Path(str(start))).model_keys(asked.content))):
        return asked
    if asked.content.get("closer_look") and not model["closer_look"]:
        model.setdefault("patch_size", None)  # today's is that of a close view
    if "fold" not in asked.given and not asked.content.get("fold"):
        model |= Start(Path(str(start))).fold()
    imports = list(dict.fromkeys([*asked.content.get("imports", ()), *model.get("imports", ())]))
    content = asked.content | {key: value for key, value in model.items() if value is not None or key in asked.content}
    config = _with_given(content | ({"imports": imports} if imports else {}), asked)
    config.close(model)
    return config


def _with_given(content: dict[str, Any], asked: Config) -> Config:
    config = Config(content, asked.root)
    config.override({key: value for key, value in asked.given.items() if not _was_added(key, value, config)})
    config.given = asked.given
    return config


def _task(content: dict[str, Any]) -> object:
    return task.get("name") if isinstance(task := content.get("task"), dict) else task


def _was_added(key: str, items: Any, config: Config) -> bool:
    """MONAI's `+key` lengthens a list, which must not happen again at each start."""
    held = config.written(key[1:]) if key.startswith("+") else None
    return isinstance(held, list) and held[-len(items) :] == items
