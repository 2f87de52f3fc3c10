"""A comparison in sentences: its answer, what its figures mean, and what it was run with."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from data_prep.storage import read_json
from pflfe.comparison.plan import Plan
from pflfe.comparison.results import Comparison
from pflfe.comparison.site_scores import ALL_CLASSES
from pflfe.config.content import PRESET, RECORD
from pflfe.config.keys import JOB, keys_with
from pflfe.evaluation.intervals import FEWEST_PATIENTS
from pflfe.evaluation.measures import DICE, UNDEFINED, figure_of


def answer(comparison: Comparison) -> str:
    if not (best := comparison.best):
        return "There is no mean over the sites, as some did not send their scores."
    name, dice = comparison.label(best.row), DICE.text(figure_of(best.estimate(DICE)))
    if len(comparison.results) == 1:
        return f"{name} scores a Dice of {dice}."
    groups: dict[tuple[str, str], list[str]] = {}
    for result, verdict in zip(comparison.results, comparison.verdicts, strict=True):
        if result.row != result.reference:
            verdict = "unknown" if result.estimate(None).p is None else verdict
            groups.setdefault((verdict, result.reference.method), []).append(comparison.label(result.row))
    sentences = {
        "better": "Better than {} beyond chance: {}.",
        "worse": "Worse than {} beyond chance: {}.",
        "": "Within chance of {}: {}.",
        "unknown": "Too few patients to compare with {}: {}.",
    }
    said = [
        text.format(reference, "; ".join(names))
        for kind, text in sentences.items()
        for (verdict, reference), names in groups.items()
        if verdict == kind
    ]
    return " ".join([f"{name} has the highest Dice, {dice}.", *said])


def caption(comparison: Comparison) -> str:
    first, rows = comparison.results[0], comparison.results
    told = {name: own for name, own in first.sites.items() if own}
    scored = {name: own.summaries.get(ALL_CLASSES, {}).get(DICE.key) for name, own in told.items()}
    patients = ", ".join(f"{name} {own.patients}" for name, own in scored.items() if own)
    seeds = {job.seed for result in rows for job in result.row.jobs}
    drawn = {name: tuple(filter(None, own.summaries)) for name, own in told.items()}
    each_drew = "; ".join(f"{name} on {', '.join(own)}" for name, own in drawn.items())
    keys = [each.key for each in comparison.measures]
    kept = any(
        not own or any({*keys} - {*each} for each in own.summaries.values())
        for row in rows
        for own in row.sites.values()
    )
    sentences = [
        "Dice_ACli is the mean of the sites' mean Dice, as are the other measures, each on the scans' own grids.",
        f"Intervals (95%) are over the test patients or sequences ({patients})"
        + " and the seeds" * (len(seeds) > 1)
        + ".",
        "With one seed they leave out the chance in training itself." * (len(seeds) == 1),
        f"There is none for fewer than {FEWEST_PATIENTS} patients, or with only one at a site.",
        f"Differences are paired by case. Better and worse allow for {len(rows) - 1} comparison(s), by Holm's method."
        * (len(rows) > 1),
        f"Surface Dice allows {comparison.tolerance:g} {'mm' if comparison.task.kind == 'volume' else 'pixels'}, "
        "and errors of size count without their sign.",
        UNDEFINED,
        f"Each site is scored on the classes that it drew: {each_drew}." * (len(set(drawn.values())) > 1),
        "A site has withheld figures that rest on too few patients, or has not run all, and those have no mean." * kept,
    ]
    return " ".join(filter(None, sentences))


def facts(plan: Plan, runs: Iterable[Path], given: Mapping[str, Any]) -> dict[str, str]:
    """From the runs' own records."""
    records = [read_json(run / RECORD) for run in runs]
    listed: dict[str, Iterable[object]] = {
        "Seeds": plan.seeds,
        "Folds": plan.folds,
        "Network": plan.architectures,
        "Preset": [each["config"][PRESET] for each in records if PRESET in each["config"]] or ["not recorded"],
        "Given keys": [f"{key} {value}" for key, value in given.items() if key in keys_with(JOB)],
        "pflfe": [each["pflfe_version"] for each in records],
        "Commit": [each.get("commit") or "not recorded" for each in records],
    }
    return {name: text for name, values in listed.items() if (text := ", ".join(dict.fromkeys(map(str, values))))}
