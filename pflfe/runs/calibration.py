"""Try a site's model on the cases that it never learned from, for its bundle's confidence limit and intervals."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from functools import partial
from statistics import fmean
from typing import Any

from torch import nn

from data_prep.progress import progress
from data_prep.scan import Scan
from data_prep.sites.datalist import PreparedCase
from data_prep.task import Task
from pflfe.clinic.held_out import KEY, HeldOut, Trial, confidence
from pflfe.clinic.large_volumes import coarsened
from pflfe.clinic.segmenter import Segmenter
from pflfe.evaluation.measures import Case
from pflfe.evaluation.scoring import Outlined, score_case
from pflfe.evaluation.seen import SEEN
from pflfe.runs.run import Run
from pflfe.site.site import Site

_MOST_CASES = 64


def with_confidence(segmenter: Segmenter, network: nn.Module, scan: Scan) -> Outlined:
    """A scored case keeps its confidence, so that no test case is predicted a second time."""
    prediction = segmenter.predict(network, (working := coarsened(scan)).scan)
    sure = confidence(prediction.probabilities, segmenter.task.regions(prediction.labels))
    return Outlined(working.restored(prediction.labels), {"confidence": sure})


def calibrate(run: Run, site: Site, network: nn.Module, scored: Sequence[Case]) -> dict[str, Any]:
    """What is added to the bundle's reference.json. Validation cases make up for few test cases."""
    data, segmenter = run.data[site.name], run.segmenter.without(site.unlearned)
    tested = [_trial(case, segmenter.task) for case in scored if SEEN not in case]
    seen = run.start.seen(site.name).among(data) if run.start else set()
    cases = chosen(case for case in data.outlined("validation", run.settings.fold) if case.id not in seen)
    cases = cases[: max(_MOST_CASES - len(tested), 0)]
    steps = progress(cases, f"Calibrating {site.name}", len(cases))
    fitted = HeldOut.fitted([*tested, *(try_case(segmenter, network, case) for case in steps)])
    return {KEY: asdict(fitted)} if fitted else {}


def chosen(cases: Iterable[PreparedCase]) -> list[PreparedCase]:
    """Ids are random, and so is the choice."""
    return sorted(cases, key=lambda case: case.id)[:_MOST_CASES]


def try_case(segmenter: Segmenter, network: nn.Module, case: PreparedCase) -> Trial:
    return _trial(score_case(partial(with_confidence, segmenter, network), case, segmenter.task), segmenter.task)


def _trial(case: Case, task: Task) -> Trial:
    return case["confidence"], _whole_dice(case, task)


def _whole_dice(case: Case, task: Task) -> float:
    """The mean of the outermost classes that the case drew, whose volumes get an interval."""
    drawn = case["classes"]
    return fmean(drawn[each.name]["dice"] for each in task.classes if each.name in drawn and each.inside not in drawn)
