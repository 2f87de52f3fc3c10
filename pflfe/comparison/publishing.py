"""`pflfe publish`: a model as one zip in the model zoo's layout. Only the files that are listed here go into it."""

import json
import re
import zipfile
from pathlib import Path
from typing import Any

import torch
import yaml

from data_prep.errors import InputError
from data_prep.storage import FORMAT_VERSION, atomic, read_json, read_text
from pflfe.catalog import BASE, read_config
from pflfe.clinic.held_out import KEY, without_scores_of_few
from pflfe.clinic.padding import PADDED
from pflfe.clinic.site_bundle import CARD, CONFIG, REFERENCE, WEIGHTS, load_config, load_recipe, read_card, read_weights
from pflfe.clinic.site_model import SiteModel, open_model
from pflfe.clinic.strangers import as_named, opened
from pflfe.clinic.trust import coarsest_grid
from pflfe.comparison.model_card import FEWEST_PATIENTS, model_card
from pflfe.comparison.page import RUNS
from pflfe.console import print_problems
from pflfe.recipe.resolve import run_around
from pflfe.recipe.vetting import unknown_code
from pflfe.runs.bundle_files import FOR_OTHER_TOOLS
from pflfe.runs.folder import RunFolder
from pflfe.runs.shared_bundle import WHOLE_MODEL

_RESERVED = "All rights reserved. No licence is granted: ask the model's makers before you use it."
_OF_THE_CARD = ("site", "common", "task", "algorithm", "fold", "pflfe_version", "training_patients", "unstretched")
_OF_ITS_RESULTS = ("unchecked_classes", "missing_classes", "missing_checks")


def write_published(source: Path, out: Path, licence: str, authors: str, *, trust: bool) -> None:
    if not re.fullmatch(r"[\w][\w.+-]*\.zip", out.name):
        raise InputError(f"{out}: needs a name such as my_model.zip, with no spaces and no signs but _.+- in it.")
    if out.exists():
        raise InputError(f"{out}: exists. Choose a new name.")
    bundle = opened(_bundle_of(source))
    config, model = load_config(bundle, {"trust": trust}), open_model(bundle, {"trust": trust, "device": "cpu"})
    if (run := run_around(bundle)) and model.card["algorithm"] != "local":
        sites = sorted(RunFolder(run).sites.glob("[!.]*/"))
        if model.card.get("common"):
            _add_what_the_sites_know(model, sites)
        model.reference |= coarsest_grid([model.reference, *(read_json(site / REFERENCE) for site in sites)])
    inference = dict(config.content) | dict.fromkeys(("bundle_root", "input", "output_dir"))
    terms, named = _licence(licence)
    card = {key: value for key, value in model.card.items() if key in (*_OF_THE_CARD, *_OF_ITS_RESULTS)}
    scored = model.card.get("test_patients", 0) >= FEWEST_PATIENTS
    card |= {"test_dice": model.card["test_dice"] if scored else None, "test_cases": model.card["test_cases"] * scored}
    metadata = read_json(bundle / "configs/metadata.json")
    metadata |= {"name": out.stem, "authors": authors or "Not stated", "copyright": named}
    files = {
        CONFIG: yaml.safe_dump(inference, sort_keys=False),
        "configs/inference.json": json.dumps(FOR_OTHER_TOOLS, indent=1),
        "configs/evaluate.yaml": yaml.safe_dump(read_config(BASE / "configs/evaluate.yaml"), sort_keys=False),
        "configs/metadata.json": _json(metadata),
        CARD: _json(card),
        REFERENCE: _json(without_scores_of_few(model.reference, FEWEST_PATIENTS)),
        "docs/README.md": model_card(out.stem, model, named, authors),
        "LICENSE": terms,
    }
    if (bundle / WHOLE_MODEL).is_file():  # for `pflfe adapt`
        files[WHOLE_MODEL] = yaml.safe_dump(
            dict(load_recipe(bundle, WHOLE_MODEL, {"trust": trust}).content), sort_keys=False
        )
    with atomic(out) as scratch, zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(f"{out.stem}/{name}", text)
        archive.writestr(f"{out.stem}/{WEIGHTS}", (bundle / WEIGHTS).read_bytes())
    warnings = ["No --licence was given, so nobody may use it without asking you."] * (not licence)
    if found := unknown_code(inference):
        warnings.append(f"It names {found}. Its users need that code, and must pass --trust true.")
    print_problems("warning", warnings)
    print(f"{out} holds the model of {as_named(bundle)}. Read its {out.stem}/docs/README.md before you hand it on.")


def _add_what_the_sites_know(common: SiteModel, sites: list[Path]) -> None:
    """Their held-out errors, for its intervals. Where they have its encoder, also their features, for its checks.

    Under `pflfe_plus` a site's encoder is a mean of its last few rounds, and near enough.
    """
    encoder = {name: each for name, each in read_weights(common.root / WEIGHTS).items() if name.startswith("encoder.")}
    members = []
    for site in sites:
        own, weights = read_json(site / REFERENCE), read_weights(site / WEIGHTS)
        same = (torch.equal(weights.get(name, each[None]), each) for name, each in encoder.items() if each.ndim)
        if read_card(site).get("training_patients", 0) >= FEWEST_PATIENTS and KEY in own:
            members.append(
                own
                if common.card["algorithm"] == "pflfe_plus" or (encoder and all(same))
                else {key: own[key] for key in (KEY, PADDED) if key in own}
            )
    if members:
        common.reference = {"members": members}
    if any("mean" in each for each in members):
        common.card.pop("missing_checks", None)


def _bundle_of(source: Path) -> Path:
    run = RunFolder(source)
    if (source / RUNS).is_dir() and (runs := sorted(source.glob(f"{RUNS}/[!.]*/metrics.json"))):
        raise InputError(f"{source}: holds several runs. Choose one, such as {runs[0].parent}.")
    if not run.record.is_file():
        return source
    if not run.metrics.is_file():
        raise InputError(f"{source}: is not finished. Run its command again first.")
    sites = sorted(run.sites.glob("[!.]*/"))
    if len(sites) == 1 and "elsewhere" not in read_json(run.record)["data"].values():
        return sites[0]
    if (run.shared / CONFIG).is_file():
        return run.shared
    example = sites[0] if sites else "a hospital's RUN/sites/SITE"
    raise InputError(f"{source}: its algorithm has no common model. Publish a site's, such as {example}.")


def _licence(given: str) -> tuple[str, str]:
    """Its text, and a line that names it."""
    if Path(given).is_file():
        return read_text(Path(given)), "Its terms are in the file LICENSE."
    if (given and not re.fullmatch(r"[\w .+()-]+", given)) or given.lower().endswith((".txt", ".md")):
        raise InputError(f"{given}: no such file. Give the licence's file, or its name, such as CC-BY-4.0.")
    line = f"This model is licensed under {given.rstrip('.')}." if given else _RESERVED
    return f"{line}\n", line


def _json(content: dict[str, Any]) -> str:
    return json.dumps(content | {"format_version": FORMAT_VERSION}, indent=1)
