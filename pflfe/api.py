"""The Python API. What a user can mend is raised as `pflfe.InputError`."""

import tempfile
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np

from data_prep.errors import InputError
from data_prep.readers.in_memory import scan_of
from data_prep.readers.scans import read_scan
from data_prep.schema import build
from data_prep.sites.datalist import load_sites
from data_prep.storage import close, make_folder
from pflfe.catalog import training_configs
from pflfe.clinic.result import Result
from pflfe.clinic.result_folder import FILES, write_result
from pflfe.clinic.site_bundle import CONFIG, load_config
from pflfe.clinic.site_model import open_model, open_task
from pflfe.clinic.strangers import naming_zips
from pflfe.evaluation.acceptance import ACCEPTANCE, LIMITS, acceptance, read_limits
from pflfe.evaluation.acceptance_text import print_acceptance
from pflfe.evaluation.page import check_output, write_evaluation
from pflfe.evaluation.saved_model import across_models
from pflfe.evaluation.tables import COMMON, models_in, print_evaluation
from pflfe.planning.plan import plan_here, plan_text, print_plan
from pflfe.recipe.content import OPEN
from pflfe.recipe.resolve import load_task
from pflfe.recipe.schema import keys_of
from pflfe.recipe.unread import refuse_unread
from pflfe.runs.assembly import choose_sites
from pflfe.runs.folder import RunFolder
from pflfe.runs.resuming import train_in

Place = str | PathLike[str]


class Segmentation:
    """One scan's result."""

    def __init__(self, result: Result, *, rtstruct: bool) -> None:
        self._result, self._rtstruct = result, rtstruct

    @property
    def labels(self) -> np.ndarray:
        """The label map, with classes from 1: (i, j, k) on a volume's own grid, or a picture's (rows, columns)."""
        return self._result.labels

    @property
    def probabilities(self) -> np.ndarray | None:
        """The class probabilities, on a last axis. They are None unless `load` was given `probabilities=True`."""
        return None if self._result.probabilities is None else self._result.probabilities.voxels

    @property
    def affine(self) -> np.ndarray | None:
        """The affine from (i, j, k) to RAS in mm, or None for a picture."""
        return self._result.scan.affine

    @property
    def measurements(self) -> dict[str, float | None]:
        """The measurements, by their keys in result.json. One that is withheld is None."""
        return {each.key: each.value for each in self._result.findings.measurements}

    @property
    def intervals(self) -> dict[str, tuple[float, float] | None]:
        """The intervals of the volumes and the PSA density, by their keys in result.json, or None if unknown."""
        return self._result.intervals()

    @property
    def flags(self) -> list[str]:
        """Reasons to doubt the result."""
        return list(map(str, self._result.findings.flags))

    @property
    def flag_codes(self) -> list[str]:
        """The code of each flag, which stays the same when the flag's wording changes."""
        return [flag.code for flag in self._result.findings.flags]

    @property
    def notes(self) -> list[str]:
        return list(map(str, self._result.findings.notes))

    def save(self, folder: Place) -> Path:
        """Write the files of `pflfe segment` into `folder`. Another result there is never replaced."""
        folder = Path(folder)
        if taken := [name for name in FILES if (folder / name).exists()]:
            raise InputError(f"{folder}: already holds a {taken[0]}. Choose another folder.")
        make_folder(folder)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as scratch:
            write_result(self._result, written := Path(scratch, folder.resolve().name), rtstruct=self._rtstruct)
            for path in list(written.iterdir()):
                close(path)
                path.replace(folder / path.name)
        return folder


class Model:
    """A site's model, loaded once."""

    @naming_zips()
    def __init__(self, bundle: Place, **keys: Any) -> None:
        self._model = open_model(Path(bundle), keys)

    def segment(self, image: Any, psa: float | None = None) -> Segmentation:
        """Segment a scan's path, a nibabel or SimpleITK image, a MetaTensor, a PIL image or an RGB array."""
        model = self._model
        if isinstance(image, str | PathLike):
            scan = read_scan(Path(image), model.task, model.options)
        else:
            scan = scan_of(image, model.task, model.options.channel)
        return Segmentation(model.examine(scan, model.read_inputs({"psa": psa})), rtstruct=model.rtstruct)


def load(bundle: Place, **keys: Any) -> Model:
    """Open a site's bundle or a published zip. `keys` are those of its inference.yaml, such as `device`, or `trust`."""
    return Model(bundle, **keys)


def train(task: Place, data: Place, run: Place, *, preset: Place | None = None, **keys: Any) -> dict[str, Any]:
    """Train across the prepared sites in `data`, or go on doing so. Returns the content of `run`/metrics.json.

    `task` is a bundle's name or folder, `preset` a name or a YAML file, and `keys` are any of the config's.
    """
    return train_in(load_task(task, preset, keys), Path(data), Path(run))


