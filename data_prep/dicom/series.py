"""Series of frames, alike for one file per slice and for enhanced multi-frame files."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset

from data_prep.dicom.files import DicomFile, open_dataset
from data_prep.errors import InputError, reading
from data_prep.limits import check_size


@dataclass
class Frame:
    path: Path
    dataset: Dataset = field(repr=False)
    index: int

    def get(self, keyword: str, group: str = "") -> Any:
        """An attribute from this frame's functional `group`, the shared one, or the file itself."""
        holders = [self.dataset]
        if group:
            own = self.dataset.get("PerFrameFunctionalGroupsSequence") or []
            shared = self.dataset.get("SharedFunctionalGroupsSequence") or []
            groups = [*own[self.index : self.index + 1], *shared[:1]]
            holders = [*(item.get(group)[0] for item in groups if item.get(group)), self.dataset]
        return next((value for holder in holders if (value := holder.get(keyword)) not in (None, "")), None)

    def number(self, keyword: str, group: str = "") -> float | None:
        try:
            return float(self.get(keyword, group))
        except (TypeError, ValueError):
            return None

    @cached_property
    def size(self) -> tuple[int, int]:
        return int(self.dataset.Columns), int(self.dataset.Rows)

    @cached_property
    def affine(self) -> np.ndarray | None:
        """(column, row, mm along the normal) to LPS, or None where the file gives no geometry."""
        position = self.get("ImagePositionPatient", "PlanePositionSequence")
        orientation = self.get("ImageOrientationPatient", "PlaneOrientationSequence")
        spacing = self.get("PixelSpacing", "PixelMeasuresSequence")
        if not (position and orientation and spacing):
            return None
        across, down = np.array(orientation, float).reshape(2, 3)
        affine = np.eye(4)
        # PixelSpacing gives the distance between rows first.
        affine[:3] = np.array([across * spacing[1], down * spacing[0], np.cross(across, down), position], float).T
        return affine if np.isfinite(affine).all() and abs(np.linalg.det(affine)) > 1e-12 else None

    @property
    def echo_time(self) -> float | None:
        return self.number("EchoTime") or self.number("EffectiveEchoTime", "MREchoSequence")

    @property
    def acquired(self) -> str:
        """A text that sorts by time."""
        date = self.get("AcquisitionDate") or self.get("SeriesDate") or self.get("StudyDate") or ""
        time = self.get("AcquisitionTime") or self.get("SeriesTime") or ""
        return str(self.get("AcquisitionDateTime") or f"{date}{time}").replace(":", "")


def frames_of(path: Path, dataset: Dataset) -> list[Frame]:
    count = int(dataset.get("NumberOfFrames") or 1)
    check_size(path, (dataset.Columns, dataset.Rows, count))
    return [Frame(path, dataset, index) for index in range(count)]


@dataclass
class Series:
    uid: str
    frames: list[Frame]
    damaged: list[Path]

    @property
    def number(self) -> str:
        number = self.frames[0].number("SeriesNumber")
        return "without a number" if number is None else f"{number:.0f}"

    @cached_property
    def parallel(self) -> list[Frame]:
        """The largest set of frames that share one orientation, size and spacing."""
        sets: list[tuple[np.ndarray, list[Frame]]] = []
        for frame in self.frames:
            if frame.affine is None:
                continue
            grid = np.array([*frame.affine[:3, :3].flat, *frame.size])
            match = next((members for other, members in sets if np.abs(grid - other).max() < 0.005), None)
            if match is None:
                sets.append((grid, [frame]))
            else:
                match.append(frame)
        return max((members for _, members in sets), key=len, default=[])


def load_series(files: Iterable[DicomFile]) -> list[Series]:
    found: dict[str, Series] = {}
    seen = set()
    damaged = []
    for file in files:
        if file.damaged:
            damaged.append(file.path)
        elif not file.is_mask:
            dataset = open_dataset(file.path)
            with reading(file.path, "DICOM"):
                uid = str(dataset.get("SeriesInstanceUID") or f"{file.path.parent}:{dataset.get('SeriesNumber')}")
                frames = frames_of(file.path, dataset)
                places = [None if frame.affine is None else frame.affine.tobytes() for frame in frames]
                # Some anonymisers give all slices one UID, so a copy must also lie in the same place.
                instance = (uid, dataset.get("SOPInstanceUID") or file.path, *places)
            if instance not in seen:
                seen.add(instance)
                found.setdefault(uid, Series(uid, [], [])).frames += frames
    for series in found.values():
        folders = {frame.path.parent for frame in series.frames}
        series.damaged = [path for path in damaged if path.parent in folders]
    if not found and damaged:
        raise damaged_file(damaged[0])
    return sorted(found.values(), key=lambda series: series.frames[0].number("SeriesNumber") or 0)


def damaged_file(path: Path) -> InputError:
    return InputError(f"{path}: is a truncated, damaged or unreadable DICOM file. Copy it again, or remove it.")
