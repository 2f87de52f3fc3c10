"""From a scan to labels on its own grid. Test scores and clinical results both come this way."""

import copy
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any

import numpy as np
from monai.data import MetaTensor
from monai.inferers import PatchInferer, SimpleInferer, SlidingWindowInferer
from torch import Tensor, nn

from data_prep.class_maps import ClassMaps, are_many, peak_of
from data_prep.errors import explained
from data_prep.scan import Scan
from data_prep.schema import convert
from data_prep.task import Task
from pflfe.clinic.features import Noted
from pflfe.clinic.held_out import HeldOut, confidence
from pflfe.clinic.large_volumes import coarsened
from pflfe.clinic.padding import without_padding
from pflfe.looks import Patches, WholeImage, way_of_looking
from pflfe.looks.viewer import Points, Seen, Viewer
from pflfe.memory import release_memory
from pflfe.networks.blocks_of_a_view import Window, in_blocks, is_too_large
from pflfe.networks.inferer import Mirror, NeighbourInferer, ViewInferer, VolumeInferer
from pflfe.networks.outputs import ClassLogits
from transforms.postprocessing import Postprocessing
from transforms.preprocessing import Preprocessing
from transforms.samples import as_sample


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
    on_grid: Any = None  # the probabilities on the network's grid, if the confidence is to be taken there

    def confidences(self, task: Task) -> dict[str, float | None]:
        """Give the Dice that the model expects of each class that it has learned."""
        classes = enumerate(zip(task.class_names, task.regions(self.labels), strict=True))
        return {name: self._confidence(index, region) for index, (name, region) in classes if name not in self.missing}

    def _confidence(self, index: int, region: np.ndarray) -> float | None:
        """Resampling blurs the probabilities, which says nothing of the outline. `on_grid` undoes what that costs."""
        # The usual threshold has left this peak of a large scan, so no map is made again.
        box, chances, total = peak_of(self.probabilities, index, 0.5)
        if np.count_nonzero(region[box]) == np.count_nonzero(region):
            sure = confidence(chances, region[box], total)
        else:
            sure = confidence(self.probabilities[index], region)
        if sure is None or self.on_grid is None:
            return sure
        own = self.on_grid[index].float().cpu().numpy()
        sharp, blurred = confidence(own, own > 0.5), confidence(chances, chances > 0.5, total)
        return min(sure * sharp / blurred, 1.0) if sharp and blurred else sure

    @classmethod
    def drawn(cls, labels: np.ndarray, task: Task, missing: Collection[str]) -> "Prediction":
        """Wrap a person's mask as a prediction whose field of view is the whole scan."""
        return cls(
            labels, task.regions(labels), MetaTensor([]), lambda: np.ones(labels.shape, bool), missing, by_a_person=True
        )