def plan(task: Place, data: Place, *, preset: Place | None = None, **keys: Any) -> dict[str, Any]:
    """Print what `train` would choose from `data`, and why. Returns those keys."""
    refuse_unread(config := load_task(task, preset, keys))
    sites = choose_sites(Path(data), config.settings)
    if not config.content.get(OPEN):
        remedy = " Delete from the preset those that should be planned." * bool(plan_text(config.content))
        print(f"{task} leaves nothing to plan: every key is given.{remedy}")
        return {}
    print_plan(chosen := plan_here(config, sites))
    return chosen.values


@naming_zips()
def evaluate(
    model: Place, data: Place, out: Place | None = None, *, split: Literal["test", "all"] | None = None, **keys: Any
) -> dict[str, Any]:
    """Score a site's bundle, or each bundle of a run, on every prepared site in `data`.

    Returns scores in the shape of a run's metrics.json, which it also writes, with a page, where `out` is given.
    `keys` are those of evaluate.yaml, such as `fold` and `device`, or limits to judge by, such as `min_dice`.
    By default the test cases are scored, but limits are judged on all cases if no site took part in training.
    """
    asked = {name: keys.pop(name) for name in LIMITS if name in keys}

    def evaluator(bundle: Path) -> Any:
        given = {**keys, "split": split or "test", "dataset_dir": Path(data)}
        return load_config(bundle, given, "evaluate.yaml", other_keys=LIMITS).get("evaluator")

    if out is not None:
        check_output(Path(out))
    run = RunFolder(Path(model))
    bundles = {path.name: path for path in run.site_bundles() if (path / CONFIG).is_file()}
    bundles |= {COMMON: run.shared} if (run.shared / CONFIG).is_file() else {}
    evaluators = {name: evaluator(bundle) for name, bundle in (bundles or {"": run.root}).items()}
    task = next(iter(evaluators.values())).model.task
    limits = read_limits({name: value for name, value in asked.items() if value is not None}, task)
    if limits and not split and keys.get("fold") is None:
        sites = load_sites(Path(data))
        if all(each.model.is_external(site) for each in evaluators.values() for site in sites):
            print("No site here took part in training, so all cases with a mask are scored.")
            for each in evaluators.values():
                each.split = "all"
    scores = {name: each.score() for name, each in evaluators.items()}
    common = scores.pop(COMMON, None)
    print_evaluation(metrics := across_models(scores, common) if bundles else scores[""])
    metrics[ACCEPTANCE] = acceptance(metrics, task.class_names, limits)
    print_acceptance(metrics[ACCEPTANCE])
    if out is not None:
        models = dict(zip(models_in(metrics), (each.model for each in evaluators.values()), strict=True))
        write_evaluation(metrics, models, Path(data), Path(out))
    return metrics


@naming_zips()
def compare(
    task: Place,
    data: Place,
    out: Place,
    *,
    preset: Place | None = None,
    others: Sequence[Place] = (),
    **keys: Any,
) -> list[dict[str, Any]]:
    """Train `algorithms` by `architectures` by `seeds` by `folds`, and write the tables and the page into `out`.

    Returns the rows of comparison.csv. The other `keys` are the command's flags, or any of the config's.
    """
    from pflfe.comparison import compare as comparison

    asked = {name: keys.pop(name) for name in keys_of(comparison.Request) if name in keys}
    request = build(comparison.Request, asked | {"others": list(map(str, others))})
    files = training_configs(str(task), None if preset is None else str(preset))
    return comparison.compare(files, keys, Path(data), Path(out), request)


def score(task: Place, reference: Place, other: Place, out: Place, **options: Any) -> dict[str, Any]:
    """Score the masks in `other` against those of the same names in `reference`. `options` are the command's flags.

    Returns scores in the shape of a run's metrics.json, which it writes into `out` with the tables and the page.
    """
    from pflfe.comparison.others import Scoring, score_folders

    examiner = open_task(str(task), "")
    asked = build(Scoring, {"lesions": examiner.measures.lesion_classes(examiner.task)} | options)
    return score_folders(examiner.task, Path(reference), Path(other), Path(out), asked)


@naming_zips()
def publish(
    model: Place,
    out: Place,
    *,
    licence: Place = "",
    authors: str = "",
    trust: bool = False,
    despite_withdrawal: bool = False,
) -> Path:
    """Write a site's bundle, or a run's common model, as a zip with a model card. `licence` is a name or a file."""
    from pflfe.comparison.publishing import write_published

    write_published(Path(model), Path(out), str(licence), authors, trust=trust, despite_withdrawal=despite_withdrawal)
    return Path(out)
