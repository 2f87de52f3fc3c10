"""A whole run: check, resume, train, score and export."""

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from data_prep.sites.datalist import PreparedSite, load_sites
from data_prep.storage import exclusive, read_json, remove, write_json
from pflfe.algorithms import ALGORITHMS, Algorithm, find_algorithm
from pflfe.clinic.segmenter import Segmenter
from pflfe.clinic.site_bundle import export_bundle
from pflfe.config import Config, keys_of
from pflfe.console import duration, print_table
from pflfe.devices import find_device
from pflfe.evaluation.history import write_history
from pflfe.evaluation.scoring import score_site, summarise, validation_dice
from pflfe.federation.assembly import build_recipe, build_sites, draws_random_numbers
from pflfe.federation.checkpoints import Checkpoints
from pflfe.federation.engine import LocalEngine
from pflfe.federation.rounds import play_round
from pflfe.federation.run_folder import RunFolder
from pflfe.federation.settings import COMPONENTS, FREE_TO_CHANGE, PATHS, Settings
from pflfe.federation.site import Site

_PLOT_EVERY_SECONDS = 60


def train(config: Config, data_dir: Path, run_dir: Path) -> dict[str, Any]:
    """Returns the content of metrics.json."""
    settings, algorithm = read_settings(config)
    data = load_sites(data_dir)
    for site in data:
        site.check_task(settings.task)
    segmenter = Segmenter.from_config(config, settings.task)
    recipe = build_recipe(config, settings, [site.name for site in data])
    fixed = {key: value for key, value in config.content.items() if key not in FREE_TO_CHANGE}
    digests = {site.name: site.digest() for site in data}
    run = RunFolder(run_dir)
    with exclusive(run_dir):
        run.claim(fixed, digests, overwrite=settings.overwrite)
        if run.metrics.is_file():
            print(f"{run_dir} is finished, and was left as it is. Pass --overwrite true to train it again.")
        else:
            try:
                sites = build_sites(recipe, algorithm, segmenter, data, run.cache)
                with LocalEngine(
                    sites, side_by_side=settings.side_by_side and not draws_random_numbers(sites[0])
                ) as engine:
                    _play(algorithm, engine, run)
                    metrics = _finish(config, algorithm, segmenter, engine, data, run)
            finally:
                remove(run.cache)
            write_json(run.metrics, metrics)
    metrics = read_json(run.metrics)
    _print_scores(metrics, run)
    return metrics


def read_settings(config: Config) -> tuple[Settings, Algorithm]:
    kind = find_algorithm(str(config.content.get("algorithm", Settings.algorithm)))
    config.check({*COMPONENTS, *PATHS, *keys_of(Settings, kind, *ALGORITHMS.values())})
    settings = config.section(Settings)
    find_device(settings.device)
    return settings, config.section(kind)


def _play(algorithm: Algorithm, engine: LocalEngine, run: RunFolder) -> None:
    sites, settings = engine.sites, engine.sites[0].settings
    checkpoints = Checkpoints(run.checkpoints)
    done = checkpoints.restore(sites)
    action = f"Resuming {settings.algorithm} after round {done}" if done else f"Training {settings.algorithm}"
    print(f"{action}: {len(sites)} site(s) on {sites[0].device.type}, {engine.workers} at a time.", flush=True)
    started = plotted = time.monotonic()
    for number in range(done + 1, settings.rounds + 1):
        round_started = time.monotonic()
        play_round(algorithm, engine)
        if number % settings.validate_every == 0 or number in (1, settings.rounds):
            engine.each(lambda site: site.log(validation_dice=validation_dice(algorithm.deployed(site), site)))
        for site in sites:
            site.log(seconds=time.monotonic() - round_started)
        engine.each(checkpoints.save)
        now = time.monotonic()
        left = (now - started) / (number - done) * (settings.rounds - number)
        print(f"round {number}/{settings.rounds}  {_means(sites)}  {duration(left)} left", flush=True)
        if now - plotted > _PLOT_EVERY_SECONDS:
            write_history(sites, run)
            plotted = now


def _means(sites: Sequence[Site]) -> str:
    labels = {"supervise_loss": "loss", "spread": "spread", "validation_dice": "validation Dice"}
    rows = [site.history[-1] for site in sites]
    return "  ".join(
        f"{label} {fmean(row[key] for row in rows):.3f}" for key, label in labels.items() if key in rows[0]
    )


def _finish(
    config: Config,
    algorithm: Algorithm,
    segmenter: Segmenter,
    engine: LocalEngine,
    data: list[PreparedSite],
    run: RunFolder,
) -> dict[str, Any]:
    write_history(engine.sites, run)
    print("Scoring the test cases and exporting the sites' bundles.", flush=True)
    prepared = {site.name: site for site in data}

    def finish(site: Site) -> dict[str, Any]:
        network = algorithm.deployed(site)
        cases = prepared[site.name].section("test", site.settings.fold)
        scores = score_site(partial(segmenter.segment, network), cases, segmenter.task, site.name)
        export_bundle(run.sites / site.name, config, site, network, scores)
        Checkpoints(run.checkpoints).prune(site, keep=1)
        return scores

    settings = engine.sites[0].settings
    scores = dict(zip(prepared, engine.each(finish), strict=True))
    return {"task": settings.task.name, "algorithm": settings.algorithm, "fold": settings.fold, **summarise(scores)}


def _print_scores(metrics: dict[str, Any], run: RunFolder) -> None:
    classes = list(metrics["classes"]) if len(metrics["classes"]) > 1 else []
    rows: list[list[object]] = [["site", "test cases", "Dice", *classes]]
    for name, site in metrics["sites"].items():
        rows.append([name, len(site["cases"]), site["dice"], *(site["classes"][target] for target in classes)])
    print_table(rows)
    print("Dice_ACli {dice_acli:.4f}  Dice_AImg {dice_aimg:.4f}  VDice_ACli {vdice_acli:.5f}".format(**metrics))
    print(f"Scores: {run.metrics}  Plot: {run.plot}  Models: {run.sites}")
