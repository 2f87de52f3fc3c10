"""A whole run on one machine: check, resume, train, score and export."""

import time
from functools import partial
from pathlib import Path
from typing import Any

from data_prep.storage import exclusive, read_json, remove, write_json
from pflfe.algorithms.fedavg import fine_tune
from pflfe.config import Config
from pflfe.evaluation.history import write_history
from pflfe.exits import require_extra
from pflfe.federation.assembly import choose_sites, draws_random_numbers, read_settings
from pflfe.federation.checkpoints import Checkpoints
from pflfe.federation.engine import LocalEngine
from pflfe.federation.rounds import Row, play_rounds
from pflfe.federation.run import Run, print_scores
from pflfe.federation.run_folder import RunFolder
from pflfe.federation.shared_bundle import export_shared

_PLOT_EVERY_SECONDS = 60


def train(config: Config, data_dir: Path, run_dir: Path, *, federated_in: Path | None = None) -> dict[str, Any]:
    """Returns the content of metrics.json. `federated_in` is a finished run that differs in fine-tuning alone."""
    data = choose_sites(data_dir, read_settings(config)[0])
    run = Run(config, data, run_dir, [site.name for site in data])
    with exclusive(run_dir):
        run.claim()
        if run.folder.metrics.is_file():
            print(f"{run_dir} is finished, and was left as it is. Pass --overwrite true to train it again.")
        else:
            try:
                metrics = _train(run, Checkpoints(RunFolder(federated_in or run_dir).checkpoints))
            finally:
                remove(run.folder.cache)
            write_json(run.folder.metrics, metrics)
    metrics = read_json(run.folder.metrics)
    print_scores(metrics, run.folder)
    return metrics


def _train(run: Run, checkpoints: Checkpoints) -> dict[str, Any]:
    settings, sites = run.settings, run.build_sites()
    with LocalEngine(sites, side_by_side=settings.side_by_side and not draws_random_numbers(sites[0])) as engine:
        if settings.engine == "nvflare" and checkpoints.newest(sites) < settings.rounds:
            require_extra("nvflare", "nvflare")
            from pflfe.flare.one_machine import play_on_nvflare

            play_on_nvflare(run, sites, checkpoints, engine.share)
        _play(run, engine, checkpoints)
        export_shared(run.folder.shared, run.config, run.algorithm, sites[0])
        if settings.finetune_epochs:
            print(f"Fine-tuning at each site for {settings.finetune_epochs} epochs.", flush=True)
            started = time.monotonic()
            engine.each(fine_tune)
            engine.each(partial(run.validate, seconds=time.monotonic() - started))
        write_history(sites, run.folder)
        print("Scoring the test cases and exporting the sites' bundles.", flush=True)
        return run.metrics(dict(zip(run.data, engine.each(run.finish), strict=True)))


def _play(run: Run, engine: LocalEngine, checkpoints: Checkpoints) -> None:
    sites, settings, plotted = engine.sites, run.settings, time.monotonic()

    def close(seconds: float) -> list[Row]:
        nonlocal plotted
        engine.each(partial(run.validate, seconds=seconds))
        engine.each(checkpoints.save)
        if time.monotonic() - plotted > _PLOT_EVERY_SECONDS:
            write_history(sites, run.folder)
            plotted = time.monotonic()
        return [site.history[-1] for site in sites]

    done = checkpoints.restore(sites)
    if done < settings.rounds:
        action = f"Resuming {settings.algorithm} after round {done}" if done else f"Training {settings.algorithm}"
        print(f"{action}: {len(sites)} site(s) on {sites[0].device.type}, {engine.workers} at a time.", flush=True)
    play_rounds(run.algorithm, engine, range(done + 1, settings.rounds + 1), close)
