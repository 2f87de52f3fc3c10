"""Pair the images of a BIDS data set with the masks among its derivatives, by subject and session."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from data_prep.readers.masks import MaskFile
from data_prep.readers.sources import Source, stem
from data_prep.sites.cases import Case, Listing
from data_prep.sites.names import is_mask_word
from data_prep.task import Task, plain

DESCRIPTION = "dataset_description.json"
_OF_A_MASK = ("label", "desc", "seg", "space", "res")  # the entities that need not be its image's
_PLANES = {"ax": "axial", "tra": "axial", "cor": "coronal", "sag": "sagittal"}


@dataclass(frozen=True)
class _File:
    path: Path
    entities: dict[str, str]
    words: list[str]  # as in sub-01_T2w_seg

    @classmethod
    def of(cls, path: Path) -> "_File":
        parts = stem(path).split("_")
        pairs = (part.partition("-") for part in parts if "-" in part)
        return cls(path, {key: value for key, _, value in pairs}, [plain(part) for part in parts if "-" not in part])

    @property
    def is_mask(self) -> bool:
        return any(word == "dseg" or is_mask_word(word) for word in self.words)

    def lies_on(self, image: "_File") -> bool:
        """Its name agrees with all that the image's says, and names no other sequence."""
        shared = self.entities.keys() & image.entities.keys() - set(_OF_A_MASK)
        named = {word for word in self.words if word != "dseg" and not is_mask_word(word)}
        return all(self.entities[key] == image.entities[key] for key in shared) and (
            not named or bool(named & {*image.words})
        )


def pair_bids(root: Path, home: Path, paths: Sequence[Path], task: Task, listing: Listing) -> None:
    """`home` holds the description, and `paths` are the files under it."""
    files = [_File.of(path) for path in paths if path.name.startswith("sub-")]
    masks = [file for file in files if file.is_mask]
    raw = [file for file in files if not file.is_mask and file.path.relative_to(home).parts[0].startswith("sub-")]
    images = _wanted(raw, masks, task)
    if len(sequences := {image.words[-1] for image in images if image.words}) > 1:
        listing.faults.append(
            f"{home}: holds the sequences {', '.join(sorted(sequences))}, and the task does not say which it takes. "
            "Name it in the task's 'channels', or list the pairs in a cases.csv."
        )
        return
    cases: dict[Path, Case] = {}
    by_subject: dict[str, list[_File]] = defaultdict(list)
    for image in images:
        person = f"{home.relative_to(root).as_posix()}/sub-{image.entities['sub']}"
        cases[image.path] = Case(image.path.relative_to(root).as_posix(), Source(image.path), folder=person)
        by_subject[image.entities["sub"]].append(image)
    unused = set(paths) - cases.keys()
    for mask in masks:
        structure = mask.entities.get("label") or mask.entities.get("desc", "")
        target = next((each.name for each in task.classes if each.answers_to(structure)), None)
        owners = [image for image in by_subject[mask.entities["sub"]] if mask.lies_on(image)]
        if ("label" in mask.entities and not target) or (not owners and any(map(mask.lies_on, raw))):
            continue
        unused.discard(mask.path)
        if len(owners) == 1:
            cases[owners[0].path].masks.append(MaskFile(mask.path, target))
        else:
            problem = "could belong to several images" if owners else "has no image"
            listing.faults.append(f"{mask.path}: this mask {problem}. Name its session and run, or use a cases.csv.")
    listing.cases += cases.values()
    if unused:
        what = "of other sequences, structures or derivatives"
        listing.warnings.append(f"{min(unused)}: {len(unused)} file(s) {what} were passed over.")


def _wanted(raw: list[_File], masks: list[_File], task: Task) -> list[_File]:
    """Of the task's sequence and plane. A task that names none takes the sequence that the masks name."""

    def in_plane(image: _File) -> bool:
        said = (plane for start, plane in _PLANES.items() if image.entities.get("acq", "").lower().startswith(start))
        return not task.series.plane or next(said, task.series.plane) == task.series.plane

    stated = task.spellings()[0] if task.channels or task.series.weighting else set()
    named = stated or {word for mask in masks for word in mask.words} & {word for each in raw for word in each.words}
    return [image for image in raw if in_plane(image) and (not named or named & {*image.words})]
