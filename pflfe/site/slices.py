"""A site's scans, preprocessed once into files that are mapped into memory a batch at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

import numpy as np
import torch

from data_prep.errors import InputError
from data_prep.progress import progress
from data_prep.sites.datalist import PreparedCase, PreparedSite
from pflfe.networks.inferer import neighbourhoods
from pflfe.site.settings import Settings
from transforms.batch import Batch
from transforms.samples import Sample, plain

Views = Callable[[PreparedCase], list[Sample]]


class Source(Protocol):
    """What batches are drawn from."""

    def count(self, *, labelled: bool = True) -> int: ...

    def take(self, index: np.ndarray, device: torch.device, *, labelled: bool = True) -> Batch: ...


class SliceFile:
    """Slices of one shape, one after another on disk."""

    def __init__(self, path: Path, dtype: type) -> None:
        self.path, self.dtype = path, dtype
        self.count = 0
        self.shape: tuple[int, ...] = ()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"")

    def append(self, channels_first: torch.Tensor) -> None:
        slices: np.ndarray = plain(channels_first).transpose(0, 1).numpy().astype(self.dtype, order="C")
        if self.count and slices.shape[1:] != self.shape:
            raise InputError("'preprocessing' must give every slice one size. End it with transforms.Resize.")
        with self.path.open("ab") as stream:
            stream.write(slices.data)
        self.count, self.shape = self.count + len(slices), slices.shape[1:]

    def __getitem__(self, index: np.ndarray) -> torch.Tensor:
        # Mapped anew each time, so that pages read earlier do not count against the process.
        return torch.from_numpy(np.memmap(self.path, self.dtype, "r", shape=(self.count, *self.shape))[index])


@dataclass
class Slices:
    """Labelled slices come first, so that image i has label i."""

    images: SliceFile
    labels: SliceFile
    neighbours: int
    scans: list[np.ndarray] = field(default_factory=list)  # the slices of each labelled scan's first view
    coarsest_pixel_mm: float | None = None  # among the scans as they were acquired
    widest_slice_mm: float | None = None
    context: np.ndarray = field(init=False)

    def fill(self, cases: Iterable[list[Sample]]) -> "Slices":
        context = [np.empty((0, 2 * self.neighbours + 1), int)]
        for views in cases:
            for view in views:
                start, count = self.images.count, view["image"].shape[1]
                context.append(start + neighbourhoods(count, self.neighbours))
                self.images.append(view["image"])
                if "pixel_mm" in view:
                    self.coarsest_pixel_mm = max(self.coarsest_pixel_mm or 0, view["pixel_mm"])
                    self.widest_slice_mm = max(self.widest_slice_mm or 0, view["slice_mm"])
                if "label" in view:
                    self.labels.append((plain(view["label"]).clamp(0, 1) * 255).round())
                    self.scans += [start + np.arange(count)] if view is views[0] else []
        self.context = np.concatenate(context)
        return self

    def count(self, *, labelled: bool = True) -> int:
        return self.labels.count if labelled else self.images.count

    def take(self, index: np.ndarray, device: torch.device, *, labelled: bool = True) -> Batch:
        batch = {"image": self.images[self.context[index]].flatten(1, 2).to(device, non_blocking=True).float()}
        if labelled:
            batch["label"] = self.labels[index].to(device, non_blocking=True) / 255
        return batch


@dataclass
class Pooled:
    """Several sites' slices as one set."""

    parts: Sequence[Slices]

    def count(self, *, labelled: bool = True) -> int:
        return sum(part.count(labelled=labelled) for part in self.parts)

    def take(self, index: np.ndarray, device: torch.device, *, labelled: bool = True) -> Batch:
        batches = []
        for part in self.parts:
            count = part.count(labelled=labelled)
            if count:
                batches.append(part.take(index[(index >= 0) & (index < count)], device, labelled=labelled))
            index = index - count
        return {key: torch.cat([batch[key] for batch in batches]) for key in batches[0]}


def cached(cases: Iterable[list[Sample]], folder: Path, neighbours: int) -> Slices:
    return Slices(SliceFile(folder / "images", np.float16), SliceFile(folder / "labels", np.uint8), neighbours).fill(
        cases
    )


def cache_site(site: PreparedSite, settings: Settings, views: Views, folder: Path) -> tuple[Slices, Slices]:
    """The training slices, unlabelled ones included, and the validation slices."""

    def cache(name: str, cases: Sequence[PreparedCase]) -> Slices:
        shown = progress(map(views, cases), f"Preprocessing {site.name}", len(cases))
        return cached(shown, folder / name, settings.neighbours)

    validation = site.section("validation", settings.fold)
    return cache("training", training_cases(site, settings)), cache("validation", validation)


def training_cases(site: PreparedSite, settings: Settings) -> list[PreparedCase]:
    """Those with a mask first. The seed draws the `labelled_patients` who keep theirs."""
    fold = settings.fold
    labelled, unlabelled = site.section("training", fold), site.section("unlabelled", fold)
    if not labelled + unlabelled:
        raise InputError(
            f"{site.folder}: has no training case in fold {fold}. Prepare it with fewer --folds, or add cases."
        )
    patients = sorted({case.group for case in labelled})
    kept = set(np.random.default_rng(settings.seed).permutation(patients)[: settings.labelled_patients])
    hidden = [replace(case, label=None) for case in labelled if case.group not in kept]
    return [*(case for case in labelled if case.group in kept), *hidden, *unlabelled]


def shuffled(count: int, batch_size: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Full batches without end; no slice returns before all have been drawn."""
    waiting = np.empty(0, int)
    while True:
        while len(waiting) < batch_size:
            waiting = np.concatenate([waiting, rng.permutation(count)])
        yield waiting[:batch_size]
        waiting = waiting[batch_size:]
