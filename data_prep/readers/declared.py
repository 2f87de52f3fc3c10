"""What a data set says of its own files: the dataset.json of nnU-Net and the Decathlon, and the dseg.tsv of BIDS."""

import json
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from data_prep.errors import InputError, reading
from data_prep.readers.sidecars import entities_of, namesakes, sidecars
from data_prep.readers.tables import read_table
from data_prep.remarks import Remark
from data_prep.storage import read_text
from data_prep.task import BACKGROUND, Task, plain

DATASET = "dataset.json"
_SPELLINGS = (DATASET, "dataset.JSON", "Dataset.json", "Dataset.JSON", "DataSet.json", "DATASET.json", "DATASET.JSON")


@dataclass(frozen=True)
class Declaration:
    path: Path
    labels: dict[str, list[int]]  # a region has several values
    ignore: int | None = None  # the value of voxels that nobody has judged
    channels: list[str] = field(default_factory=list)
    doubt: str = ""  # why this file may not speak for the mask, which matters only if the site says nothing

    def meanings(self, task: Task) -> tuple[dict[int, str], list[str], list[Remark]]:
        """The class of each value, the classes that the masks drew, and a flag for what has no class."""
        if self.doubt:
            raise InputError(
                Remark("unknown_values", self.doubt, "Rename the table as its masks are, or pass --labels.")
            )
        classes = {name: own.name for name in self.labels for own in task.classes if own.answers_to(name)}
        flags = []
        if not classes and len(self.labels) == len(task.classes) == 1:
            classes = dict.fromkeys(self.labels, task.classes[0].name)
            cause = f"The data set's only label was taken, though it is not named '{task.classes[0].name}'."
            flags.append(Remark("only_structure", cause))
        if not classes:
            declared = ", ".join(f"{'+'.join(map(str, values))}: {name}" for name, values in self.labels.items())
            cause = f"{self.path}: declares {declared or 'no label'}, and the task has {', '.join(task.class_names)}."
            raise InputError(Remark("unknown_values", cause, "Say what each value means with --labels."))
        mapping = {0: BACKGROUND}
        # A class is listed after the one that it lies in, so a value that both hold goes to the inner one.
        for name in sorted(classes, key=lambda name: task.label_of(classes[name])):
            mapping |= dict.fromkeys(self.labels[name], classes[name])
        if left := [name for name, values in self.labels.items() if not set(values) <= mapping.keys()]:
            cause = f"The data set's {', '.join(left)} has no class in this task, and counts as background."
            flags.append(Remark("segments_left_out", cause, "If it is part of a class, pass --labels."))
        return mapping, list(dict.fromkeys(classes.values())), flags


def declaration_for(mask: Path) -> Declaration | None:
    if not ((file := declaring_file(mask)) and (declared := read_declaration(file))):
        return None
    if file.suffix.lower() != ".tsv":
        return declared if declared.labels else None
    tables = next(iter(sidecars(mask, ".tsv")), [])
    if not tables:
        return replace(declared, labels={}, doubt=f"{mask}: no table applies to it, and {file.name} names other masks.")
    if rivals := [each for each in tables[1:] if not entities_of(each).items() < entities_of(file).items()]:
        return replace(declared, labels={}, doubt=f"{mask}: both {file.name} and {rivals[0].name} apply to it.")
    return declared


def declaring_file(path: Path) -> Path | None:
    """The file that speaks for an image or a mask. Failing that, a BIDS table that may have been meant to."""
    if path.name.startswith("sub-") and "_dseg." in path.name:
        return next((level[0] for level in (*sidecars(path, ".tsv"), *namesakes(path, ".tsv")) if level), None)
    # nnU-Net also writes one among its predictions.
    homes = path.parents[: 2 if path.parent.name.lower().startswith(("images", "labels")) else 1]
    return next(filter(Path.is_file, (home / name for home in homes for name in _SPELLINGS)), None)


def read_declaration(path: Path) -> Declaration | None:
    """None for a file of that name which declares neither labels nor channels."""
    return _read(path, path.stat().st_mtime_ns)


@lru_cache(64)
def _read(path: Path, _: int) -> Declaration | None:
    with reading(path, "a description of a data set", "Mend it."):
        if path.suffix.lower() == ".tsv":
            if (rows := read_table(path, "index", "name")) is None:
                raise InputError(f"{path}: needs a header line with the columns 'index' and 'name'. Add one.")
            content: Any = {"labels": {row["index"]: row["name"] for _, row in rows}}
        else:
            content = json.loads(read_text(path))
        content = {plain(key): value for key, value in content.items()} if isinstance(content, dict) else {}
        names = _channel_names(content.get("channelnames") or content.get("modality") or content.get("modalities"))
        if not isinstance(given := content.get("labels"), dict):
            return Declaration(path, {}, channels=names) if names else None
        # The Decathlon maps values to names, and nnU-Net 2 names to values.
        by_value = all(str(key).isdecimal() and isinstance(name, str) for key, name in given.items())
        labels: dict[str, list[int]] = {}
        for name, values in ((name, key) for key, name in given.items()) if by_value else given.items():
            labels.setdefault(name, []).extend(map(int, values if isinstance(values, list) else [values]))
        ignore = next((labels.pop(name)[0] for name in list(labels) if plain(name) == "ignore"), None)
        in_order = sorted(labels.items(), key=lambda label: sorted(label[1]))  # whatever the file's own is
        return Declaration(path, {name: own for name, own in in_order if own != [0]}, ignore, names)


def _channel_names(given: object) -> list[str]:
    """People write a name, a list, or a map from numbers to names, from names to numbers, or from words to names."""
    if not isinstance(given, dict):
        return [given] if isinstance(given, str) else list(map(str, given)) if isinstance(given, list) else []
    for pairs in (list(given.items()), [(number, name) for name, number in given.items()]):
        if all(str(number).strip().isdecimal() for number, _ in pairs):
            return [str(name) for _, name in sorted(pairs, key=lambda pair: int(pair[0]))]
    return list(map(str, given.values()))
