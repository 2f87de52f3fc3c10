"""From a scan to labels on its own grid. Test scores and clinical results both come this way."""

import copy
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.inferers import PatchInferer, SimpleInferer, SlidingWindowInferer
from torch import Tensor, nn

from data_prep.errors import InputError, explained
from data_prep.scan import Scan
from data_prep.schema import convert
from data_prep.task import Task
from pflfe.clinic.features import Noted
from pflfe.clinic.held_out import HeldOut, confidence
from pflfe.clinic.large_volumes import coarsened
from pflfe.clinic.search import Points, Search, confirmed, covered, dot
from pflfe.networks.inferer import Mirror, NeighbourInferer, ViewInferer, VolumeInferer
from pflfe.networks.outputs import ClassLogits
from transforms.closer_look import CloserLook
from transforms.postprocessing import Postprocessing
from transforms.preprocessing import Preprocessing
from transforms.samples import Sample, as_sample, in_place_of, without_metadata


@dataclass(frozen=True)
class Prediction:
    labels: np.ndarray
    probabilities: np.ndarray  # a channel per class on the scan's grid, before post-processing
    image: MetaTensor  # the view that the checks see
    field_of_view: Callable[[], np.ndarray]  # true where it looked
    missing: Collection[str] = ()  # the classes that the model lacks
    unconfirmed: bool = False  # it noticed a region, and did not outline it
    by_a_person: bool = False
    noted: Noted | None = None
    bfloat16: bool = False  # the checks compute as the outline was computed
    held_out: Mapping[str, HeldOut] = field(default_factory=dict)  # what is usual for each class

    def confidences(self, task: Task) -> dict[str, float | None]:
        """The Dice that the model expects of each class that it has learned."""
        classes = zip(task.class_names, self.probabilities, task.regions(self.labels), strict=True)
        return {name: confidence(chances, region) for name, chances, region in classes if name not in self.missing}

    @classmethod
    def drawn(cls, labels: np.ndarray, task: Task, missing: Collection[str]) -> "Prediction":
        """By a person, who saw the whole scan."""
        return cls(
            labels, task.regions(labels), MetaTensor([]), lambda: np.ones(labels.shape, bool), missing, by_a_person=True
        )


@dataclass
class _Seen:
    """On the scan's grid, before post-processing."""

    probabilities: np.ndarray
    image: MetaTensor
    where: Callable[[], np.ndarray]
    passed_over: np.ndarray | None = None  # marked, and not to be outlined
    unconfirmed: bool = False


