"""A run as its sites see it, alike for all sites in one process and for one site at its hospital."""

import hashlib
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from data_prep.errors import InputError
from data_prep.sites.datalist import PreparedSite
from pflfe.console import print_problems
from pflfe.evaluation.change import print_change
from pflfe.evaluation.scoring import print_sites
from pflfe.federation.checkpoints import Checkpoints
from pflfe.memory import keep_memory
from pflfe.planning.plan import outside_the_plan
from pflfe.recipe.schema import Settings
from pflfe.runs.assembly import build_recipe, build_sites
from pflfe.runs.declaration import Federation
from pflfe.runs.folder import RunFolder, RunRecord
from pflfe.runs.secret import SiteSecret
from pflfe.runs.start import Start
from pflfe.runs.trial import try_one_case
from pflfe.site.cache import training_cases
from pflfe.site.site import Site


class Run:
    def __init__(
        self,
        federation: Federation,
        data: Sequence[PreparedSite],
        folder: Path,
        names: Sequence[str],
        checkpoints: Path | None = None,
        cache: Path | None = None,
    ) -> None:
        """`data` are the sites in this process, and `names` all sites. The last two are by default the folder's."""
        federation.settings.check_count(len(names))
        self.config, self.settings, self.algorithm = federation.config, federation.settings, federation.algorithm
        self.segmenter, self.handlers = federation.segmenter, federation.handlers
        self.lesions = federation.measures.lesion_classes(self.settings.task)
        self.folder = RunFolder(folder)
        self.checkpoints = Checkpoints(checkpoints or self.folder.checkpoints)
        self.cache = cache or self.folder.cache
        self.data = {site.name: site for site in data}
        self.start = Start(Path(self.settings.start_from)) if self.settings.start_from else None
        if self.start:
            self.start.check(self.data, self.config, self.settings.task, folder)
        self.recipe = build_recipe(federation, names)

    def claim(self) -> None:
        """Make the folder this run's, unless it holds another. Nothing in it changes before the trial has passed."""
        digests = {name: self.data[name].digest() if name in self.data else "elsewhere" for name in self.recipe.sites}
        if weights := self.settings.encoder_weights:
            digests["the shared encoder"] = hashlib.sha256((self.config.root / weights).read_bytes()).hexdigest()
        if self.start:
            digests["the model to start from"] = self.start.digest(self.data)
        record, overwrite = RunRecord(self.config.content, digests), self.settings.overwrite
        exported = all((self.folder.sites / name).is_dir() for name in self.data)
        trained = all(self.settings.rounds in self.checkpoints.held(name) for name in self.data)
        if not self.folder.is_finished(record, overwrite=overwrite, exported=exported, can_export=trained):
            for site in self.data.values() if self.start or self.settings.encoder_weights else ():
                self._check_against_the_plan(site)
            self.try_one_case()
            self.folder.claim(record, overwrite=overwrite)

    def _check_against_the_plan(self, site: PreparedSite) -> None:
        """A new bundle takes the site's scans for usual, so only a score could show that the model fails on them."""
        outside = outside_the_plan(self.config, site)
        if outside and not site.outlined("test", self.settings.fold) and not self.folder.begun_record():
            raise InputError(
                f"{outside[0]} It has no test case with a mask, so nothing would show that. Outline some of its scans, "
                "and prepare the site again."
            )
        print_problems("warning", [f"{each} Look at its test score, or train anew with this site." for each in outside])

    def try_one_case(self) -> None:
        keep_memory()
        site = max(self.data.values(), key=lambda site: bool(site.section("training", self.settings.fold)))
        with tempfile.TemporaryDirectory(prefix=".trial-", dir=self.folder.root) as scratch:
            try_one_case(self.recipe, self.algorithm, self.segmenter, site, Path(scratch))

    def patients(self, site: str) -> int:
        """That it trains on."""
        return len({case.group for case in training_cases(self.data[site], self.settings)})

    def build_sites(self) -> list[Site]:
        keep_memory()
        sites = build_sites(self.recipe, self.algorithm, self.segmenter, list(self.data.values()), self.cache)
        for site in sites:
            secret = SiteSecret(self.folder.secrets, site.name)
            site.secret, site.fewest_patients = secret.value, secret.patients
        return sites


def heading(settings: Settings) -> dict[str, Any]:
    """What every metrics.json starts with."""
    return {"task": settings.task.name, "algorithm": settings.algorithm, "fold": settings.fold}


def print_scores(metrics: dict[str, Any], folder: RunFolder) -> None:
    print_sites(metrics)
    print_change(metrics)
    print_problems("warning", metrics.get("warnings", ()))
    print(f"Scores: {folder.metrics}  Plot: {folder.plot}  Models: {folder.sites}")
