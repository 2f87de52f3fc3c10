"""Try a site's model on the cases that it never learned from, for its bundle's confidence limit and intervals."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from statistics import fmean
from typing import Any

import numpy as np
from torch import nn

from data_prep.progress import progress
from data_prep.scan import Scan
from data_prep.sites.datalist import PreparedCase
from data_prep.task import Task
from pflfe.clinic.held_out import KEY, HeldOut, Trial, confidence
from pflfe.clinic.large_volumes import coarsened
from pflfe.clinic.segmenter import Segmenter
from pflfe.evaluation.measures import Case
from pflfe.evaluation.scoring import score_case
from pflfe.evaluation.seen import SEEN
from pflfe.runs.run import Run
from pflfe.site.site import Site

_MOST_CASES = 64


class Trials:
    """Segments, and notes each outline's confidence, so that no test case is predicted a second time."""

    def __init__(self, segmenter: Segmenter, network: nn.Module) -> None:
        self._segmenter, self._network = segmenter, network
        self._confidences: list[float | None] = []

    def segment(self, scan: Scan) -> np.ndarray:
        prediction = self._segmenter.predict(self._network, (working := coarsened(scan)).scan)
        self._confidences.append(confidence(prediction.probabilities, self._segmenter.task.regions(prediction.labels)))
        return working.restored(prediction.labels)

    def of(self, scored: Sequence[Case]) -> list[Trial]:
        """Of the cases that it segmented first, but for any that the model has learned from."""
        pairs = zip(self._confidences, scored, strict=False)
        return [(sure, _whole_dice(case, self._segmenter.task)) for sure, case in pairs if SEEN not in case]


def calibrate(run: Run, site: Site, network: nn.Module, tested: Sequence[Trial]) -> dict[str, Any]:
    """What is added to the bundle's reference.json. Validation cases make up for few test cases."""
    data, segmenter = run.data[site.name], run.segmenter.without(site.unlearned)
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
    trials = Trials(segmenter, network)
    return trials.of([score_case(trials.segment, case, segmenter.task)])[0]


def _whole_dice(case: Case, task: Task) -> float:
    """The mean of the outermost classes that the case drew, whose volumes get an interval."""
    drawn = case["classes"]
    return fmean(drawn[each.name]["dice"] for each in task.classes if each.name in drawn and each.inside not in drawn)
