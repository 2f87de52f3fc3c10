"""A hospital's two commands: check the set-up, and take part until its bundle is written."""

import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from typing import Any

from data_prep.errors import InputError
from data_prep.storage import exclusive, read_json, remove
from pflfe import __version__
from pflfe.config.content import OPEN, Config
from pflfe.console import print_problems
from pflfe.flare.kits import Kit
from pflfe.flare.processes import SITE_VARIABLE, Mailbox, running
from pflfe.flare.site_protocol import RELEASED, SitePlan, portable
from pflfe.planning.plan import plan_here, planned
from pflfe.runs.checked import check_training
from pflfe.runs.declaration import without_handlers
from pflfe.runs.folder import RunFolder
from pflfe.runs.resuming import as_begun
from pflfe.runs.run import Run, print_scores
from pflfe.runs.start import Start

_SOON_DAYS, _LOCK_SECONDS = 30, 60


def plan_site(kit: Kit, config: Config, pinned: list[str], data: Path, run: Path, consent: dict[str, Any]) -> SitePlan:
    config = as_begun(run, config)
    config.content["engine"] = "nvflare"
    consent["masking"] = without_handlers(config).settings.secure_aggregation
    if config.content.get("handlers"):
        print_problems("warning", ["'handlers' run at the coordinator only. This site's figures go to history.csv."])
    own, folder = (str(kit.site), str(kit.folder), portable(config), str(config.root)), RunFolder(run.resolve())
    folders = str(data.resolve()), str(folder.root), str(folder.checkpoints), str(folder.cache)
    # Among fewer sites an update is less well hidden, so the hospital's word on that also holds from a preset.
    return SitePlan(*own, [*pinned, *config.given.keys() & {"min_sites"}], *folders, consent)


def check(kit: Kit, plan: SitePlan) -> None:
    """Every check runs, so that all that must be mended shows at once."""

    def data() -> str:
        prepared, config = (
            plan.prepared(),
            Config(plan.config | {"secure_aggregation": False, "min_sites": None}, Path(plan.bundle)),
        )
        if config.content.get(OPEN):  # the job's plan will rest on all sites' data
            prepared.check_task(check_training(config).task)
            config = (
                planned(config, plan_here(config, [prepared])) if any(case.label for case in prepared.cases) else config
            )
        with tempfile.TemporaryDirectory() as scratch:
            run = Run(without_handlers(config), [prepared], Path(scratch), [plan.name])
            prepared.check_task(run.settings.task)
            run.try_one_case()
            (site,) = run.build_sites()
        free = shutil.disk_usage(plan.data).free / 1e9
        return (
            f"{len(prepared.cases)} cases, {site.training.count()} training images, {site.device}, {free:.0f} GB free"
        )

    def versions() -> str:
        if not version("nvflare").startswith("2.9."):
            raise InputError(f"nvflare is {version('nvflare')}. Install 2.9.")
        libraries = ", ".join(f"{name} {version(name)}" for name in ("monai", "torch", "nvflare"))
        return f"pflfe {__version__}, {libraries}; they are compared with the coordinator's before round one"

    def certificate() -> str:
        days = kit.days_left()
        return f"{days} days left" + ("; renew it soon" if days < _SOON_DAYS else "")

    def reach() -> str:
        try:
            kit.reach()
        except OSError as error:
            raise InputError(
                f"{kit.address} cannot be reached ({error.strerror or error}). Ask whether the server runs, and "
                "allow outgoing TCP to that port."
            ) from error
        return f"{kit.address} answers, and is of this federation"

    checks: list[Callable[[], str]] = [data, versions, certificate, reach]
    failed = []
    for one in checks:
        try:
            print(f"ok    {one.__name__}: {one()}", flush=True)
        except InputError as error:
            print(f"FAIL  {one.__name__}: {error}", flush=True)
            failed.append(one.__name__)
    if failed:
        raise InputError(f"{kit.site} is not ready: mend {' and '.join(failed)}, and check again.")


def join(kit: Kit, plan: SitePlan) -> None:
    folder = RunFolder(Path(plan.run))
    settings = check_training(Config(plan.config, Path(plan.bundle)))
    plan.prepared().check_task(settings.task)
    if settings.start_from:  # before anything is discarded
        Start(Path(settings.start_from)).check([], Config(plan.config), settings.task, folder.root)
    with exclusive(kit.folder), ExitStack() as stack:
        if settings.overwrite:
            with exclusive(folder.root):
                folder.discard()
        if folder.metrics.is_file() and (folder.root / RELEASED).exists():
            print(f"{plan.run} is finished, and was left as it is. Join the next job with another folder.")
            print_scores(read_json(folder.metrics), folder)
            return
        (folder.root / RELEASED).unlink(missing_ok=True)
        _drop_cache(folder)
        stack.callback(_drop_cache, folder)
        mailbox = Mailbox(kit.mailbox, plan)
        print(f"{kit.site} waits for a job from {kit.address}. Stop with Ctrl-C.", flush=True)
        if plan.consent["masking"] is False:
            print("It has agreed to send its updates in plain, unless the job masks them.", flush=True)
        while not (ending := mailbox.ending()):
            _wait_for_the_server(kit)
            logged = kit.log.stat().st_size if kit.log.exists() else 0
            with running(kit, {SITE_VARIABLE: str(mailbox.folder)}) as process:
                while process.poll() is None and not mailbox.ending():
                    time.sleep(0.25)
                    mailbox.relay()
            if not mailbox.ending():
                if f"'{kit.site}' is disabled".encode() in kit.log.read_bytes()[logged:]:
                    raise InputError(f"{kit.address} turned this site away, as it was removed. Ask the coordinator.")
                print(f"NVFlare's client stopped, and is started again. Its log is {kit.log}.", flush=True)
                time.sleep(5)
        mailbox.relay()
    if ending["state"] == "failed":
        raise InputError(ending["reason"])


def _drop_cache(folder: RunFolder) -> None:
    """Preprocessed scans last from one attempt to the next, and no longer than the command."""
    if folder.record.is_file():
        with exclusive(folder.root, _LOCK_SECONDS):
            remove(folder.cache)


def _wait_for_the_server(kit: Kit) -> None:
    said = False
    while True:
        try:
            return kit.reach()
        except OSError as error:
            if not said:
                print(f"The server cannot be reached ({error.strerror or error}). Still trying.", flush=True)
            said = True
            time.sleep(1)
