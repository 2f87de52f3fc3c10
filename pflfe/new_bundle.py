"""`pflfe new`: write a small bundle for a new task, from its classes' names and a look at its archive."""

import re
import unicodedata
from collections import Counter
from pathlib import Path
from typing import Any

import yaml

from data_prep.dicom.files import open_dataset
from data_prep.errors import InputError, about
from data_prep.readers.declared import DATASET, Declaration, read_declaration
from data_prep.readers.sequences import modality_of, sequence_of
from data_prep.readers.sources import stem, survey
from data_prep.schema import build
from data_prep.storage import atomic, write_json, write_text
from data_prep.task import WEIGHTINGS, TargetClass, Task, plain
from pflfe.console import print_problems

_IN_SLICES = ("MR", "CT", "PT")
_HEADERS_READ = 200


def write_bundle(
    folder: Path, source: Path, classes: list[str], modality: str = "", channels: list[str] | None = None
) -> Task:
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder}: holds other files. Choose a new folder for the bundle.")
    kind, of_the_files, declared, sequences = _look_at(source)
    if not (classes or (declared and declared.labels)):
        raise InputError(
            f"{source}: has no {DATASET} that names its labels. Give them in order, as --classes liver,spleen."
        )
    task: dict[str, Any] = {"name": _name(folder.resolve().name), "kind": kind}
    task["classes"] = _classes(classes or list(declared.labels if declared else ()), declared)
    if kind == "volume":
        named = channels or (declared.channels if declared else [])
        task |= _sequences(named, {"MRI": "MR", "PET": "PT"}.get(modality.upper(), modality.upper()) or of_the_files)
        if sequences[1:] and not named:
            hint = f"To use them together, run this again with a new folder and --channels {','.join(sequences)}."
            print_problems("warning", [f"{source}: has files of several sequences, and the task takes one. {hint}"])
    with about(source):
        checked = build(Task, task, "task")
    lines = {"extends": f"{kind}/configs/train.yaml", "run": {"_target_": "pflfe.bundle.train"}, "task": task}
    with atomic(folder) as scratch:
        text = yaml.safe_dump(lines, sort_keys=False, default_flow_style=None, allow_unicode=True)
        write_text(
            scratch / "configs/train.yaml", f"# Training plans all else from the data: see `pflfe plan`.\n{text}"
        )
        description = f"Outlines {', '.join(checked.class_names).replace('_', ' ')} in {kind}s."
        write_json(
            scratch / "configs/metadata.json",
            {"name": checked.name, "task": "Segmentation", "description": description},
        )
    return checked


def _look_at(source: Path) -> tuple[str, str, Declaration | None, list[str]]:
    """Return an archive's kind of image, its DICOM files' commonest modality, its dataset.json, and its sequences."""
    volumes, pictures = (survey(source, Task("", kind, [TargetClass("any")])) for kind in ("volume", "picture"))
    images = [file for file in volumes.dicom if not (file.fault or file.is_mask)]
    sample = images[:: 1 + len(images) // _HEADERS_READ]
    modality = next(
        iter(Counter(str(open_dataset(file.path).get("Modality")) for file in sample).most_common()), ("",)
    )[0]
    if not (volumes.files or pictures.files):
        raise InputError(f"{source}: holds no volume and no picture. Give the folder of the scans and their masks.")
    found = [own for path in volumes.json if path.name.lower() == DATASET and (own := read_declaration(path))]
    flat = len({*volumes.files} & {*pictures.files})  # a NIfTI file of one slice is a picture
    kind = "volume" if len(volumes.files) > 2 * flat or modality in _IN_SLICES else "picture"
    endings = Counter(re.split("[ ._-]", stem(path).lower())[-1] for path in volumes.files)
    sequences = sorted(word for word, count in endings.items() if count > 1 and modality_of(word))
    return kind, modality, max(found, key=lambda own: len(own.labels), default=None), sequences


def _name(text: str) -> str:
    """Reduce a name to letters, digits and underscores: MONAI takes one that begins with $, @ or % for code."""
    kept = "".join(each if unicodedata.category(each)[0] in "LMN" else "_" for each in text.lower())
    if not (name := re.sub("_+", "_", kept).strip("_")):
        raise InputError(f"'{text}' cannot be a name. Use letters and digits.")
    return name


def _classes(names: list[str], declared: Declaration | None) -> list[dict[str, str]]:
    """Define the classes. Each declared region lies `inside` the smallest other one that holds all its values."""
    labels = {plain(name): set(values) for name, values in (declared.labels if declared else {}).items()}
    values = {_name(name): labels.get(plain(name), set()) for name in names}
    if len(values) < len(names):
        raise InputError(f"Two of the classes {', '.join(names)} have one name. Name each once.")
    classes = []
    for name in sorted(
        values, key=lambda name: sum(bool(values[name]) and values[name] < other for other in values.values())
    ):
        own, around = values[name], [other for other in values if values[name] and values[name] < values[other]]
        if crossed := [
            other for other, its in values.items() if other != name and its & own and not (its < own or own < its)
        ]:
            raise InputError(
                f"The regions {name} and {crossed[0]} overlap, and neither holds the other. Choose with --classes."
            )
        classes.append(
            {"name": name} | ({"inside": min(around, key=lambda other: len(values[other]))} if around else {})
        )
    return classes


def _sequences(names: list[str], modality: str) -> dict[str, Any]:
    def rule(name: str) -> dict[str, str]:
        weighting = next((key for key, words in WEIGHTINGS.items() if sequence_of(name) in words), None)
        said = modality_of(name) or modality
        return {key: value for key, value in (("modality", said), ("weighting", weighting)) if value}

    if len(names) < 2:
        return {"series": own} if (own := rule(next(iter(names), ""))) else {}
    # nnU-Net's names may repeat, since they choose how a channel is scaled.
    words = list(map(_name, names))
    distinct = [f"{word}_{at + 1}" if word in words[:at] else word for at, word in enumerate(words)]
    # A sequence that no rule tells apart is found in a DICOM study by its name in the description.
    return {
        "channels": [
            {"name": word} | ({"series": own} if (own := rule(name)) != rule("") else {})
            for word, name in zip(distinct, names, strict=True)
        ]
    }
