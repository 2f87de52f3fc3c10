"""Find the scans under a path, without reading their pixels."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from data_prep.dicom.files import DicomFile, identify
from data_prep.errors import InputError
from data_prep.limits import check_count
from data_prep.progress import progress
from data_prep.readers.pictures import PICTURE_SUFFIXES
from data_prep.readers.volumes import VOLUME_SUFFIXES

SUFFIXES = {"volume": (*VOLUME_SUFFIXES, ".zip"), "picture": PICTURE_SUFFIXES}
FORMATS = {"volume": "DICOM, NIfTI, MetaImage or NRRD volume", "picture": "PNG, JPEG, TIFF, BMP or DICOM picture"}
_EXTENSIONS = (*VOLUME_SUFFIXES, *PICTURE_SUFFIXES, ".zip", ".dcm", ".dicom")
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information")


@dataclass(frozen=True)
class Source:
    """One scan on disk: a file, or the DICOM files of one study and the folder that holds them."""

    path: Path
    dicom: tuple[DicomFile, ...] = ()

    @property
    def files(self) -> list[Path]:
        return [file.path for file in self.dicom] or [self.path]


@dataclass
class Contents:
    """What lies under a folder: files in the task's formats, DICOM files, and tables."""

    files: list[Path]
    dicom: list[DicomFile]
    tables: list[Path]

    def under(self, folder: Path) -> "Contents":
        return Contents(
            [path for path in self.files if path.is_relative_to(folder)],
            [file for file in self.dicom if file.path.is_relative_to(folder)],
            [path for path in self.tables if path.is_relative_to(folder)],
        )


def stem(path: Path) -> str:
    """The name without the extensions that we know; other dots, as in a UID, stay."""
    extension = next((suffix for suffix in _EXTENSIONS if path.name.lower().endswith(suffix)), "")
    return path.name[: len(path.name) - len(extension)]


def survey(root: Path, kind: str) -> Contents:
    if not root.exists():
        raise InputError(f"{root}: no such file or folder. Check the path.")
    paths = []
    for path in _walk(root) if root.is_dir() else [root]:
        paths.append(path)
        check_count(root, len(paths))
    contents = Contents([], [], [])
    for path in progress(paths, "Listing files", len(paths)):
        name = path.name.lower()
        if name.endswith(SUFFIXES[kind]):
            contents.files.append(path)
        elif name.endswith((".csv", ".tsv")):
            contents.tables.append(path)
        elif file := identify(path):
            if kind == "volume":
                contents.dicom.append(file)
            elif not file.is_mask:
                contents.files.append(path)
    return contents


def find_sources(root: Path, kind: str) -> list[Source]:
    contents = survey(root, kind)
    studies = [study for study in group_studies(contents.dicom) if not all(file.is_mask for file in study.dicom)]
    sources = sorted([*map(Source, contents.files), *studies], key=lambda source: source.path)
    if not sources:
        raise InputError(f"{root}: holds no {FORMATS[kind]}. Check the path, and that the task fits the data.")
    return sources


def group_studies(files: Iterable[DicomFile]) -> list[Source]:
    studies: dict[object, list[DicomFile]] = defaultdict(list)
    in_folder: dict[Path, set[object]] = defaultdict(set)
    damaged = []
    for file in files:
        if file.damaged:
            damaged.append(file)
            continue
        key = (file.patient, file.study or file.path.parent)
        studies[key].append(file)
        in_folder[file.path.parent].add(key)
    # A damaged file cannot say where it belongs, so it goes with its neighbours.
    for file in damaged:
        for neighbour in in_folder[file.path.parent] or [file.path.parent]:
            studies[neighbour].append(file)
    return [Source(_home(study), tuple(study)) for study in studies.values()]


def _home(files: list[DicomFile]) -> Path:
    images = [file for file in files if not file.is_mask] or files
    return Path(os.path.commonpath([file.path for file in images]))


def _walk(root: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: cannot be listed ({error.strerror}). Make it readable, or move it away.")

    for folder, folders, names in os.walk(root, followlinks=True, onerror=refuse):
        here = Path(folder)
        if here.is_symlink() and any(here.resolve() == parent.resolve() for parent in here.parents):
            folders.clear()  # a link back to an ancestor would never end
            continue
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in _SYSTEM_FOLDERS)
        yield from (here / name for name in sorted(names) if not name.startswith("."))
