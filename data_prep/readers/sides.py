"""The ways in which people write the side of a paired structure: left_parotid, Parotid_L, Lt parotid."""

import re
from functools import lru_cache

from data_prep.task import TargetClass, plain

_SIDES = (("left", "l", "lt"), ("right", "r", "rt"))


def sided(name: str) -> tuple[int, list[str]] | None:
    """0 for left or 1 for right, and the name's other words."""
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
    found = [(side, word) for word in words for side, own in enumerate(_SIDES) if word in own]
    return (found[0][0], [word for word in words if word != found[0][1]]) if len(found) == 1 < len(words) else None


def spellings(target: TargetClass) -> tuple[str, ...]:
    """Its name and its aliases, each with its side in every place and spelling."""
    return _spellings(target.name, *target.aliases)


@lru_cache(1024)
def _spellings(*names: str) -> tuple[str, ...]:
    return names + tuple(
        " ".join([*rest[:at], word, *rest[at:]])
        for side, rest in filter(None, map(sided, names))
        for word in _SIDES[side]
        for at in range(len(rest) + 1)
    )


def answers_to(target: TargetClass, name: str) -> bool:
    return target.answers_to(name) or plain(name) in map(plain, spellings(target))
