"""A site's figures, summed up over its patients. They obey the survey's rule on small numbers."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean, pstdev

from data_prep.sites.datalist import PreparedCase, PreparedSite

Fingerprint = dict[str, list[float]]  # by a figure's name: the number of patients, their mean and their deviation
Values = dict[str, dict[str, float]]  # by a figure's name, and then by patient
Measure = Callable[[PreparedCase], Iterable[tuple[str, float]]]


def planning_cases(site: PreparedSite) -> list[PreparedCase]:
    """Every fold is planned from fold 0, as the figures of two folds would show the patients between them."""
    return [*site.outlined("training"), *site.section("unlabelled")]


def by_patient(site: PreparedSite, cases: Sequence[PreparedCase], measure: Measure) -> Values:
    """A patient's value is the mean over their cases."""
    values: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for case, figures in zip(cases, site.stream(lambda case: dict(measure(case)), cases, "Measuring"), strict=True):
        for name, value in figures.items():
            values[name][case.group].append(value)
    return {name: {patient: fmean(each) for patient, each in own.items()} for name, own in values.items()}


def summed_up(values: Values, fewest: int) -> Fingerprint:
    """A figure that fewer than `fewest` patients stand behind is left out."""
    return {
        name: [len(own), *(_rounded(name, each) for each in (fmean(own.values()), pstdev(own.values())))]
        for name, own in sorted(values.items())
        if len(own) >= fewest
    }


def _rounded(name: str, value: float) -> float:
    """To two digits. Those of a logarithm come after the point."""
    return float(f"{value:.2g}") if name.startswith("grey") else round(value, 2)
