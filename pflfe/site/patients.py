"""How many patients a stage's steps rest on."""

from collections import deque
from dataclasses import dataclass, field

import numpy as np

_COUNTS = 0.1  # a step's learning rate, as a share of the first step's


@dataclass
class Draw:
    """The batches of one `Site.fit`. Their first items are of different patients, so that chance never gives fewer."""

    patients: np.ndarray  # of each item that may be drawn
    fewest: int
    counted: set[str] = field(default_factory=set)  # the patients of the steps that were large enough to matter
    _drawn: set[str] = field(default_factory=set)
    _waiting: deque[np.ndarray] = field(default_factory=deque)  # the patients of batches that were drawn ahead
    _first_rate: float | None = None

    def varied(self, index: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        index = index.copy()
        for place, item in enumerate(index):
            repeats = len(self._drawn) < self.fewest and self.patients[item] in self._drawn
            if repeats and len(others := np.flatnonzero(~np.isin(self.patients, [*self._drawn]))):
                index[place] = rng.choice(others)
            self._drawn.add(str(self.patients[index[place]]))
        self._waiting.append(self.patients[index])
        return index

    def stepped(self, rate: float) -> None:
        """A schedule that falls at once would leave the update to the first batch alone."""
        self._first_rate = rate if self._first_rate is None else self._first_rate
        batch = self._waiting.popleft()
        if rate >= _COUNTS * self._first_rate:
            self.counted.update(batch.tolist())
