"""A federation across hospitals."""

from pathlib import Path
from typing import TYPE_CHECKING

from pflfe.commands.values import given, listed, parsed

if TYPE_CHECKING:
    from pflfe.config.content import Config
    from pflfe.flare.kits import Kit


def server(kit: Path, *, listen: str = "") -> None:
    """Coordinator: keep the federation's server running.

    Args:
        kit: the coordinator's kit.
        listen: an IPv4 address of this machine. By default every interface, or only loopback for localhost.
    """
    opened = _kit(kit, of_a_site=False)
    from pflfe.flare.server import run_server

    run_server(opened, listen)


def survey(kit: Path, out: Path, *, wait_seconds: float = 600, silence_seconds: float = 60) -> None:
    """Coordinator: write a page on the data of all hospitals that have run `pflfe join`, before any training.

    Args:
        kit: the coordinator's kit, on the machine where `pflfe server` runs.
        out: the folder for survey.html and survey.json.
        wait_seconds: how long to wait for the first site, and after its answer for the others'.
        silence_seconds: after how long without a sign of life a site counts as missing.
    """
    opened = _kit(kit, of_a_site=False)
    from pflfe.flare import federate as job

    job.survey(opened, out, job.Patience(wait_seconds, silence_seconds, wait_seconds))


def federate(
    kit: Path,
    task: str,
    out: Path,
    *,
    preset: str = "",
    algorithms: str = "",
    architectures: str = "",
    folds: str = "",
    seeds: str = "",
    reference: str = "",
    wait_seconds: float = 600,
    silence_seconds: float = 60,
    late_seconds: float = 600,
    **keys: str,
) -> None:
    """Coordinator: run a job, or a study of many, across the hospitals. The same command again resumes.

    Args:
        kit: the coordinator's kit, on the machine where `pflfe server` runs.
        task: prostate, polyp, fundus, or the folder of your own bundle.
        out: where the shared weights and the summary scores go.
        preset: cpu, paper, or a YAML file to lay over train.yaml.
        algorithms: such as fedavg,pflfe_plus. Any of these four lists makes it a study, with the tables of `compare`.
        architectures: any of unet,fcn,res_unet,unetpp.
        folds: such as 0,1,2.
        seeds: such as 0,1,2.
        reference: the method that a study's differences are taken to, by default pflfe or the first.
        wait_seconds: how long to wait for a missing site or server.
        silence_seconds: after how long without a sign of life, or in one transfer, a party counts as missing.
        late_seconds: with --min_sites, how long to wait for the others once that many have answered.
        keys: any key of the config, such as --algorithm fedavg or --min_sites 3. From three sites on, updates are
            masked unless --secure_aggregation is false.
    """
    opened, config = _kit(kit, of_a_site=False), _config(task, preset, keys)
    from pflfe.flare import federate as job

    patience = job.Patience(wait_seconds, silence_seconds, late_seconds)
    if lists := listed(algorithms=algorithms, architectures=architectures, folds=folds, seeds=seeds):
        from data_prep.schema import build
        from pflfe.catalog import training_configs
        from pflfe.flare import study

        request = build(study.Request, lists | given(reference=reference))
        study.run_study(opened, training_configs(task, preset or None), parsed(keys), out, request, patience)
    else:
        job.federate(opened, config, out, patience)


def status(out: Path) -> None:
    """Coordinator: list what is queued, running and done, and whom it waits for.

    Args:
        out: the output folder of `pflfe federate`, which may be running.
    """
    from pflfe.flare.status import status_of

    states = status_of(out)
    for name, state in states.items():
        print(f"{name:{max(map(len, states))}}  {state}")


def recipe(task: str, file: Path, *, preset: str = "", **keys: str) -> None:
    """Coordinator: write what a job asks of each hospital's set-up, for `pflfe check --recipe`. It holds no secret.

    Args:
        task: prostate, polyp, fundus, or the folder of your own bundle.
        file: such as recipe.json.
        preset: the job's.
        keys: the job's.
    """
    config = _config(task, preset, keys)
    from pflfe.flare.agreement import write_recipe

    write_recipe(file, config)
    print(f"Send {file} to each hospital.")


