"""Two folders of masks, paired by their names."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from data_prep.errors import InputError
from data_prep.readers.masks import MaskFile, read_labels
from data_prep.readers.pictures import read_drawing
from data_prep.readers.sources import RESULT, Source, stem, survey
from data_prep.readers.volumes import read_mask_volume
from data_prep.scan import Scan
from data_prep.sites import names
from data_prep.sites.cases import Case, Listing
from data_prep.sites.datalist import DATALIST, PreparedCase, load_sites
from data_prep.sites.names import Key
from data_prep.sites.tables import apply_groups
from data_prep.task import ReadOptions, Task

Masks = dict[Key, list[MaskFile]]


@dataclass(frozen=True)
class Pair:
    site: str
    name: str
    group: str
    references: list[MaskFile]
    others: list[MaskFile]
    prepared: PreparedCase | None = None

    @property
    def reference(self) -> Path:
        return self.references[0].path

    def read(
        self, task: Task, of_the_reference: ReadOptions, of_the_other: ReadOptions
    ) -> tuple[Scan, np.ndarray, np.ndarray, list[str]]:
        """The reference's grid, both masks on it, and the classes that the reference drew."""
        if task.kind == "volume":
            grid = read_mask_volume(self.reference, None)
        else:
            grid = Scan(read_drawing(self.reference, indices=True))
        other = _labels(self.others, grid, task, of_the_other)[0]
        if self.prepared:
            return grid, grid.voxels, self.prepared.judged(other), list(filter(self.prepared.drew, task.class_names))
        truth, drawn, ignored = _labels(self.references, grid, task, of_the_reference)
        return grid, truth, other if ignored is None else np.where(ignored, 0, other), drawn


def _labels(
    masks: list[MaskFile], grid: Scan, task: Task, options: ReadOptions
) -> tuple[np.ndarray, list[str], np.ndarray | None]:
    if not options.labels and masks[0].path.with_name(RESULT).is_file():  # `pflfe segment` wrote it
        step = 255 / len(task.classes) if task.kind == "picture" else 1
        options = replace(options, labels={math.ceil(task.label_of(name) * step): name for name in task.class_names})
    labels = read_labels(masks, grid, task, options)
    assert labels is not None
    return labels.values, labels.named or task.class_names, labels.ignored


def pair_masks(reference: Path, other: Path, task: Task, *, only_paired: bool) -> tuple[list[Pair], list[str]]:
    """Also warnings. The reference may be prepared data. Otherwise any folders of several cases are sites."""
    is_prepared = (reference / DATALIST).is_file() or any(reference.glob(f"*/{DATALIST}"))
    cases, warnings = (_prepared(reference, task), []) if is_prepared else _listed(reference, task)
    theirs, by_name, pairs, unpaired = _masks(other, task), defaultdict(list), [], []
    for key in theirs:
        by_name[key[-1:]].append(key)
    namesakes = Counter(key[-1:] for key in cases)
    for key, case in cases.items():
        alone = len(found := by_name[key[-1:]]) == 1 and namesakes[key[-1:]] == 1
        if masks := theirs.pop(found[0] if alone else key, None):
            pairs.append(replace(case, others=masks))
        else:
            unpaired.append(case.reference)
    if unpaired and not (pairs and only_paired):
        raise InputError(
            f"{other}: has no mask for {len(unpaired)} of the {len(cases)} cases, such as {unpaired[0]}. Name each as "
            "its reference, and give an empty one where nothing was found. To leave them out, pass --only_paired true."
        )
    warnings += [f"{len(unpaired)} of the {len(cases)} reference masks had no partner, and were left out."] * bool(
        unpaired
    )
    warnings += [
        f"{len(theirs)} mask(s) have no reference, such as {own[0].path.name}." for own in [*theirs.values()][:1]
    ]
    return pairs, warnings


def _masks(folder: Path, task: Task) -> Masks:
    """Where some files are named as masks, the others are images."""
    if not folder.is_dir():
        raise InputError(f"{folder}: is no folder. Give one that holds masks.")
    named = {path: names.parse(path.relative_to(folder), task) for path in survey(folder, task).files}
    if not named:
        raise InputError(f"{folder}: holds no mask of a {task.kind}. Masks in DICOM are read by `pflfe prep`.")
    masked, masks = any(name.is_mask for name in named.values()), defaultdict(list)
    for path, name in named.items():
        of_a_class = (
            next((own for own in names.derived_from(name, task) if own.target), None) if task.classes[1:] else None
        )
        if of_a_class or name.is_mask or name.target or not masked:
            own = of_a_class or name
            masks[own.key].append(MaskFile(path, own.target))
    return dict(masks)


def _prepared(data: Path, task: Task) -> dict[Key, Pair]:
    cases: dict[Key, Pair] = {}
    for site in load_sites(data):
        site.check_task(task)
        for case in site.cases:
            if case.label and not case.nothing_to_draw:
                cases[names.folded(site.name), case.id] = Pair(
                    site.name, case.id, case.group, [MaskFile(case.label)], [], case
                )
    return cases


def _listed(folder: Path, task: Task) -> tuple[dict[Key, Pair], list[str]]:
    masks, listings = _masks(folder, task), defaultdict[Path, Listing](Listing)
    tops = [own[0].path.relative_to(folder).parts[0] for key, own in masks.items() if key[1:]]
    of_sites = len(tops) == len(masks) > len(set(tops)) and not any(map(names.is_part_of_a_site, tops))
    of_sites = of_sites and not any(map(names.person_in, tops))
    cases = {}
    for key, own in masks.items():
        home = folder / own[0].path.relative_to(folder).parts[0] if of_sites else folder
        cases[key] = home, Case("/".join(key[of_sites:]) or stem(own[0].path), Source(own[0].path), own)
        listings[home].cases.append(cases[key][1])
    for home, listing in listings.items():
        if (home / "groups.csv").is_file():
            apply_groups(home / "groups.csv", listing)
    return {
        key: Pair(home.resolve().name, case.name, case.group or names.person_in(case.name) or case.name, case.masks, [])
        for key, (home, case) in cases.items()
    }, [warning for listing in listings.values() for warning in listing.warnings]
