"""The folder of a run, and the record that keeps a changed config or data set from resuming it."""

import json
from pathlib import Path
from typing import Any

from data_prep.errors import InputError
from data_prep.storage import read_json, remove, write_json
from pflfe import __version__
from pflfe.config import RECORD


class RunFolder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.record = root / RECORD
        self.metrics = root / "metrics.json"  # written last: its presence means that the run is finished
        self.history = root / "history.csv"
        self.plot = root / "progress.png"
        self.sites = root / "sites"
        self.shared = root / "shared"
        self.outlines = root / "outlines"  # drawn for a comparison
        self.checkpoints = root / "checkpoints"
        self.cache = root / "cache"
        self._products = (
            self.checkpoints,
            self.metrics,
            self.sites,
            self.shared,
            self.outlines,
            self.history,
            self.plot,
            self.cache,
        )

    def claim(self, config: dict[str, Any], data: dict[str, str], *, overwrite: bool) -> None:
        """Make the folder this run's, or raise. `data` holds each site's digest."""
        config = json.loads(json.dumps(config))
        if not self.record.is_file():
            if taken := [path for path in self._products if path.exists()]:
                raise InputError(f"{taken[0]}: exists, and is no part of a pflfe run. Choose another output folder.")
        elif overwrite or not (self.metrics.exists() or any(self.checkpoints.glob("*/round-*.pt"))):
            self.discard()
        else:
            self._refuse_changes(config, data)
            return
        write_json(self.record, {"pflfe_version": __version__, "config": config, "data": data})

    def discard(self) -> None:
        """The record stays until the next claim, so that a kill never pairs a new one with these checkpoints."""
        for path in self._products if self.record.is_file() else ():
            remove(path)

    def _refuse_changes(self, config: dict[str, Any], data: dict[str, str]) -> None:
        record = read_json(self.record)
        remedy = "Use another output folder, or pass --overwrite true to discard that run."
        if keys := _differing(record["config"], config):
            before, now = record["config"].get(keys[0]), config.get(keys[0])
            change = "differs" if isinstance(now, dict) else f"was {before}, and is now {now}"
            raise InputError(
                f"{self.root}: holds a run with another config: '{keys[0]}' {change}. {remedy} "
                f"To go on as it began, pass only --preset {self.record}."
            )
        if sites := _differing(record["data"], data):
            raise InputError(f"{self.root}: holds a run on other data: {', '.join(sites)} changed. {remedy}")


def _differing(first: dict[str, Any], second: dict[str, Any]) -> list[str]:
    return sorted(key for key in first.keys() | second.keys() if first.get(key) != second.get(key))