class Segmenter:
    def __init__(
        self,
        task: Task,
        preprocessing: Any,
        inferer: Any,
        postprocessing: Any,
        closer_look: WholeImage | None = None,
        neighbours: int | None = None,
        mirror: str | None = None,
    ) -> None:
        """MONAI's inferers take batches, so ours feeds them slices or patches, with `neighbours` and `mirror`."""
        self.task, self.closer_look = task, closer_look
        self.preprocessing = Preprocessing(preprocessing, pictures=task.kind == "picture")
        self.postprocessing = Postprocessing(postprocessing, task)
        self.inferer, self.neighbours = inferer, neighbours or 0
        self.bfloat16 = isinstance(inferer, NeighbourInferer | ViewInferer) and inferer.bfloat16
        takes_batches = isinstance(inferer, SimpleInferer | SlidingWindowInferer | PatchInferer | ViewInferer)
        self.window = inferer if takes_batches else None
        self.mirror: Mirror = convert(mirror or "none", Mirror, "mirror") if takes_batches else "none"
        self.missing: Collection[str] = ()
        self.drops_padding = False
        self.undoes_blur = True
        self._checked = False

    def without(self, classes: Collection[str]) -> "Segmenter":
        """Copy this segmenter for a network that never learned these classes."""
        narrowed = copy.copy(self)
        narrowed.missing = classes
        return narrowed

    def segment(self, network: nn.Module, scan: Scan) -> np.ndarray:
        working = coarsened(scan)
        return working.restored(self.predict(network, working.scan).labels)

    def predict(self, network: nn.Module, scan: Scan, at: Points = ()) -> Prediction:
        """Run inference on a scan. A model that looks twice also takes its second look `at` these voxels."""
        predict = partial(self._predict, network)
        return without_padding(predict, scan, at) if self.drops_padding else predict(scan, at)

    def _predict(self, network: nn.Module, scan: Scan, at: Points) -> Prediction:
        logits = ClassLogits(network, self.task, self.window).eval()
        viewer = Viewer(
            as_sample(scan),
            self.task,
            self.preprocessing,
            partial(self._infer, logits),
            self._completed,
            partial(self._labels, logits, scan),
            confidence,
            self.postprocessing.keeps_one_part,
            partial(self._infer_whole, logits),
        )
        seen = (look := way_of_looking(self.closer_look, self.task, logits.spatial_dims)).infer(viewer, at)
        # Patches show some scans as they are and others resampled. The other ways resample every scan alike.
        on_grid = seen.on_grid if self.undoes_blur and isinstance(look, Patches) else None
        found = viewer.labels(seen), seen.probabilities, seen.image, seen.where
        if isinstance(seen.probabilities, ClassMaps):
            release_memory()
        return Prediction(*found, self.missing, seen.unconfirmed, bfloat16=self.bfloat16, on_grid=on_grid)

    def _labels(self, network: ClassLogits, scan: Scan, seen: Seen) -> np.ndarray:
        if not self._checked:  # only a pass shows whether the network has a background channel
            self.preprocessing.check_round_trip(scan, with_label=False)
            self.postprocessing.check(scan.shape, scan.affine, background=network.background)
            self._checked = True
        chosen = seen.probabilities if seen.passed_over is None else np.where(seen.passed_over, 0, seen.probabilities)
        return self.postprocessing(chosen, scan.affine, background=network.background)

    def _infer(self, network: ClassLogits, image: Tensor, mirror: Mirror | None = None) -> Tensor:
        inferer = self._feeder(network.spatial_dims, mirror or self.mirror)
        with explained(
            "'inferer' failed", "It must fit the network: for a 3D one, a SlidingWindowInferer of 'patch_size'."
        ):
            return inferer(image.to(next(network.parameters()).device).float(), network)

    def _infer_whole(self, network: ClassLogits, image: Tensor) -> Any:
        feeder = self._feeder(network.spatial_dims, self.mirror)
        passes = len(feeder.mirrors) if isinstance(feeder, VolumeInferer) else 1  # slices are mirrored a few at a time
        if is_too_large(self.task, image.shape[1:], passes) and (window := self._window_of(feeder, image)):
            return in_blocks(partial(self._infer, network), image, window, self.task, passes)
        if are_many(len(self.task.classes), image.shape[1:]):
            release_memory()
        return self._infer(network, image)

    def _window_of(self, feeder: Any, image: Tensor) -> Window:
        """Give the sliding window's size and step along each axis, or none if the network may need the whole image."""
        sliding = []
        if isinstance(self.window, ViewInferer):
            sliding = [(side, max(int(side * (1 - self.window.overlap)), 1)) for side in self.window.patch_size or ()]
        if isinstance(feeder, NeighbourInferer):
            return [(1 + 2 * feeder.neighbours, 1), *(sliding[-2:] or ((length, length) for length in image.shape[2:]))]
        return sliding

    def _feeder(self, dims: int, mirror: Mirror) -> Any:
        """Choose the inferer that is given the whole image, and cuts it into batches."""
        if self.window is None:
            return self.inferer
        return VolumeInferer(mirror) if dims == 3 else NeighbourInferer(self.neighbours, mirror)

    def _completed(self, probabilities: Any) -> Any:
        """A class that the network never learned is made of those inside it. A tensor is changed in place."""
        if self.missing and isinstance(probabilities, ClassMaps):
            return ClassMaps(len(probabilities), probabilities.shape[1:], partial(self._completed_one, probabilities))
        for name in (name for name in reversed(self.task.class_names) if name in self.missing):
            inner = [self.task.label_of(target.name) - 1 for target in self.task.inner(name)]
            probabilities[self.task.label_of(name) - 1] = probabilities[inner].amax(0) if inner else 0
        return probabilities

    def _completed_one(self, maps: ClassMaps, index: int) -> np.ndarray:
        if (name := self.task.class_names[index]) not in self.missing:
            return maps[index]
        inner = (self._completed_one(maps, self.task.label_of(target.name) - 1) for target in self.task.inner(name))
        return reduce(np.maximum, inner, np.zeros(maps.shape[1:], np.float32))
