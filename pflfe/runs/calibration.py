"""Try a site's model on the cases that it never learned from, for its bundle's confidence limit and intervals."""

from collections.abc import Iterable
from dataclasses import asdict
from statistics import fmean
from typing import Any

from torch import nn

from data_prep.progress import progress
from data_prep.sites.datalist import PreparedCase
from pflfe.clinic.held_out import KEY, HeldOut, Trial, confidence
from pflfe.clinic.large_volumes import coarsened
from pflfe.clinic.segmenter import Segmenter
from pflfe.evaluation.metrics import dice
from pflfe.runs.run import Run
from pflfe.site.site import Site

_MOST_CASES = 64


def calibrate(run: Run, site: Site, network: nn.Module) -> dict[str, Any]:
    """What is added to the bundle's reference.json."""
    data, segmenter = run.data[site.name], run.segmenter.without(site.unlearned)
    seen = run.start.seen(site.name).among(data) if run.start else set()
    cases = [case for split in ("validation", "test") for case in data.outlined(split, run.settings.fold)]
    cases = chosen(case for case in cases if case.id not in seen)
    steps = progress(cases, f"Calibrating {site.name}", len(cases))
    fitted = HeldOut.fitted(try_case(segmenter, network, case) for case in steps)
    return {KEY: asdict(fitted)} if fitted else {}


def chosen(cases: Iterable[PreparedCase]) -> list[PreparedCase]:
    """Ids are random, and so is the choice."""
    return sorted(cases, key=lambda case: case.id)[:_MOST_CASES]


def try_case(segmenter: Segmenter, network: nn.Module, case: PreparedCase) -> Trial:
    """The mean Dice of the outermost classes that the case drew, whose volumes get an interval."""
    (scan, truth), task = case.read(), segmenter.task
    assert truth is not None
    prediction = segmenter.predict(network, (working := coarsened(scan)).scan)
    drawn = [target for target in task.classes if case.drew(target.name)]
    scored = [task.label_of(target.name) - 1 for target in drawn if not (target.inside and case.drew(target.inside))]
    predicted, expected = task.regions(case.judged(working.restored(prediction.labels))), task.regions(truth)
    score = fmean(dice(predicted[index], expected[index]) for index in scored)
    return confidence(prediction.probabilities, task.regions(prediction.labels)), score
