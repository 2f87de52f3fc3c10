"""The life of a site, alike on both engines: it resumes, works in each stage, closes each round, and finishes.

The work of a stage is `federation.rounds.work`.
"""

import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from data_prep.storage import write_json
from pflfe.algorithms.fedavg import fine_tune
from pflfe.evaluation.scoring import score_site, summarise
from pflfe.federation.checkpoints import Checkpoints
from pflfe.federation.rounds import Row
from pflfe.networks import SegmentationNetwork
from pflfe.runs.export import export_bundle
from pflfe.runs.history import write_history
from pflfe.runs.run import Run, heading
from pflfe.site.site import Site
from pflfe.site.validation import separation, validation_dice


def resume(run: Run, site: Site, done: int) -> None:
    """`done` is the newest round that all sites hold."""
    if done:
        run.checkpoints.restore(site, done)


def close_round(run: Run, site: Site, seconds: float) -> Row:
    _validate(run, site, seconds)
    run.checkpoints.save(site)
    return site.history[-1]


def finish(run: Run, site: Site) -> dict[str, Any]:
    """After the last round: fine-tune where asked, score the test cases, and export the site's bundle."""
    own = Checkpoints(run.folder.checkpoints)  # the rounds' may be another run's
    if run.settings.finetune_epochs and not own.restore_fine_tuned(site):
        print(f"Fine-tuning at {site.name} for {run.settings.finetune_epochs} epochs.", flush=True)
        started = time.monotonic()
        fine_tune(site)
        _validate(run, site, time.monotonic() - started)
        own.save(site)
    network = run.algorithm.deployed(site)
    cases = run.data[site.name].section("test", run.settings.fold)
    scores = score_site(partial(run.segmenter.segment, network), cases, run.settings.task, site.name)
    export_bundle(run.folder.sites / site.name, run.config, run.algorithm, site, network, scores)
    own.prune(site, keep=1)
    return scores


def conclude(run: Run, sites: Sequence[Site], scores: Sequence[dict[str, Any]]) -> None:
    """Write the history and the scores of this process's sites, which marks the run as finished."""
    write_history(sites, run.folder)
    by_name = {site.name: own for site, own in zip(sites, scores, strict=True)}
    write_json(run.folder.metrics, heading(run.settings) | summarise(by_name))


def _validate(run: Run, site: Site, seconds: float) -> None:
    site.log(seconds=seconds)
    if site.validating:
        site.log(validation_dice=validation_dice(run.algorithm.deployed(site), site))
        if run.algorithm.splits_network or isinstance(site.model, SegmentationNetwork):
            site.log(separation=separation(site))
