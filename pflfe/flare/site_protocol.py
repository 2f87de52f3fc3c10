"""A hospital's half of a federation. Whatever leaves the site is a return value of `answer`."""

import json
import time
import traceback
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from data_prep.errors import NO_ROOM, InputError
from data_prep.sites.datalist import PreparedSite, load_sites
from data_prep.sites.summary import summarise
from data_prep.storage import exclusive, read_json
from pflfe.config import Config
from pflfe.devices import work_on
from pflfe.federation.rounds import SHOWN, means, work
from pflfe.flare.agreement import checked_keys, differences, fingerprint
from pflfe.flare.kits import open_kit
from pflfe.flare.messages import BadMessage, Message, number, pack, printable, size, unpack
from pflfe.flare.secure_sum import SecureSender
from pflfe.networks.frozen import frozen_digest
from pflfe.runs import life
from pflfe.runs.declaration import without_handlers
from pflfe.runs.keys import check_training
from pflfe.runs.run import Run, print_scores
from pflfe.runs.shared_bundle import export_shared
from pflfe.site.aggregation import Tensors

AUDIT, RELEASED = "audit.jsonl", ".released"
_LOCK_SECONDS = 60  # the process of an interrupted attempt may still be ending


@dataclass(frozen=True)
class SitePlan:
    """What the hospital itself decided. No job can change it."""

    name: str
    kit: str
    config: dict[str, Any]
    bundle: str
    pinned: list[str]  # keys from its own command line
    data: str
    run: str
    checkpoints: str
    cache: str
    allow_personal_weights: bool = False
    survey_patients: int | None = None  # the fewest behind any summary; None declines a survey
    certified: list[str] | None = None  # the names in the sites' certificates, where they are not the sites' own

    def prepared(self) -> PreparedSite:
        sites = load_sites(Path(self.data))
        own = sites if len(sites) == 1 else [site for site in sites if site.name == self.name]
        if not own:
            raise InputError(f"{self.data}: holds several sites and none named {self.name}. Give this site's folder.")
        return replace(own[0], alias=self.name)


def portable(config: Config) -> dict[str, Any]:
    """The config's content, for a process that works from another folder."""
    pretrained = Path(str(config.content.get("pretrained")))
    paths = {
        "pretrained": pretrained if pretrained.is_file() else None,
        "start_from": config.get("start_from", required=False),
    }
    return config.content | {key: str(Path(path).resolve()) for key, path in paths.items() if path}


class _Refusal(InputError):
    def __init__(self, message: str, **reply: Any) -> None:
        super().__init__(message)
        self.reply = reply


