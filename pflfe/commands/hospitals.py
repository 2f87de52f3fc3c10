"""A federation across hospitals."""

from pathlib import Path
from typing import TYPE_CHECKING

from pflfe.commands.values import parsed
from pflfe.exits import require_extra

if TYPE_CHECKING:
    from pflfe.config import Config
    from pflfe.flare.kits import Kit


def provision(federation: str, out: str) -> None:
    """Write a kit for the coordinator and one for each hospital.

    Args:
        federation: a YAML file with `server`, `sites` and optionally `port`.
        out: an empty folder. The kits hold private keys: give each party only its own.
    """
    require_extra("nvflare", "nvflare")
    from pflfe.flare import kits

    kits.provision(kits.read_federation(Path(federation)), Path(out))
    print(f"Keep {Path(out, 'coordinator')} on the server. Give each hospital its folder of {Path(out, 'sites')}.")


def server(kit: str) -> None:
    """Coordinator: keep the federation's server running.

    Args:
        kit: the kit named coordinator.
    """
    opened = _kit(kit, of_a_site=False)
    from pflfe.flare.server import run_server

    run_server(opened)


def federate(
    kit: str,
    task: str,
    out: str,
    *,
    preset: str = "",
    wait_seconds: str = "600",
    silence_seconds: str = "60",
    **keys: str,
) -> None:
    """Coordinator: run a job across the hospitals and watch it. The same command again resumes.

    Args:
        kit: the kit named coordinator, on the machine where `pflfe server` runs.
        task: prostate, polyp, fundus, or the folder of your own bundle.
        out: where the shared weights and the summary scores go.
        preset: cpu, paper, or a YAML file to lay over train.yaml.
        wait_seconds: how long to wait for a missing site or server.
        silence_seconds: after how long without a sign of life, or in one transfer, a party counts as missing.
        keys: any key of the config, such as --algorithm fedavg.
    """
    from data_prep.schema import at_least, convert

    wait, silence = convert(wait_seconds, float, "wait_seconds"), convert(silence_seconds, float, "silence_seconds")
    at_least(5, silence_seconds=silence)
    opened, config = _kit(kit, of_a_site=False), _config(task, preset, keys)
    from pflfe.flare import federate as job

    job.federate(opened, config, Path(out), wait_seconds=wait, silence_seconds=silence)


def check(kit: str, task: str, data: str, *, preset: str = "", **keys: str) -> None:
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

    hospital.check(opened, hospital.plan_site(opened, config, list(keys), Path(data), Path(), personal=False))


def join(
    kit: str, task: str, data: str, run: str, *, preset: str = "", allow_personal_weights: str = "false", **keys: str
) -> None:
    """Hospital: take part in the coordinator's job, and end with this site's bundle. The same command again resumes.

    Args:
        kit: this hospital's kit.
        task: prostate, polyp, fundus, or the folder of your own bundle.
        data: this hospital's site, as prep wrote it.
        run: where its checkpoints, audit log, scores and bundle go.
        preset: needed only where the coordinator's preset changes more than plain numbers, as paper does.
        allow_personal_weights: agree to algorithms that show this site's own weights to the others.
        keys: any key of the config, such as --device cpu. A job cannot change what is given here.
    """
    from data_prep.schema import convert

    personal = convert(allow_personal_weights, bool, "allow_personal_weights")
    opened, config = _kit(kit, of_a_site=True), _config(task, preset, keys)
    from pflfe.flare import join as hospital

    hospital.join(opened, hospital.plan_site(opened, config, list(keys), Path(data), Path(run), personal=personal))


def _kit(folder: str, *, of_a_site: bool) -> "Kit":
    require_extra("nvflare", "nvflare")
    from pflfe.flare.kits import open_kit

    return open_kit(Path(folder), of_a_site=of_a_site)


def _config(task: str, preset: str, keys: dict[str, str]) -> "Config":
    from pflfe.catalog import training_configs

    files = training_configs(task, preset or None)
    from pflfe.config import Config

    return Config.load(files, parsed(keys))
