"""A run as its sites see it, alike for all sites in one process and for one site at its hospital."""

import hashlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from data_prep.sites.datalist import PreparedSite
from pflfe.clinic.segmenter import Segmenter
from pflfe.clinic.site_bundle import export_bundle
from pflfe.clinic.site_model import read_clinical_keys
from pflfe.config import Config
from pflfe.console import print_table
from pflfe.evaluation.scoring import score_site, summarise, validation_dice
from pflfe.evaluation.separation import separation
from pflfe.federation.assembly import build_recipe, build_sites, read_settings
from pflfe.federation.checkpoints import Checkpoints
from pflfe.federation.run_folder import RunFolder
from pflfe.federation.settings import FREE_TO_CHANGE, Settings
from pflfe.federation.site import Site
from pflfe.memory import keep_memory
from pflfe.networks import SegmentationNetwork


class Run:
    def __init__(self, config: Config, data: Sequence[PreparedSite], folder: Path, names: Sequence[str]) -> None:
        """`data` are the sites in this process, and `names` all sites of the federation."""
        self.config, self.folder = config, RunFolder(folder)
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

    def validate(self, site: Site, seconds: float) -> None:
        """Complete the round's row of the history."""
        site.log(seconds=seconds)
        if site.validating:
            site.log(validation_dice=validation_dice(self.algorithm.deployed(site), site))
            if self.algorithm.splits_network or isinstance(site.model, SegmentationNetwork):
                site.log(separation=separation(site))

    def finish(self, site: Site) -> dict[str, Any]:
        """Score the site's test cases, and export its bundle."""
        network = self.algorithm.deployed(site)
        cases = self.data[site.name].section("test", self.settings.fold)
        scores = score_site(partial(self.segmenter.segment, network), cases, self.settings.task, site.name)
        export_bundle(self.folder.sites / site.name, self.config, site, network, scores)
        Checkpoints(self.folder.checkpoints).prune(site, keep=1)
        return scores

    def metrics(self, scores: dict[str, dict[str, Any]]) -> dict[str, Any]:
        return heading(self.settings) | summarise(scores)


def heading(settings: Settings) -> dict[str, Any]:
    """What every metrics.json starts with."""
    return {"task": settings.task.name, "algorithm": settings.algorithm, "fold": settings.fold}


def fixed_keys(config: Config) -> dict[str, Any]:
    return {key: value for key, value in config.content.items() if key not in FREE_TO_CHANGE}


def print_figures(metrics: dict[str, Any]) -> None:
    for name in metrics.get("unscored_sites", ()):
        print(f"{name} has a model and no score: it has no test case with a mask.")
    if metrics["sites"]:
        print("Dice_ACli {dice_acli:.4f}  Dice_AImg {dice_aimg:.4f}  VDice_ACli {vdice_acli:.5f}".format(**metrics))


def print_scores(metrics: dict[str, Any], folder: RunFolder) -> None:
    classes = list(metrics["classes"]) if len(metrics["classes"]) > 1 else []
    rows: list[list[object]] = [["site", "test cases", "Dice", *classes]]
    for name, site in metrics["sites"].items():
        rows.append([name, len(site["cases"]), site["dice"], *(site["classes"][target] for target in classes)])
    print_table(rows)
    print_figures(metrics)
    print(f"Scores: {folder.metrics}  Plot: {folder.plot}  Models: {folder.sites}")
