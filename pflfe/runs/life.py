"""The life of a site, alike on both engines: it resumes, works in each stage, closes each round, and finishes.

The work of a stage is `federation.rounds.work`.
"""

import time
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

from data_prep.storage import write_json
from pflfe.algorithms.fedavg import fine_tune
from pflfe.console import print_problems
from pflfe.evaluation.scoring import score_site, summarise
from pflfe.federation.checkpoints import Checkpoints
from pflfe.federation.rounds import Row
from pflfe.networks import SegmentationNetwork
from pflfe.runs.export import export_bundle
from pflfe.runs.history import write_history
from pflfe.runs.run import Run, heading
from pflfe.site.site import Site
from pflfe.site.validation import separation, validation_dice


def admit(run: Run, site: Site, drawn_anywhere: Collection[str]) -> None:
    """Before round 1: settle, and say, what becomes of each class that this site did not draw."""
    task, taught = run.settings.task, run.algorithm.teaches_undrawn_classes(site)
    undrawn = [name for name in task.class_names if name not in site.drawn]
    site.unlearned = [name for name in undrawn if not (taught and name in drawn_anywhere)]
    given = [name for name in undrawn if name not in site.unlearned]
    nowhere = [name for name in undrawn if name not in drawn_anywhere]
    kept_from = [name for name in site.unlearned if name in drawn_anywhere]
    empty = [name for name in site.drawn if not site.training.occurs[task.label_of(name) - 1]]
    too_little = f"{run.settings.algorithm} shares too little. Choose pflfe_plus or fedavg to get one"
    for names, warning in (
        (nowhere, "no site drew {}, so no model will outline that"),
        (kept_from, "it did not draw {}, and will get no model of that, as " + too_little),
        (empty if len(task.classes) > 1 else [], "no mask holds {}. If that was not drawn, prepare the site again"),
    ):
        print_problems("warning", [f"Site {site.name}: {warning.format(' or '.join(names))}."] if names else [])
    if given and site.has_masks:
        print(f"Site {site.name} did not draw {' or '.join(given)}. It learns that from the others, unchecked.")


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
    segmenter = run.segmenter.without(site.unlearned)
    scores = score_site(partial(segmenter.segment, network), cases, run.settings.task, site.name)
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
