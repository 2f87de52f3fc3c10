"""Find a task's bundle and its configs, without importing MONAI."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from data_prep.errors import InputError, about, unknown_name
from data_prep.schema import build, read_yaml
from data_prep.task import Task

_PACKAGE = Path(__file__).resolve().parent
# Inside the package when installed from a wheel, beside it in a checkout.
BUNDLES = _PACKAGE / "bundles" if (_PACKAGE / "bundles").is_dir() else _PACKAGE.parent / "bundles"


def find_bundle(task: str) -> Path:
    """`task` is the path of a user's bundle, or the name of one of ours."""
    for root in (Path(task), BUNDLES / task):
        if (root / "configs" / "train.yaml").is_file():
            return root
    if Path(task).name != task:
        raise InputError(f"{task}: has no configs/train.yaml. Give a bundle's folder, or a task's name.")
    raise unknown_name("task", task, (path.parents[1].name for path in BUNDLES.glob("*/configs/train.yaml")))


def training_configs(task: str, preset: str | None = None) -> list[Path]:
    """train.yaml, then the preset: a name beside it or beside what it extends, or the path of a YAML file."""
    base = find_bundle(task) / "configs" / "train.yaml"
    if preset in (None, "train"):
        return [base]
    if preset in (presets := presets_of(base)):
        return [base, presets[preset]]
    if Path(preset).is_file():
        return [base, Path(preset)]
    raise unknown_name("preset", preset, presets)


def presets_of(base: Path) -> dict[str, Path]:
    files = [path for config in reversed(_lineage(base)) for path in config.parent.glob("*.yaml")]
    return {path.stem: path for path in files if path.stem not in ("train", "evaluate", "inference")}


def our_base(root: Path) -> Path | None:
    """The train.yaml of our bundle that this one is, or extends."""
    own = root / "configs/train.yaml"
    return next((path for path in _lineage(own) if path.is_relative_to(BUNDLES)), None) if own.is_file() else None


def keys_of_own_presets(files: Sequence[Path]) -> set[str]:
    """Those that a user's own YAML files lay over the first config."""
    own = [path for path in files[1:] if path.suffix != ".json" and not path.resolve().is_relative_to(BUNDLES)]
    return {str(key) for path in own for key in read_yaml(path)}


def read_config(path: Path) -> dict[str, Any]:
    return with_base(read_yaml(path), path)


def with_base(content: dict[str, Any], where: Path) -> dict[str, Any]:
    """A config that `extends` one of our bundles' holds only the keys that differ."""
    if "extends" not in content:
        return content
    return read_config(_base(content, where)) | {key: value for key, value in content.items() if key != "extends"}


def _lineage(path: Path) -> list[Path]:
    content = read_yaml(path)
    return [path, *(_lineage(_base(content, path)) if "extends" in content else ())]


def _base(content: dict[str, Any], where: Path) -> Path:
    known = {path.relative_to(BUNDLES).as_posix(): path for path in BUNDLES.glob("*/configs/*.yaml")}
    with about(where):
        if (name := str(content["extends"])) not in known:
            raise unknown_name("config to extend,", name, known)
    return known[name]


def read_task(task: str) -> Task:
    (path,) = training_configs(task)
    content = read_config(path)
    with about(path):
        return build(Task, content.get("task"), "task")
