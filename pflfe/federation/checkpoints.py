"""All sites save the same rounds and keep the last two, so there is always one that all hold."""

import io
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from data_prep.errors import InputError, reading
from data_prep.storage import FORMAT_VERSION, atomic, check_version
from pflfe.recipe.schema import Settings
from pflfe.site.aggregation import Tensors
from pflfe.site.site import Site

_FINE_TUNED, _DELIVERED = "fine-tuned.pt", ".server/delivered.pt"


@dataclass
class Delivered:
    """What the server has sent up to a round. With `min_sites` it is kept, for the sites that missed it."""

    round: int = 0
    tensors: Tensors = field(default_factory=dict)
    drawn: list[str] = field(default_factory=list)  # the classes that any site has brought


def save_tensors(path: Path, content: dict[str, Any]) -> None:
    # Through memory: torch's own file writer hides a full disk behind an assertion.
    buffer = io.BytesIO()
    torch.save(content, buffer)
    with atomic(path) as scratch:
        scratch.write_bytes(buffer.getbuffer())


def save_weights(path: Path, state: Mapping[str, torch.Tensor]) -> None:
    save_tensors(path, {name: tensor.cpu().contiguous() for name, tensor in state.items()})


class Pace:
    """Which rounds are saved: so few that saving takes about 2% of the time, and so many that a kill costs little."""

    WORK_PER_SAVE, LONGEST_SECONDS = 50, 600

    def __init__(self, settings: Settings) -> None:
        self.settings, self._next = settings, 0.0

    def due(self, number: int) -> bool:
        """A run's first round always is, as is each one that an absent site may have to catch up with."""
        return number == self.settings.rounds or bool(self.settings.min_sites) or time.monotonic() >= self._next

    def saved(self, seconds: float) -> None:
        self._next = time.monotonic() + min(self.WORK_PER_SAVE * seconds, self.LONGEST_SECONDS)


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def held(self, site: str) -> dict[int, Path]:
        return {int(path.stem.removeprefix("round-")): path for path in (self.folder / site).glob("round-*.pt")}

    def save(self, site: Site) -> float:
        """Returns the seconds that it took."""
        started = time.monotonic()
        name = f"round-{site.round:05d}.pt" if site.round <= site.settings.rounds else _FINE_TUNED
        path = self.folder / site.name / name
        save_tensors(path, {"format_version": FORMAT_VERSION, **site.state_dict()})
        self.prune(site, keep=2)
        return time.monotonic() - started

    def prune(self, site: Site, keep: int) -> None:
        held = self.held(site.name)
        kept = sorted(number for number in held if number <= site.round)[-keep:]
        for number in held.keys() - kept:
            held[number].unlink()

    def restore(self, site: Site, number: int) -> None:
        self._load(site, self.held(site.name)[number])

    def restore_fine_tuned(self, site: Site) -> bool:
        if found := (path := self.folder / site.name / _FINE_TUNED).is_file():
            self._load(site, path)
        return found

    def newest_parts(self, site: str) -> dict[str, torch.Tensor]:
        """Empty where the checkpoints are gone."""
        if not (held := self.held(site)):
            return {}
        with reading(held[max(held)], "a checkpoint", "Delete it, and the new run starts from the bundles alone."):
            return _read(held[max(held)])["parts"]

    def save_delivered(self, delivered: Delivered) -> None:
        save_tensors(self.folder / _DELIVERED, {"format_version": FORMAT_VERSION, **vars(delivered)})

    def go_on_from(self, held: Mapping[str, Collection[int]], settings: Settings) -> Delivered:
        """The round after which a run resumes. A site that does not hold it must catch up."""
        if settings.min_sites and (path := self.folder / _DELIVERED).is_file():
            with reading(path, "a checkpoint", "Delete it, and the run goes on from a round that all sites hold."):
                state = _read(path)
            if all(number <= state["round"] for rounds in held.values() for number in rounds):
                return Delivered(state["round"], state["tensors"], state["drawn"])
        return Delivered(common_round(held))

    def _load(self, site: Site, path: Path) -> None:
        with reading(path, "a checkpoint", "Delete it, and the run goes on from the round before."):
            site.load_state_dict(_read(path))


def _read(path: Path) -> dict[str, Any]:
    state = torch.load(path, "cpu", weights_only=True)
    check_version(path, state["format_version"])
    return state


def common_round(held: Mapping[str, Collection[int]]) -> int:
    """The newest round that all sites hold. 0 only at the start: one site's loss must not restart the others."""
    done = max(set.intersection(*map(set, held.values())), default=0)
    furthest = max(max(rounds, default=0) for rounds in held.values())
    if not done and furthest > 1:
        behind = ", ".join(name for name, rounds in held.items() if furthest not in rounds)
        raise InputError(
            f"No round is held by all: the furthest site is at {furthest}, and {behind or 'another'} is not. "
            "Restore that site's checkpoints, or start again with new run folders."
        )
    return done