def check(
    kit: str = "", task: str = "", data: str = "", *, preset: str = "", recipe: Path | None = None, **keys: str
) -> None:
    """Hospital: check the machine, the data and the recipe, and with a kit the certificate and the way to the server.

    Args:
        kit: this hospital's kit. Before there is one, give just the task and the data.
        task: prostate, polyp, fundus, or the folder of your own bundle.
        data: this hospital's site, as prep wrote it.
        preset: cpu, paper, or a YAML file to lay over train.yaml.
        recipe: the coordinator's file from `pflfe recipe`.
        keys: any key of the config, as it will be given to `join`.
    """
    from data_prep.errors import InputError

    if len(words := list(filter(None, (kit, task, data)))) < 2:
        raise InputError("Give the task and the data, as in `pflfe check prostate data/north`, after any kit.")
    opened = _kit(Path(words.pop(0)), of_a_site=True) if words[2:] else None
    config = _config(words[0], preset, keys)
    from pflfe.flare.readiness import Readiness

    Readiness(opened, config, list(keys), Path(words[1]), recipe).check()


def join(
    kit: Path,
    task: str,
    data: Path,
    run: Path,
    *,
    preset: str = "",
    stay: bool = False,
    allow_algorithms: str = "",
    max_steps: int | None = None,
    max_jobs: int | None = None,
    allow_personal_weights: bool = False,
    allow_survey: bool = True,
    survey_patients: int = 5,
    score_patients: int = 3,
    **keys: str,
) -> None:
    """Hospital: take part in the coordinator's job, and end with this site's bundle. The same command again resumes.

    Args:
        kit: this hospital's kit.
        task: prostate, polyp, fundus, or the folder of your own bundle.
        data: this hospital's site, as prep wrote it.
        run: where its checkpoints, audit log, scores and bundle go.
        preset: needed only where the coordinator's preset changes more than plain numbers, as paper does.
        stay: serve job after job, as a study needs. Each gets a folder in `run`.
        allow_algorithms: decline any but these, such as fedavg,pflfe_plus.
        max_steps: decline a run whose rounds times steps per round are more.
        max_jobs: with --stay, decline runs beyond so many.
        allow_personal_weights: agree to algorithms that show this site's own weights to the others.
        allow_survey: answer `pflfe survey` with counts and rounded ranges.
        survey_patients: the fewest patients behind any figure of a survey or a plan.
        score_patients: the fewest patients behind an update, and behind a loss or Dice that the coordinator is told.
        keys: any key of the config, which a job then cannot change. Updates leave masked, unless this hospital agrees
            to plain ones with --secure_aggregation false.
    """
    from data_prep.schema import at_least

    at_least(3, survey_patients=survey_patients, score_patients=score_patients)
    limits = {name: value for name, value in (("max_steps", max_steps), ("max_jobs", max_jobs)) if value is not None}
    at_least(1, **limits)
    consent = {"personal_weights": allow_personal_weights, "survey_patients": survey_patients if allow_survey else None}
    opened, config = _kit(kit, of_a_site=True), _config(task, preset, keys)
    from pflfe.algorithms import find_algorithm
    from pflfe.flare import join as hospital

    allowed = listed(algorithms=allow_algorithms)
    for name in allowed.get("algorithms", ()):
        find_algorithm(name)
    agreed = {**consent, **limits, **allowed, "score_patients": score_patients}
    hospital.join(opened, hospital.plan_site(opened, config, list(keys), data, run, agreed, stays=stay))


def _kit(folder: Path, *, of_a_site: bool) -> "Kit":
    from pflfe.flare.kits import open_kit

    return open_kit(folder, of_a_site=of_a_site)


def _config(task: str, preset: str, keys: dict[str, str]) -> "Config":
    from pflfe.catalog import training_configs

    files = training_configs(task, preset or None)
    from pflfe.config.load import load_files

    return load_files(files, parsed(keys))
