"""Count the structures that were found, missed and falsely outlined, which a mean Dice does not show."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from pflfe.evaluation.measures import Case

FOUND, MISSED, FALSE, EMPTY = "found", "missed", "falsely_outlined", "rightly_empty"
UNDRAWN = "outlined_undrawn"  # the reference did not draw the class, so nobody knows whether the outline is right
OUTCOMES = (FOUND, MISSED, FALSE, EMPTY, UNDRAWN)
Counts = Mapping[str, float]  # by outcome, and without those that are unknown


def outcome_of(dice: float | None, *, outlined: bool) -> str:
    """An outline that touches no voxel of the structure has missed it."""
    if dice is None:
        return FALSE if outlined else EMPTY
    return FOUND if dice else MISSED


def outcomes_in(case: Case) -> Iterator[tuple[str, str]]:
    """Each class with its outcome."""
    yield from ((target, scores["outcome"]) for target, scores in case["classes"].items() if "outcome" in scores)
    yield from ((target, UNDRAWN) for target in case.get(UNDRAWN, ()))


def counted(cases: Iterable[Case]) -> dict[str, dict[str, int]]:
    """By class, and then by outcome."""
    counts = Counter(pair for case in cases for pair in outcomes_in(case))
    return {target: {outcome: counts[target, outcome] for outcome in OUTCOMES} for target, _ in counts}


def every_case(site: Mapping[str, Any]) -> list[Case]:
    """A site's cases that have a Dice, and then those with nothing to find."""
    return [*site["cases"], *site.get("empty_cases", ())]


def every_site(metrics: Mapping[str, Any]) -> dict[str, Any]:
    """The sites that have a Dice, and those whose scored cases all have nothing to find."""
    return metrics["sites"] | metrics.get("empty_sites", {})


def cases_of(metrics: Mapping[str, Any]) -> dict[str, list[Case]]:
    return {name: every_case(site) for name, site in every_site(metrics).items()}


def outcome_table(headings: Sequence[str], lines: Sequence[tuple[Sequence[str], Counts]]) -> list[list[str]]:
    """Each line comes with its cells under `headings`."""
    undrawn = any(counts.get(UNDRAWN) for _, counts in lines)

    def number(counts: Counts, *outcomes: str) -> str:
        return f"{round(sum(counts[each] for each in outcomes), 1):g}" if set(outcomes) <= set(counts) else "-"

    def cells(counts: Counts) -> list[str]:
        false = number(counts, FALSE) + f" of {number(counts, FALSE, EMPTY)}" * bool(
            counts.get(FALSE) or counts.get(EMPTY)
        )
        return [number(counts, FOUND), number(counts, MISSED), false, *[number(counts, UNDRAWN)] * undrawn]

    header = [*headings, "Found", "Missed", "Falsely outlined", *["Outlined but not drawn"] * undrawn]
    return [header, *([*names, *cells(counts)] for names, counts in lines)]