class SiteProtocol:
    def __init__(self, plan: SitePlan) -> None:
        self.plan = plan
        self.fault = ""  # in full, for the hospital's eyes only
        self.finished = False
        self._held = ExitStack()
        self._secure: SecureSender | None = None
        self._last: tuple[object, Message] = (None, {})

    def answer(self, message: Message) -> Message:
        if message.get("serial") == self._last[0]:  # sent again after a cut, and must not be done again
            return self._last[1]
        steps = {"hello": self._hello, "survey": self._survey, "catch up": self._catch_up, "stage": self._stage}
        steps |= {"close": self._close, "finish": self._finish}
        if self._secure:
            steps |= {"mask": self._secure.mask, "open": self._secure.open}
        try:
            self._audit("received", message)
            if message.get("step") == "end":
                reply = self._end(message)
            elif self.fault or message.get("step") not in steps:
                raise BadMessage("a step that does not fit")
            else:
                reply = steps[message["step"]](message)
            self._audit("sent", reply)
        except Exception as error:
            reply = self._failure(error)
            with suppress(OSError):
                self._audit("sent", reply)
        self._last = message.get("serial"), reply
        return reply

    def release(self) -> None:
        self._held.close()

    def _failure(self, error: Exception) -> Message:
        """The server learns one word of it."""
        if isinstance(error, BadMessage):
            error = _Refusal(f"The server sent {error}, and was refused. Ask the coordinator.", failure="bad message")
        if isinstance(error, InputError):
            self.fault = self.fault or str(error)
            return error.reply if isinstance(error, _Refusal) else {"failure": "error"}
        if isinstance(error, OSError) and error.errno in NO_ROOM:
            self.fault = f"{self.plan.run}: the disk is full. Free some space, then run the command again."
            return {"failure": "full disk"}
        self.fault = "".join(traceback.format_exception(error))
        return {"failure": "error"}

    def _hello(self, message: Message) -> Message:
        plan, names = self.plan, message["sites"]
        if plan.name not in names or len(set(names)) < len(names) or not all(type(name) is str for name in names):
            raise BadMessage("a list of sites that does not fit")
        keys = {key: value for key, value in checked_keys(message["keys"]).items() if key not in plan.pinned}
        config = Config(plan.config | keys | {"engine": "nvflare", "overwrite": False}, Path(plan.bundle))
        check_training(config)
        if differing := differences(fingerprint(config), message["fingerprint"]):
            raise _Refusal(
                f"This site and the coordinator disagree on {printable(', '.join(differing))}. "
                "Use the same versions, bundle and preset.",
                failure="disagreement",
                on=[name for name in differing if name in message["fingerprint"]],
            )
        federation = without_handlers(config)
        settings = federation.settings
        if federation.algorithm.reveals_personal_weights and not plan.allow_personal_weights:
            raise _Refusal(
                f"{settings.algorithm} would show this site's personal weights to the others, and was refused. "
                "Pass --allow_personal_weights true to agree to that.",
                failure="forbidden",
            )
        prepared = plan.prepared()
        prepared.check_task(settings.task)
        self.run = Run(federation, [prepared], Path(plan.run), names, Path(plan.checkpoints), Path(plan.cache))
        self._held.enter_context(exclusive(self.run.folder.root, _LOCK_SECONDS))
        self.run.claim()
        (self.site,) = self.run.build_sites()
        if frozen_digest(self.site.model) != message.get("frozen"):
            raise _Refusal(
                "This site and the coordinator hold different weights for the encoder's frozen layers. "
                "Give 'pretrained' the same file.",
                failure="disagreement",
                on=["the key 'pretrained'"],
            )
        self._secure = None
        if settings.secure_aggregation:
            kit = open_kit(Path(plan.kit), of_a_site=True)
            self._secure = SecureSender(kit, plan.certified or names, settings.min_sites or len(names))
        how = "with" if self._secure else "without"
        print(f"Joined {settings.algorithm}: {len(names)} sites, {settings.rounds} rounds, {how} secure aggregation.")
        undrawn = [name for name in settings.task.class_names if name not in self.site.drawn]
        return {"rounds_held": sorted(self.run.checkpoints.held(plan.name))} | ({"undrawn": undrawn} if undrawn else {})

    def _survey(self, _: Message) -> Message:
        fewest = self.plan.survey_patients
        print(f"The coordinator asks for a summary of the data. {'It is sent' if fewest else 'That is declined'}.")
        task = check_training(Config(self.plan.config, Path(self.plan.bundle))).task
        return {"summary": summarise(self.plan.prepared(), task, fewest)} if fewest else {"declined": True}

    def _catch_up(self, message: Message) -> Message:
        done = int(number(message, "round", 1, self.run.settings.rounds))
        if not self.run.settings.min_sites or done <= max(self.run.checkpoints.held(self.site.name), default=0):
            raise BadMessage("rounds to skip")
        life.catch_up(self.run, self.site, done, self._tensors(message))
        print(f"Caught up with the others, after round {done}.", flush=True)
        return {}

    def _tensors(self, message: Message) -> Tensors:
        return unpack(message["tensors"], self.site.parts.state_dict(), whole=False)

    def _take(self, message: Message) -> None:
        if "resume" in message:
            life.admit(self.run, self.site, set(self.run.settings.task.class_names) - set(message.get("undrawn", ())))
            life.resume(self.run, self.site, message["resume"])
        if "tensors" in message:
            self.run.algorithm.receive(self.site, self._tensors(message))

    def _stage(self, message: Message) -> Message:
        self._take(message)
        site, algorithm, stage = self.site, self.run.algorithm, message["stage"]
        if message.get("begin"):
            site.begin_round()
            self._begun = time.monotonic()
            if self._secure:
                self._secure.begin_round(site.settings.seed, site.tensors(algorithm.shared(site)))
        if stage not in algorithm.stages or site.round > site.settings.rounds:
            raise BadMessage("a stage that the algorithm does not have")
        work_on(site.device)  # NVFlare chooses the thread
        started = time.monotonic()
        reply = work(algorithm, stage, site)
        seconds = time.monotonic() - started
        if self._secure and reply.tensors:
            return {"seconds": seconds, "offer": self._secure.offer(reply, site.round, stage)}
        return {"weight": reply.weight, "seconds": seconds, "tensors": pack(reply.tensors)}

    def _close(self, message: Message) -> Message:
        self._take(message)
        site, started = self.site, time.monotonic()
        closed = life.close_round(self.run, site, started - self._begun)
        row = {key: value for key, value in closed.items() if key in SHOWN}
        saved = {"saving_seconds": self.run.checkpoints.save(site)} if message.get("save") else {}
        print(f"round {site.round}/{site.settings.rounds}  {means([row])}", flush=True)
        return {**row, **saved, "seconds": time.monotonic() - started}

    def _finish(self, message: Message) -> Message:
        self._take(message)
        run, site = self.run, self.site
        if site.round != run.settings.rounds:
            raise BadMessage("the end before the last round")
        if not run.folder.metrics.is_file():
            export_shared(run.folder.shared, run.config, run.algorithm, site)
            life.conclude(run, [site], [life.finish(run, site)])
        metrics = read_json(run.folder.metrics)
        print_scores(metrics, run.folder)
        self.finished = True
        count = sum(len(own["cases"]) for own in metrics["sites"].values())
        notes = {"flattered": bool(life.flattered(run, site.name)), "missed": site.missed}
        return {"dice": metrics["dice_acli"], "test_cases": count} | {key: note for key, note in notes.items() if note}

    def _end(self, message: Message) -> Message:
        if message.get("reason"):
            print(f"The coordinator stopped the job: {printable(message['reason'])}", flush=True)
        elif self.finished:
            Path(self.plan.run, RELEASED).touch()
        return {}

    def _audit(self, direction: str, message: Message) -> None:
        """Before anything is sent: what cannot be logged does not leave."""
        entry = {"time": datetime.now(UTC).isoformat(timespec="seconds"), "direction": direction, **message}
        if isinstance(tensors := message.get("tensors"), dict):
            entry["tensors"] = {name: len(tensor["bytes"]) for name, tensor in tensors.items()}
        Path(self.plan.run).mkdir(parents=True, exist_ok=True)
        with Path(self.plan.run, AUDIT).open("a", encoding="utf-8") as log:
            log.write(json.dumps(entry, default=_described) + "\n")


def _described(value: object) -> str:
    return f"{size(value)} bytes" if size(value) else type(value).__name__
