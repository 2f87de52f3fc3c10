"""See a job through, however often it is interrupted."""

import io
import json
import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import Any

from nvflare.fuel.flare_api.flare_api import Session, new_secure_session

from data_prep.errors import InputError, last_line
from data_prep.storage import exclusive, read_json, remove
from pflfe.config import Config
from pflfe.console import print_problems, print_table
from pflfe.evaluation.scoring import print_figures
from pflfe.flare.kits import Kit
from pflfe.flare.processes import Mailbox
from pflfe.flare.server_protocol import ROUNDS, JobPlan
from pflfe.flare.site_protocol import portable
from pflfe.runs.declaration import build_federation
from pflfe.runs.folder import Record, RunFolder
from pflfe.runs.handlers import Handlers
from pflfe.runs.start import Start

_POLL_SECONDS = 0.25
_STATUS_SECONDS = 3
_TIME_TO_CONNECT, _TIME_TO_START = 10, 180


def federate(kit: Kit, config: Config, out: Path, *, wait_seconds: float, silence_seconds: float) -> None:
    config.content["engine"] = "nvflare"
    federation = build_federation(config)
    settings = federation.settings
    if unknown := set(settings.sites or ()) - set(kit.federation.sites):
        raise InputError(f"{kit.folder}: has no site {min(unknown)}. Its sites: {', '.join(kit.federation.sites)}.")
    sites, folder = settings.sites or kit.federation.sites, RunFolder(out)
    if settings.start_from:
        Start(Path(settings.start_from)).check([], config, settings.task, out)
    with exclusive(out):
        record = Record(config.content, dict.fromkeys(sites, "elsewhere"))
        if not folder.is_finished(record, overwrite=settings.overwrite):
            folder.claim(record, overwrite=settings.overwrite)
            if settings.overwrite:
                remove(out / ROUNDS)
            clients = {site: site for site in sites}
            plan = JobPlan(portable(config), str(config.root), clients, str(out.resolve()), silence_seconds)
            with federation.handlers as handlers:
                see_through(kit, plan, wait_seconds, handlers)
    metrics = read_json(folder.metrics)
    print_table(
        [["site", "test cases", "Dice"], *([n, s["test_cases"], s["dice"]] for n, s in metrics["sites"].items())]
    )
    print_figures(metrics)
    print_problems("warning", metrics.get("warnings", ()))
    print(f"Scores: {folder.metrics}" + (f"  For `pflfe adapt`: {folder.shared}" if folder.shared.is_dir() else ""))


def see_through(
    kit: Kit, plan: JobPlan, wait_seconds: float, handlers: Handlers, check: Callable[[], None] = lambda: None
) -> None:
    """Start attempts until one ends well. `wait_seconds` of trouble without a finished round end it."""
    logging.getLogger("nvflare").setLevel(logging.CRITICAL)
    rounds = Path(plan.out, ROUNDS)
    rounds.touch()
    progress, deadline, said = rounds.stat().st_size, time.monotonic() + wait_seconds, ""
    quiet_until = time.monotonic() + _TIME_TO_CONNECT
    announced = progress

    def look() -> None:
        """The rounds are played in NVFlare's process, and the handlers live in this one."""
        nonlocal announced
        check()
        with rounds.open("rb") as log:
            log.seek(announced)
            lines, end, _ = log.read().rpartition(b"\n")
        announced += len(lines + end)
        for entry in map(json.loads, lines.splitlines()):
            handlers.round_closed(entry["round"], entry["sites"])

    while True:
        look()
        ending = _attempt(kit, plan, look)
        if ending["state"] == "done":
            look()
            return
        if ending["state"] == "failed":
            raise InputError(ending["reason"])
        if progress < (progress := rounds.stat().st_size):
            deadline, said = time.monotonic() + wait_seconds, ""
        if time.monotonic() > deadline:
            raise InputError(
                f"{ending['reason']} Gave up after {wait_seconds:g} s; the same command goes on from here."
            )
        if time.monotonic() > quiet_until and said != (said := ending["reason"]):
            print(f"{said} Waiting.", flush=True)
        time.sleep(1)


def _attempt(kit: Kit, plan: JobPlan, check: Callable[[], None]) -> dict[str, Any]:
    try:
        with admin_session(kit) as session:
            for job in session.list_jobs():
                if not job["status"].startswith("FINISHED"):  # left by an earlier attempt
                    with suppress(Exception):
                        session.abort_job(job["job_id"])
            # A dead site stays listed for minutes, so each is asked.
            listed = plan.clients.keys() & {client.name for client in session.get_system_info().client_info}
            states = session.get_client_job_status(sorted(listed)) if listed else []
            answering = {state["client_name"] for state in states or () if state["status"] != "no_reply"}
            if absent := sorted(name for client, name in plan.clients.items() if client not in answering):
                return {"state": "interrupted", "reason": f"No answer from {', '.join(absent)}."}
            # A folder per attempt, so that the end of an aborted one is not taken for this one's.
            mailbox = Mailbox(kit.mailbox / str(time.time_ns()), plan)
            identifier = session.submit_job(str(write_job(mailbox.folder / "job", plan, mailbox.folder)))
            try:
                return _watch(session, identifier, mailbox, check)
            except KeyboardInterrupt:
                session.abort_job(identifier)
                raise
    except InputError:
        raise
    except Exception as error:  # NVFlare's have no common base
        return {"state": "interrupted", "reason": f"No answer from the server at {kit.address} ({last_line(error)})."}


def _watch(session: Session, identifier: str, mailbox: Mailbox, check: Callable[[], None]) -> dict[str, Any]:
    submitted = asked = time.monotonic()
    status = "SUBMITTED"
    while not (ending := mailbox.ending()):
        if status.startswith("FINISHED") or (status != "RUNNING" and asked - submitted > _TIME_TO_START):
            return {"state": "interrupted", "reason": f"NVFlare left the job as {status}."}
        mailbox.relay()
        check()
        time.sleep(_POLL_SECONDS)
        if time.monotonic() - asked > _STATUS_SECONDS:
            status, asked = session.get_job_meta(identifier)["status"], time.monotonic()
    mailbox.relay()
    return ending


@contextmanager
def admin_session(kit: Kit) -> Iterator[Session]:
    """Always closed: an open one hangs the process at its exit."""
    kit.reach()
    with redirect_stdout(io.StringIO()):
        session = new_secure_session(kit.ADMIN, str(kit.folder / "admin"), auto_login_max_tries=1)
    with closing(session):
        yield session


def write_job(folder: Path, plan: JobPlan, mailbox: Path) -> Path:
    """Three JSON files and no code. The sites get only their own."""
    clients, silence = sorted(plan.clients), plan.silence_seconds
    controller = {
        "id": "pflfe",
        "path": "pflfe.flare.adapter.ServerAdapter",
        "args": {"folder": os.fsencode(mailbox).hex()},
    }
    executor = {"path": "pflfe.flare.adapter.SiteAdapter", "args": {"silence_seconds": silence}}
    files = {
        "meta.json": {
            "name": "pflfe",
            "deploy_map": {"server": ["server"], "site": clients},
            "min_clients": len(clients),
            "mandatory_clients": clients,
        },
        "server/config/config_fed_server.json": {
            "format_version": 2,
            "server": {"task_request_interval": 0.1},
            "workflows": [controller],
        },
        "site/config/config_fed_client.json": {
            "format_version": 2,
            "get_task_timeout": silence,
            "submit_task_result_timeout": silence,
            "executors": [{"tasks": ["pflfe"], "executor": executor}],
        },
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(content, indent=1))
    return folder
