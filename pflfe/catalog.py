"""Find a task's bundle and its configs, without importing MONAI."""

from pathlib import Path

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
    """train.yaml, then the preset: a name beside it, or the path of a YAML file."""
    base = find_bundle(task) / "configs" / "train.yaml"
    if preset in (None, "train"):
        return [base]
    presets = {
        path.stem: path for path in base.parent.glob("*.yaml") if path.stem not in ("train", "evaluate", "inference")
    }
    if preset in presets:
        return [base, presets[preset]]
    if Path(preset).is_file():
        return [base, Path(preset)]
    raise unknown_name("preset", preset, presets)


def read_task(task: str) -> Task:
    (path,) = training_configs(task)
    content = read_yaml(path)
    with about(path):
        return build(Task, content.get("task"), "task")
