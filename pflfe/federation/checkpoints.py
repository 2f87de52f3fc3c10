"""Each site keeps its last two rounds, so there is always one that all sites hold."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from data_prep.errors import reading
from data_prep.storage import FORMAT_VERSION, atomic, check_version
from pflfe.federation.site import Site


def save_tensors(path: Path, content: dict[str, Any]) -> None:
    # Through memory: torch's own file writer hides a full disk behind an assertion.
    buffer = io.BytesIO()
    torch.save(content, buffer)
    with atomic(path) as scratch:
        scratch.write_bytes(buffer.getbuffer())


def save_weights(path: Path, module: torch.nn.Module) -> None:
    save_tensors(path, {name: tensor.cpu().contiguous() for name, tensor in module.state_dict().items()})


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def held(self, site: Site) -> dict[int, Path]:
        return {int(path.stem.removeprefix("round-")): path for path in (self.folder / site.name).glob("round-*.pt")}

    def save(self, site: Site) -> None:
        path = self.folder / site.name / f"round-{site.round:05d}.pt"
        save_tensors(path, {"format_version": FORMAT_VERSION, **site.state_dict()})
        self.prune(site, keep=2)

    def prune(self, site: Site, keep: int) -> None:
        newest = min(site.round, site.settings.rounds)
        for number, path in self.held(site).items():
            if not newest - keep < number <= newest:
                path.unlink()

    def newest(self, sites: Sequence[Site]) -> int:
        """The newest round that all sites hold; 0 if there is none."""
        return max(set.intersection(*(set(self.held(site)) for site in sites)), default=0)

    def restore(self, sites: Sequence[Site], number: int | None = None) -> int:
        """Load that round, by default the newest, and return its number."""
        newest = self.newest(sites) if number is None else number
        for site in sites if newest else ():
            path = self.held(site)[newest]
            with reading(path, "a checkpoint", "Delete it, and the run goes on from the round before."):
                state = torch.load(path, "cpu", weights_only=True)
                check_version(path, state["format_version"])
                site.load_state_dict(state)
        return newest
