"""What a site's held-out cases say of its model: which confidence is too low, and how far a volume may be off.

A site has only a handful of them, so one number is fitted: how much larger the real error is than the expected one.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

KEY = "held_out"  # in a bundle's reference.json
# Two outlines with a Dice of D differ in the logarithm of their volumes by at most about 2 (1 - D).
_REACH = 1.8  # a little less, chosen on the tuning patients
Trial = tuple[float | None, float]  # a case's confidence, and the Dice of its whole outline


def confidence(probabilities: np.ndarray, regions: np.ndarray) -> float | None:
    """The Dice that the model expects of its own mask, over the classes that it found. None for an empty mask.

    The probabilities are means over mirrored passes and an ensemble's members, so their disagreement lowers it.
    """
    expected = [
        2 * chance[region].sum(dtype=float) / (chance.sum(dtype=float) + np.count_nonzero(region))
        for chance, region in zip(probabilities, regions, strict=True)
        if region.any()
    ]
    return float(np.mean(expected)) if expected else None


@dataclass(frozen=True)
class HeldOut:
    cases: int  # 0 for the recipe's own figure
    overconfidence: float  # the sum of 1 - Dice, over that of 1 - confidence

    @classmethod
    def fitted(cls, trials: Iterable[Trial]) -> "HeldOut | None":
        """An empty outline has no confidence, and is flagged anyway."""
        pairs = [(1 - sure, 1 - score) for sure, score in trials if sure is not None]
        doubt, error = np.reshape(pairs, (-1, 2)).sum(0).tolist()
        return cls(len(pairs), error / doubt) if doubt > 0 and error > 0 else None

    @classmethod
    def stored(cls, reference: Mapping[str, Any]) -> "HeldOut | None":
        """An ensemble has the mean of its members."""
        if "members" not in reference:
            return cls(**reference[KEY]) if KEY in reference else None
        members = [own for own in map(cls.stored, reference["members"]) if own]
        if len(members) < len(reference["members"]):
            return None
        return cls(max(own.cases for own in members), float(np.mean([own.overconfidence for own in members])))

    def confidence_limit(self, min_dice: float) -> float:
        return 1 - (1 - min_dice) / self.overconfidence

    def volume_interval(self, volume: float, sure: float) -> tuple[float, float]:
        """Wider for an unsure outline, and, as any prediction interval is, for fewer cases."""
        error = min(self.overconfidence * (1 - sure), 1)
        factor = math.exp(_REACH * error * math.sqrt(1 + (self.cases and 1 / self.cases)))
        return volume / factor, volume * factor
