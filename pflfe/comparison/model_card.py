"""The card of a published model, from its bundle and from the run and study that lie around it."""

import csv
from pathlib import Path
from typing import Any

from data_prep.storage import as_written, read_json
from pflfe import __version__
from pflfe.clinic.site_bundle import RESEARCH_USE, model_notes
from pflfe.clinic.site_model import SiteModel
from pflfe.comparison.markup import escaped_markdown, markdown_table
from pflfe.comparison.page import FIGURES, RUNS
from pflfe.evaluation.measures import DICE
from pflfe.evaluation.stored import todays_cases
from pflfe.recipe.content import PRESET
from pflfe.recipe.migrate import migrated_record
from pflfe.recipe.resolve import run_around
from pflfe.runs.folder import RunFolder

FEWEST_PATIENTS = 3  # behind a score, as for what leaves a hospital
_TEXT = """# {name}

A model that outlines {classes} in {scans}. {makers}

**{notice}**

## Use

It needs the package pflfe, {version} or later. In a mask, the classes count from 1 in the order above.

    pflfe segment SCAN --model {file}.zip --output_dir results

From Python, `pflfe.load("{file}.zip").segment(SCAN)`. Unpacked, it is a MONAI bundle, whose network is
`monai.bundle.load("{file}", bundle_dir=FOLDER)`.

## Training and scores

{training}

{table}

{scores}

## Limits

{limits}

## Licence

{licence}
"""
_LIMITS = (
    "A person must check each outline. One without a flag can still be wrong.",
    "It was scored only at the sites above. Try it on your own scans, with your own masks, before you rely on it.",
    "Like any trained model, it can leak information about its training images.",
)


def model_card(name: str, model: SiteModel, licence: str, authors: str) -> str:
    task, card, run = model.task, model.card, run_around(model.root)
    whose = "the common model of a federation" if card.get("common") else f"the model of {card['site']}"
    training = f"It is {whose}, trained with {card['algorithm']}"
    if run:
        config = (record := migrated_record(read_json(RunFolder(run).record)))["config"]
        training += f". Rounds: {config['rounds']}. Steps in a round: {config['steps_per_round']}. "
        training += (
            f"Test fold: {config['fold']}. Seed: {config['seed']}. Preset: {config.get(PRESET, 'not recorded')}. "
        )
        training += f"Commit: {record.get('commit') or 'not recorded'}"
    rows, scores = _of_the_run(run, card) if run and RunFolder(run).metrics.is_file() else _of_the_bundle(card)
    limits, held_out = [*_LIMITS, *map(str, model_notes(card))], model.checks.calibration(model.reference, task)
    if "descends_from" in card:
        limits.append("It went on from other models, or joins them, and has learned from their patients too.")
    if task.kind == "volume" and not any(own.overconfidence for own in held_out.values()):
        limits.append("Its volumes have no interval, as it knows no held-out case. `pflfe adapt` adds that.")
    channels = f", with the sequences {', '.join(task.channel_names)}" if task.channels else ""
    texts = {
        "name": name,
        "classes": ", ".join(task.class_names).replace("_", " "),
        "scans": f"volumes ({task.series}{channels})" if task.kind == "volume" else "pictures",
        "makers": f"It is by {authors.rstrip('.')}." * bool(authors),
        "training": f"{training}.",
        "scores": scores,
        "licence": licence,
    }
    return _TEXT.format(
        **{key: escaped_markdown(text) for key, text in texts.items()},
        file=name,
        notice=RESEARCH_USE,
        version=__version__,
        table=markdown_table([["Site", "Training patients", "Test Dice"], *rows]),
        limits="\n".join(f"- {limit}" for limit in limits),
    )


def _of_the_bundle(card: dict[str, Any]) -> tuple[list[list[str]], str]:
    told = card.get("test_patients", 0) >= FEWEST_PATIENTS
    dice = f"{card['test_dice']:.3f}, on {card['test_cases']} cases" if told else "-"
    row = [card["site"], str(card.get("training_patients", "not recorded")), dice]
    return [row], f"There is no score that rests on fewer than {FEWEST_PATIENTS} patients."


def _of_the_run(run: Path, card: dict[str, Any]) -> tuple[list[list[str]], str]:
    metrics, record = read_json(RunFolder(run).metrics), read_json(RunFolder(run).record)
    patients = metrics.get("training_patients", {})
    scores = {name: _run_score(own) for name, own in metrics["sites"].items()}
    said = "Each score is of that site's own model of this run, on its own test patients."
    if of_the_study := _study_scores(run, migrated_record(record)["config"]):
        scores, said = of_the_study, "Each score is the mean of that site's own models over the folds and seeds of the "
        said += "study that this run is part of, with its 95% interval."
    said += " The common model was not scored itself, and may differ from those." * bool(card.get("common"))
    said += f" A dash stands for a score of fewer than {FEWEST_PATIENTS} patients, which is not given, to protect them."
    sites = [
        name for name, digest in record["data"].items() if digest == "elsewhere" or (run / "sites" / name).is_dir()
    ]
    return [[name, str(patients.get(name, "not recorded")), scores.get(name, "-")] for name in sites], said


def _run_score(site: dict[str, Any]) -> str:
    if "cases" not in site:  # its hospital has let it leave
        return f"{site['dice']:.3f}, on {site['test_cases']} cases"
    cases = [case for case in todays_cases(site) if case["dice"] is not None]
    if len({case["group"] for case in cases}) < FEWEST_PATIENTS:
        return "-"
    return f"{DICE.text(DICE.over({'': cases}))}, on {len(cases)} cases"


def _study_scores(run: Path, config: dict[str, Any]) -> dict[str, str]:
    if run.parent.name != RUNS or config.get("sites") or not (path := run.parents[1] / FIGURES).is_file():
        return {}
    wanted = [config["algorithm"], config.get("architecture", "own"), "", DICE.key]
    with path.open(newline="", encoding="utf-8") as stream:
        rows = [row for row in csv.DictReader(stream) if row["site"] and int(row["patients"]) >= FEWEST_PATIENTS]
    return {
        as_written(row["site"]): f"{float(row['mean']):.3f}"
        + (f" ({float(row['low']):.3f} to {float(row['high']):.3f})" if row["low"] else "")
        + f", on {row['patients']} patients"
        for row in rows
        if [row[key] for key in ("method", "network", "class", "measure")] == wanted
    }