class Segmenter:
    def __init__(
        self,
        task: Task,
        preprocessing: Any,
        inferer: Any,
        postprocessing: Any,
        closer_look: CloserLook | None = None,
        neighbours: int | None = None,
        mirror: str | None = None,
    ) -> None:
        """An inferer of MONAI's takes batches, so ours feeds it, with `neighbours` and `mirror`."""
        self.task, self.closer_look = task, closer_look
        self.preprocessing = Preprocessing(preprocessing, pictures=task.kind == "picture")
        self.postprocessing = Postprocessing(postprocessing, task)
        self.inferer, self.neighbours = inferer, neighbours or 0
        self.bfloat16 = isinstance(inferer, NeighbourInferer | ViewInferer) and inferer.bfloat16
        takes_batches = isinstance(inferer, SimpleInferer | SlidingWindowInferer | PatchInferer | ViewInferer)
        self.window = inferer if takes_batches else None
        self.mirror: Mirror = convert(mirror or "none", Mirror, "mirror") if takes_batches else "none"
        self.missing: Collection[str] = ()
        self._checked = False

    def without(self, classes: Collection[str]) -> "Segmenter":
        """For a network that never learned these classes."""
        narrowed = copy.copy(self)
        narrowed.missing = classes
        return narrowed

    def segment(self, network: nn.Module, scan: Scan) -> np.ndarray:
        working = coarsened(scan)
        return working.restored(self.predict(network, working.scan).labels)

    def predict(self, network: nn.Module, scan: Scan, at: Points = ()) -> Prediction:
        """A model with a `closer_look` also looks `at` these voxels."""
        whole, logits = as_sample(scan), ClassLogits(network, self.task, self.window).eval()
        look = self.closer_look
        if look and look.size:
            seen = self._search(logits, scan, whole, look, at)
        else:
            seen = self._one_pass(logits, scan, whole)
        if not self._checked:
            self.preprocessing.check_round_trip(scan, with_label=False)
            self.postprocessing.check(scan.shape, scan.affine, background=logits.background)
            self._checked = True
        if look and not look.size and scan.affine is None:
            seen = self._look_again(logits, scan, whole, look, seen, at)
        found = self._labels(logits, scan, seen), seen.probabilities, seen.image, seen.where
        return Prediction(*found, self.missing, seen.unconfirmed, bfloat16=self.bfloat16)

    def _one_pass(
        self,
        network: ClassLogits,
        scan: Scan,
        sample: Sample,
        crop: CloserLook | None = None,
        flip: tuple[int, ...] = (),
    ) -> _Seen:
        image = self.preprocessing(sample)["image"]
        on_grid = self._infer(network, without_metadata(image).flip(flip)).flip(flip)
        return self._seen(scan, image, on_grid, torch.ones(()).expand(1, *image.shape[1:]), crop)

    def _search(self, network: ClassLogits, scan: Scan, sample: Sample, look: CloserLook, at: Points) -> _Seen:
        image, single = self.preprocessing(sample)["image"], self.postprocessing.keeps_one_part

        def infer(view: Tensor, mirror: Mirror | None = None) -> Tensor:
            return self._completed(self._infer(network, view, mirror).float().cpu())

        search = Search(look, image, self.task, infer, glance=partial(infer, mirror="none"))
        to_grid = np.linalg.solve(image.affine.numpy(), sample["image"].affine.numpy())
        points = [(to_grid @ [*[*each, 0][:3], 1])[:3] for each in at]
        found, shape = search(points, single=single), image.shape[1:]
        looked = covered(found.squares, shape) if found.squares and single else torch.ones(()).expand(1, *shape)
        seen = self._seen(scan, image, torch.from_numpy(found.probabilities), looked)
        seen.image = in_place_of(image, (found.squares or [search.middle()])[0].view(search.grid, look.size))
        if found.passed_over.any():
            seen.passed_over = self._to_scan_grid(scan, image, torch.from_numpy(found.passed_over).float()) > 0
        return seen

    def _look_again(
        self, network: ClassLogits, scan: Scan, whole: Sample, look: CloserLook, first: _Seen, at: Points
    ) -> _Seen:
        """At a picture's own pixels."""

        def closely(region: np.ndarray) -> _Seen | None:
            flip = (-1,) if look.mirrored else ()
            if square := look.crop(region):
                return self._one_pass(network, scan, look.cut(whole, square), look, flip)
            return self._one_pass(network, scan, whole, flip=flip) if flip and region.any() else None

        if not look.candidates:
            first = (closely(dot(scan.shape, at[-1], min(scan.shape) / 8)) if at else None) or first
            return closely(self._labels(network, scan, first) > 0) or first

        def with_its_place(part: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
            return (seen.probabilities, seen.where()) if (seen := closely(part)) else None

        probabilities, passed_over, unconfirmed = confirmed(look, first.probabilities, with_its_place, at)
        return _Seen(probabilities, first.image, first.where, passed_over, unconfirmed)

    def _seen(
        self, scan: Scan, image: MetaTensor, on_grid: Tensor, looked: Tensor, crop: CloserLook | None = None
    ) -> _Seen:
        # Back to the scan's grid first, and only then a threshold: the outline keeps the scan's resolution.
        probabilities = self._completed(torch.from_numpy(self._to_scan_grid(scan, image, on_grid, crop))).numpy()
        return _Seen(probabilities, image, lambda: self._to_scan_grid(scan, image, looked.contiguous(), crop)[0] > 0.5)

    def _to_scan_grid(
        self, scan: Scan, image: MetaTensor, values: Tensor, crop: CloserLook | None = None
    ) -> np.ndarray:
        back = self.preprocessing.inverse(values, image)
        back = crop.inverse({"image": back})["image"] if crop else back
        if back.shape[1:] != scan.shape:
            raise InputError("'preprocessing' changes the grid in a step that cannot be undone. Remove that step.")
        return without_metadata(back).float().cpu().numpy()

    def _labels(self, network: ClassLogits, scan: Scan, seen: _Seen) -> np.ndarray:
        chosen = seen.probabilities if seen.passed_over is None else np.where(seen.passed_over, 0, seen.probabilities)
        return self.postprocessing(chosen, scan.affine, background=network.background)

    def _infer(self, network: ClassLogits, image: Tensor, mirror: Mirror | None = None) -> Tensor:
        inferer = self._feeder(network.spatial_dims, mirror or self.mirror)
        with explained(
            "'inferer' failed", "It must fit the network: for a 3D one, a SlidingWindowInferer of 'patch_size'."
        ):
            return inferer(image.to(next(network.parameters()).device).float(), network)

    def _feeder(self, dims: int, mirror: Mirror) -> Any:
        """What is given the whole image."""
        if self.window is None:
            return self.inferer
        return VolumeInferer(mirror) if dims == 3 else NeighbourInferer(self.neighbours, mirror)

    def _completed(self, probabilities: Tensor) -> Tensor:
        """In place. A class that the network never learned is made of those inside it."""
        for name in (name for name in reversed(self.task.class_names) if name in self.missing):
            inner = [self.task.label_of(target.name) - 1 for target in self.task.inner(name)]
            probabilities[self.task.label_of(name) - 1] = probabilities[inner].amax(0) if inner else 0
        return probabilities
