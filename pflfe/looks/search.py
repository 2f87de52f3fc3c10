"""Two looks at a preprocessed scan: find the places that may hold the structure, then outline each closely."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
import torch
from monai.data import MetaTensor
from scipy import ndimage
from torch import Tensor

from pflfe.looks.viewer import Points, Viewer
from transforms.closer_look import Square
from transforms.grid import resized, spacing_of
from transforms.samples import without_metadata

if TYPE_CHECKING:
    from pflfe.looks.find_then_outline import FindThenOutline

CANDIDATE = 0.3  # a low bar, as the close look decides
_FEWEST_LOOKS, _MOST_LOOKS, _SETTLED = 2, 4, 1.15  # the last is a ratio of two windows' sides
_WORTH_A_LOOK = 0.25  # of the size of the part beside it
_AS_SURE = 0.05  # of confidence
_FIRST_LOOKS_SAY = 0.2  # the most that it adds to a candidate's confidence
AROUND_A_POINT = 1 / 16  # of the first look's field


@dataclass(frozen=True)
class Found:
    """On the preprocessed grid."""

    probabilities: np.ndarray
    passed_over: np.ndarray  # for each class: marked, but no part of the structure that was chosen
    squares: list[Square]  # where it looked closely; the first is the one that the checks see


@dataclass(frozen=True)
class _Outline:
    """A close look at one structure, which is all of the classes that touch each other there."""

    square: Square
    probabilities: np.ndarray
    part: np.ndarray
    confidences: dict[int, float]  # by the channel of each outermost class

    def piece(self, own: int) -> np.ndarray:
        return self.part & (self.probabilities[own] > 0.5)


class Search:
    def __init__(self, look: "FindThenOutline", image: MetaTensor, viewer: Viewer) -> None:
        self.look, self.grid, self.viewer, task = look, without_metadata(image).float(), viewer, viewer.task
        self.pixel_mm, self.shape = float(np.mean(spacing_of(image))), np.array(image.shape[-2:])
        within = task.regions(np.arange(1, len(task.classes) + 1))
        # For each outermost class's channel, that and the channels of the classes inside it.
        self.families = {own: np.flatnonzero(within[own]) for own, each in enumerate(task.classes) if not each.inside}

    def __call__(self, at: Points = ()) -> Found:
        """Where one part is kept of each outermost class, it is that `at` the last point, or the surest candidate."""
        scale = min(self.look.size * self.pixel_mm / self.look.field_mm, 1)
        whole = resized(self.grid, (self.shape * scale).round().clip(1).astype(int).tolist())
        # The first look only chooses places, so it does without mirrored passes.
        first = resized(self._infer(whole, mirror="none"), self.shape.tolist()).numpy()
        pointed = [each for each in (self._outline(self._seed(point)) for point in at) if each.part.any()]
        candidates = cache(partial(self._candidates, self._any_class(first)))
        if self.viewer.keeps_one_part:
            return self._one_of_each(first, pointed, candidates)
        if outlines := pointed + sorted(candidates(), key=partial(self._presence, first), reverse=True):
            closely = covered([each.square for each in outlines], first.shape[1:]).numpy()[0] > 0
            first = np.where(closely, np.max([each.probabilities for each in outlines], 0), first)
        return Found(first, np.zeros(first.shape, bool), [each.square for each in outlines])

    def _infer(self, view: Tensor, mirror: str | None = None) -> Tensor:
        return self.viewer.completed(self.viewer.infer(view, mirror).float().cpu())

    def _one_of_each(
        self, first: np.ndarray, pointed: list[_Outline], candidates: Callable[[], list[_Outline]]
    ) -> Found:
        probabilities, passed_over, squares = first.copy(), np.zeros(first.shape, bool), []
        for own, family in self.families.items():
            outlines = [each for each in pointed if each.confidences[own]][-1:] or candidates()
            if not outlines:
                continue
            best = max(outlines, key=partial(self._presence, first, own=own))
            # A second place that is as sure stays in the probabilities, and so makes the result doubtful.
            least = best.confidences[own] - _AS_SURE
            probabilities[family] = np.max(
                [each.probabilities[family] for each in outlines if each.confidences[own] >= least], 0
            )
            passed_over[family] = (probabilities[own] > 0.5) & ~best.piece(own)
            squares.append(best.square)
        return Found(probabilities, passed_over, squares)

    def _presence(self, first: np.ndarray, outline: _Outline, own: int | None = None) -> float:
        """How well it is believed to hold this class, or any. Seen closely, a rectal balloon can look as sure as the
        gland, so the first look has a say: it sees what lies around it.
        """
        if own is None:
            return max(self._presence(first, outline, each) for each in self.families)
        piece = outline.piece(own)
        return outline.confidences[own] + _FIRST_LOOKS_SAY * first[own][piece].sum() / max(piece.sum(), 1)

    def _any_class(self, probabilities: np.ndarray) -> np.ndarray:
        """Training frames the classes that touch as one structure. Where two meet, they share the probability."""
        return probabilities[list(self.families)].sum(0).clip(max=1)

    def middle(self) -> Square:
        """What the checks see of a scan in which nothing was found."""
        return Square.centred(self.shape / 2, min(self.look.field_mm / self.pixel_mm, self.shape.max()))

    def _seed(self, point: Sequence[float] | np.ndarray) -> np.ndarray:
        seed, middle = np.zeros(self.grid.shape[1:], bool), min(max(round(point[0]), 0), self.grid.shape[1] - 1)
        seed[middle] = dot(seed.shape[1:], point[1:], AROUND_A_POINT * self.look.field_mm / self.pixel_mm)
        return seed

    def _candidates(self, chances: np.ndarray) -> list[_Outline]:
        outlines: list[_Outline] = []
        count = self.look.candidates + len(self.families) - 1  # each class may lie apart
        waiting = heaviest(chances > CANDIDATE, chances, count)
        for part in islice(waiting, 2 * count):
            if _within_any(part, outlines) or _within_any((own := self._outline(part)).part, outlines):
                continue
            outlines.append(own)
            # A close look may see what the first missed, or took for one thing with its neighbour.
            closely = self._any_class(own.probabilities)
            others = heaviest((closely > 0.5) & ~own.part, closely, 1)
            waiting += [other for other in others if other.sum() > _WORTH_A_LOOK * own.part.sum()]
        return outlines

    def _outline(self, part: np.ndarray) -> _Outline:
        """Each look centres and sizes the next."""
        following = self._around(part)
        for number in range(1, _MOST_LOOKS + 1):
            square = following
            found = square.put_back(self._infer(square.view(self.grid, self.look.size)), self.grid.shape).numpy()
            # Not the largest part: the window runs through every slice, and may hold something larger.
            if not (parts := heaviest(self._any_class(found) > 0.5, part, 1)):
                return _Outline(square, found, np.zeros_like(part), dict.fromkeys(self.families, 0))
            following = self._around(part := parts[0])
            if number >= _FEWEST_LOOKS and 1 / _SETTLED < following.side / square.side < _SETTLED:
                break
        # What is marked elsewhere in the window is left out, or a larger neighbour would count against this one.
        within = {own: found[own] * (part | (found[own] <= 0.5)) for own in self.families}
        confidences = {own: self.viewer.confidence(each, each > 0.5) or 0 for own, each in within.items()}
        return _Outline(square, found, part, confidences)

    def _around(self, part: np.ndarray) -> Square:
        return self.look.around(ndimage.find_objects(part.any(0).view(np.uint8))[0], self.pixel_mm)


def dot(shape: Sequence[int], centre: Sequence[float] | np.ndarray, radius: float) -> np.ndarray:
    rows, columns = np.indices(shape, sparse=True)
    return np.hypot(rows - centre[0], columns - centre[1]) <= max(radius, 1)


def covered(squares: list[Square], shape: tuple[int, ...]) -> Tensor:
    """One channel, which is 1 in any of the squares."""
    masks = [square.put_back(torch.ones(1, 1, square.side, square.side), shape) for square in squares]
    return torch.stack(masks).amax(0).expand(1, *shape)


def _within_any(part: np.ndarray, outlines: list[_Outline]) -> bool:
    return any(np.count_nonzero(part & each.part) > np.count_nonzero(part) / 2 for each in outlines)


def heaviest(marked: np.ndarray, weights: np.ndarray, count: int) -> list[np.ndarray]:
    """At most so many of the connected parts that have any weight, the heaviest first."""
    numbered = ndimage.label(marked)[0]
    totals = np.bincount(numbered[marked], weights[marked])
    return [numbered == number for number in np.argsort(-totals, kind="stable")[:count] if totals[number] > 0]
