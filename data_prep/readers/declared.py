"""What a data set says of its own files: the dataset.json of nnU-Net and the Decathlon, and the dseg.tsv of BIDS."""

import json
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from data_prep.errors import InputError, reading
from data_prep.readers.tables import read_table
from data_prep.remarks import Remark
from data_prep.storage import read_text
from data_prep.task import BACKGROUND, WEIGHTINGS, Task, plain

DATASET = "dataset.json"
_SEQUENCES = {"ct", "pet", "flair", *(word for own in WEIGHTINGS.values() for word in own)}


@dataclass(frozen=True)
class Declaration:
    path: Path
    labels: dict[str, list[int]]  # a region has several values
    ignore: int | None = None  # the value of voxels that nobody has judged
    channels: list[str] = field(default_factory=list)

    def meanings(self, task: Task) -> tuple[dict[int, str], list[str], list[Remark]]:
        """The class of each value, the classes that the masks drew, and a flag for what has no class."""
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

    def order(self, task: Task) -> list[int] | None:
        """Where each of the task's channels stands. None where the names do not say."""
        wanted = task.spellings()
        found = [next((at for at, name in enumerate(self.channels) if plain(name) in own), None) for own in wanted]
        # A name that says nothing, such as MRI, leaves a channel where it stands.
        vague = [at for at, name in enumerate(self.channels) if plain(name) not in _SEQUENCES and at not in found]
        if None not in found:
            return [at for at in found if at is not None]
        if not (self.channels and wanted[0]) or (vague and not task.channels[1:]) or len(vague) == len(self.channels):
            return None
        if lacked := [
            own for place, (own, at) in enumerate(zip(wanted, found, strict=True)) if at is None and place not in vague
        ]:
            raise InputError(
                f"{self.path}: declares the channels {', '.join(self.channels)}, and none is '{min(lacked[0])}'. "
                "Check that the task fits the data, and names its channels as the data set does."
            )
        return [place if at is None else at for place, at in enumerate(found)]


def declaration_for(path: Path) -> Declaration | None:
    """Of an image or a mask."""
    if file := declaring_file(path):
        return read_declaration(file)
    return None


def declaring_file(path: Path) -> Path | None:
    beside = []
    if path.parent.name.lower().startswith(("images", "labels")):
        beside.append(path.parent.with_name(DATASET))
    if path.name.startswith("sub-") and "_dseg." in path.name:
        folders = [folder for folder in path.parents[:3] if folder.name.startswith("sub-")]
        beside.append(path.with_name(f"{path.name.partition('_dseg.')[0]}_dseg.tsv"))
        beside += [each for folder in folders for each in sorted(folder.parent.glob("*dseg.tsv"))[:1]]
    return next(filter(Path.is_file, beside), None)


def read_declaration(path: Path) -> Declaration | None:
    """None for a file of that name which declares no labels."""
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
        if not isinstance(content, dict) or not isinstance(given := content.get("labels"), dict):
            return None
        # The Decathlon maps values to names, and nnU-Net 2 names to values.
        by_value = all(str(key).isdecimal() and isinstance(name, str) for key, name in given.items())
        labels: dict[str, list[int]] = {}
        for name, values in ((name, key) for key, name in given.items()) if by_value else given.items():
            labels.setdefault(name, []).extend(map(int, values if isinstance(values, list) else [values]))
        ignore = next((labels.pop(name)[0] for name in list(labels) if plain(name) == "ignore"), None)
        channels = content.get("channel_names") or content.get("modality") or {}
        names = [str(channels[key]) for key in sorted(channels, key=int)] if isinstance(channels, dict) else []
        in_order = sorted(labels.items(), key=lambda label: sorted(label[1]))  # whatever the file's own is
        return Declaration(path, {name: own for name, own in in_order if own != [0]}, ignore, names)
