"""A whole run: check, resume, train, score and export."""

import hashlib
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from data_prep.errors import InputError
from data_prep.sites.datalist import PreparedSite
from data_prep.storage import exclusive, read_json, remove, write_json
from pflfe.algorithms import ALGORITHMS, FINE_TUNED, Algorithm, FedAvg, find_algorithm
from pflfe.algorithms.fedavg import fine_tune
from pflfe.clinic.segmenter import Segmenter
from pflfe.clinic.site_bundle import export_bundle
from pflfe.clinic.site_model import read_clinical_keys
from pflfe.config import Config, keys_of
from pflfe.console import duration, print_table
from pflfe.devices import find_device
from pflfe.evaluation.history import write_history
from pflfe.evaluation.scoring import score_site, summarise, validation_dice
from pflfe.evaluation.separation import separation
from pflfe.federation.assembly import build_recipe, build_sites, choose_sites, draws_random_numbers
from pflfe.federation.checkpoints import Checkpoints
from pflfe.federation.engine import LocalEngine
from pflfe.federation.rounds import play_round
from pflfe.federation.run_folder import RunFolder
from pflfe.federation.settings import COMPONENTS, FREE_TO_CHANGE, NETWORK_KEYS, PATHS, Settings
from pflfe.federation.shared_bundle import export_shared
from pflfe.federation.site import Site
from pflfe.networks import SegmentationNetwork

_PLOT_EVERY_SECONDS = 60
_FINETUNE_EPOCHS = 10


def train(config: Config, data_dir: Path, run_dir: Path, *, federated_in: Path | None = None) -> dict[str, Any]:
    """Returns the content of metrics.json. `federated_in` is a finished run that differs in fine-tuning alone."""
    settings, algorithm = read_settings(config)
    data = choose_sites(data_dir, settings)
    segmenter = Segmenter.from_config(config, settings.task)
    read_clinical_keys(config, settings.task)  # a fault in them should show now, not at the first patient
    recipe = build_recipe(config, settings, algorithm, [site.name for site in data])
    fixed = {key: value for key, value in config.content.items() if key not in FREE_TO_CHANGE}
    digests = {site.name: site.digest() for site in data}
    if settings.encoder_weights:
        digests["the shared encoder"] = hashlib.sha256(
            (config.root / settings.encoder_weights).read_bytes()
        ).hexdigest()
    run = RunFolder(run_dir)
    with exclusive(run_dir):
        run.claim(fixed, digests, overwrite=settings.overwrite)
        if run.metrics.is_file():
            print(f"{run_dir} is finished, and was left as it is. Pass --overwrite true to train it again.")
        else:
            try:
                sites = build_sites(recipe, algorithm, segmenter, data, run.cache)
                side_by_side = settings.side_by_side and not draws_random_numbers(sites[0])
                with LocalEngine(sites, side_by_side=side_by_side) as engine:
                    _play(algorithm, engine, run, Checkpoints(RunFolder(federated_in or run_dir).checkpoints))
                    export_shared(run.shared, config, algorithm, sites[0])
                    if settings.finetune_epochs:
                        print(f"Fine-tuning at each site for {settings.finetune_epochs} epochs.", flush=True)
                        _timed_round(algorithm, engine, lambda: engine.each(fine_tune))
                    metrics = _finish(config, algorithm, segmenter, engine, data, run)
            finally:
                remove(run.cache)
            write_json(run.metrics, metrics)
    metrics = read_json(run.metrics)
    _print_scores(metrics, run)
    return metrics


def read_settings(config: Config) -> tuple[Settings, Algorithm]:
    kind = find_algorithm(str(config.content.get("algorithm", Settings.algorithm)))
    config.check({*NETWORK_KEYS, *COMPONENTS, *PATHS, *keys_of(Settings, kind, *ALGORITHMS.values())})
    if str(config.content.get("algorithm")).endswith(FINE_TUNED):
        config.content.setdefault("finetune_epochs", _FINETUNE_EPOCHS)
    settings = config.section(Settings)
    if settings.finetune_epochs and not issubclass(kind, FedAvg):
        raise InputError(
            f"'finetune_epochs' is for global methods such as fedavg, not {settings.algorithm}. Remove it."
        )
    find_device(settings.device)
    return settings, config.section(kind)


def _play(algorithm: Algorithm, engine: LocalEngine, run: RunFolder, checkpoints: Checkpoints) -> None:
    sites, settings = engine.sites, engine.sites[0].settings
    done = checkpoints.restore(sites)
    action = f"Resuming {settings.algorithm} after round {done}" if done else f"Training {settings.algorithm}"
    print(f"{action}: {len(sites)} site(s) on {sites[0].device.type}, {engine.workers} at a time.", flush=True)
    started = plotted = time.monotonic()
    for number in range(done + 1, settings.rounds + 1):
        _timed_round(algorithm, engine, partial(play_round, algorithm, engine))
        engine.each(checkpoints.save)
        now = time.monotonic()
        left = (now - started) / (number - done) * (settings.rounds - number)
        print(f"round {number}/{settings.rounds}  {_means(sites)}  {duration(left)} left", flush=True)
        if now - plotted > _PLOT_EVERY_SECONDS:
            write_history(sites, run)
            plotted = now


def _timed_round(algorithm: Algorithm, engine: LocalEngine, play: Callable[[], object]) -> None:
    def validate(site: Site) -> None:
        site.log(validation_dice=validation_dice(algorithm.deployed(site), site))
        if algorithm.splits_network or isinstance(site.model, SegmentationNetwork):
            site.log(separation=separation(site))

    started = time.monotonic()
    play()
    seconds = time.monotonic() - started
    for site in engine.sites:
        site.log(seconds=seconds)
    if engine.sites[0].validating:
        engine.each(validate)


def _means(sites: Sequence[Site]) -> str:
    labels = {"supervise_loss": "loss", "spread": "spread", "validation_dice": "validation Dice"}
    rows = [site.history[-1] for site in sites]
    return "  ".join(
        f"{label} {fmean(row[key] for row in rows if key in row):.3f}"
        for key, label in labels.items()
        if key in rows[0]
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
