"""Files, what they extend, presets and given keys, laid over each other as `python -m monai.bundle run` would."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from data_prep.errors import InputError
from data_prep.schema import read_yaml
from data_prep.storage import read_json
from pflfe.catalog import inherited, presets_of
from pflfe.config.content import PRESET, RECORD, Config
from pflfe.config.migrate import migrated_config, migrated_record
from pflfe.config.stored import stored_run


def load_files(files: Sequence[Path], overrides: Mapping[str, Any] | None = None) -> Config:
    """The first file and its bundle's presets are defaults. Any other counts as given, as `overrides` do.

    A run's record replaces the files before it.
    """
    config = Config({}, files[0].resolve().parents[1])
    presets = {path.resolve() for path in presets_of(files[0]).values()} if files[1:] else set()
    for path in files:
        if path.name == RECORD:
            recorded = migrated_record(read_json(path)).get("config", {})
            recorded = stored_run(recorded, path, {**config.content, **(overrides or {})})
            config.content.clear()
            config.give(recorded)
        else:
            _lay_over(config, read_yaml(path), path, given=path != files[0] and path.resolve() not in presets)
    if files[0].stem == "train":
        config.content.setdefault(PRESET, "+".join(path.stem for path in files if path.resolve() in presets) or "train")
    return with_given_keys(config, overrides or {})


def with_given_keys(config: Config, keys: Mapping[str, Any]) -> Config:
    return with_keys(config, _as_text(keys))


def with_keys(config: Config, keys: Mapping[str, Any]) -> Config:
    """`keys` are config as MONAI reads it. A trained bundle's is brought up to date."""
    _lay_over(config, keys, config.root, given=True)
    if isinstance(named := config.content.get("bundle_root"), str):
        config.root = Path(named).resolve()
    if (config.root / "models").is_dir():
        config.content = migrated_config(config.content)
    return config


def run_around(bundle: Path) -> Path | None:
    """Find the run of a bundle that is still in RUN/sites, or is RUN/shared. That says nothing of who made it."""
    bundle = bundle.resolve()
    run = bundle.parent.parent if bundle.parent.name == "sites" else bundle.parent if bundle.name == "shared" else None
    with suppress(InputError):  # a model is whole without its run
        record = read_json(run / RECORD) if run and (run / RECORD).is_file() else {}
        return run if all(isinstance(record.get(key), dict) for key in ("config", "data")) else None
    return None


def _lay_over(config: Config, keys: Mapping[str, Any], where: Path, *, given: bool) -> None:
    for base in inherited(keys, where):
        config.override(base)
    (config.give if given else config.override)({key: value for key, value in keys.items() if key != "extends"})


def _as_text(keys: Mapping[str, Any]) -> dict[str, Any]:
    """MONAI would read a name such as @home as config. A site's becomes an expression that spells it."""

    def spelled(name: object) -> object:
        is_code = isinstance(name, str) and name.startswith(("@", "$", "%"))
        return f"$bytes.fromhex('{str(name).encode().hex()}').decode()" if is_code else name

    sites = {"sites": list(map(spelled, keys["sites"]))} if isinstance(keys.get("sites"), list | tuple) else {}
    return {**keys, **sites, **({"start_from": Path(keys["start_from"])} if keys.get("start_from") else {})}
