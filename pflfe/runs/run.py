"""A run as its sites see it, alike for all sites in one process and for one site at its hospital."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from data_prep.sites.datalist import PreparedSite
from pflfe.clinic.segmenter import Segmenter
from pflfe.clinic.site_model import read_clinical_keys
from pflfe.config import Config
from pflfe.evaluation.scoring import print_sites
from pflfe.federation.checkpoints import Checkpoints
from pflfe.memory import keep_memory
from pflfe.runs.assembly import build_recipe, build_sites, read_settings
from pflfe.runs.folder import RunFolder
from pflfe.site.settings import FREE_TO_CHANGE, Settings
from pflfe.site.site import Site


class Run:
    def __init__(
        self,
        config: Config,
        data: Sequence[PreparedSite],
        folder: Path,
        names: Sequence[str],
        checkpoints: Path | None = None,
    ) -> None:
        """`data` are the sites in this process, and `names` all sites. `checkpoints` are by default the folder's."""
        self.config, self.folder = config, RunFolder(folder)
        self.checkpoints = Checkpoints(checkpoints or self.folder.checkpoints)
        self.settings, self.algorithm = read_settings(config)
        self.data = {site.name: site for site in data}
        self.segmenter = Segmenter.from_config(config, self.settings.task)
        read_clinical_keys(config, self.settings.task)  # a fault in them should show now, not at the first patient
        self.recipe = build_recipe(config, self.settings, self.algorithm, names)

    def claim(self) -> None:
        """Make the folder this run's, unless it holds another."""
        digests = {name: self.data[name].digest() if name in self.data else "elsewhere" for name in self.recipe.sites}
        if weights := self.settings.encoder_weights:
            digests["the shared encoder"] = hashlib.sha256((self.config.root / weights).read_bytes()).hexdigest()
        self.folder.claim(fixed_keys(self.config), digests, overwrite=self.settings.overwrite)

    def build_sites(self) -> list[Site]:
        keep_memory()
        return build_sites(self.recipe, self.algorithm, self.segmenter, list(self.data.values()), self.folder.cache)


def heading(settings: Settings) -> dict[str, Any]:
    """What every metrics.json starts with."""
    return {"task": settings.task.name, "algorithm": settings.algorithm, "fold": settings.fold}


def fixed_keys(config: Config) -> dict[str, Any]:
    return {key: value for key, value in config.content.items() if key not in FREE_TO_CHANGE}


def print_scores(metrics: dict[str, Any], folder: RunFolder) -> None:
    print_sites(metrics)
    print(f"Scores: {folder.metrics}  Plot: {folder.plot}  Models: {folder.sites}")
