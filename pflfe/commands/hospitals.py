"""A federation across hospitals."""

from pathlib import Path
from typing import TYPE_CHECKING

from pflfe.commands.values import parsed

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
    wait_seconds: float = 600,
    silence_seconds: float = 60,
    late_seconds: float = 600,
    **keys: str,
) -> None:
    """Coordinator: run a job across the hospitals and watch it. The same command again resumes.

    Args:
        kit: the coordinator's kit, on the machine where `pflfe server` runs.
        task: prostate, polyp, fundus, or the folder of your own bundle.
        out: where the shared weights and the summary scores go.
        preset: cpu, paper, or a YAML file to lay over train.yaml.
        wait_seconds: how long to wait for a missing site or server.
        silence_seconds: after how long without a sign of life, or in one transfer, a party counts as missing.
        late_seconds: with --min_sites, how long to wait for the others once that many have answered.
        keys: any key of the config, such as --algorithm fedavg or --min_sites 3. From three sites on, updates are
            masked unless --secure_aggregation is false.
    """
    opened, config = _kit(kit, of_a_site=False), _config(task, preset, keys)
    from pflfe.flare import federate as job

    job.federate(opened, config, out, job.Patience(wait_seconds, silence_seconds, late_seconds))


def check(kit: Path, task: str, data: Path, *, preset: str = "", **keys: str) -> None:
    """Hospital: check the data, the versions, the certificate and the way to the server.

    Args:
        kit: this hospital's kit.
        task: prostate, polyp, fundus, or the folder of your own bundle.
        data: this hospital's site, as prep wrote it.
        preset: cpu, paper, or a YAML file to lay over train.yaml.
        keys: any key of the config.
    """
    opened, config = _kit(kit, of_a_site=True), _config(task, preset, keys)
    from pflfe.flare import join as hospital

    hospital.check(opened, hospital.plan_site(opened, config, list(keys), data, Path(), {}))


def join(
    kit: Path,
    task: str,
    data: Path,
    run: Path,
    *,
    preset: str = "",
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
        allow_personal_weights: agree to algorithms that show this site's own weights to the others.
        allow_survey: answer `pflfe survey` with counts and rounded ranges.
        survey_patients: the fewest patients behind any figure of a survey.
        score_patients: the fewest patients behind a loss or Dice that the coordinator is told.
        keys: any key of the config, which a job then cannot change. Updates leave masked, unless this hospital agrees
            to plain ones with --secure_aggregation false.
    """
    from data_prep.schema import at_least

    at_least(3, survey_patients=survey_patients, score_patients=score_patients)
    consent = {"personal_weights": allow_personal_weights, "survey_patients": survey_patients if allow_survey else None}
    opened, config = _kit(kit, of_a_site=True), _config(task, preset, keys)
    from pflfe.flare import join as hospital

    hospital.join(
        opened, hospital.plan_site(opened, config, list(keys), data, run, consent | {"score_patients": score_patients})
    )


def _kit(folder: Path, *, of_a_site: bool) -> "Kit":
    from pflfe.flare.kits import open_kit

    return open_kit(folder, of_a_site=of_a_site)


def _config(task: str, preset: str, keys: dict[str, str]) -> "Config":
    from pflfe.catalog import training_configs

    files = training_configs(task, preset or None)
    from pflfe.config.load import load_files

    return load_files(files, parsed(keys))
