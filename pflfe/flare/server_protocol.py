"""The server's half of a federation: agree, find the round that all hold, play the rest, and collect the scores."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from data_prep.errors import InputError
from data_prep.storage import remove, write_json
from pflfe.algorithms import Algorithm
from pflfe.config import Config
from pflfe.evaluation.metrics import across_sites
from pflfe.evaluation.scoring import split_unscored
from pflfe.federation.checkpoints import common_round
from pflfe.federation.rounds import SHOWN, Row, play_rounds
from pflfe.flare.agreement import fingerprint, job_keys
from pflfe.flare.messages import BadMessage, Message, number, pack, unpack
from pflfe.runs.assembly import blank_site
from pflfe.runs.declaration import without_handlers
from pflfe.runs.folder import RunFolder
from pflfe.runs.run import heading
from pflfe.runs.shared_bundle import export_shared
from pflfe.runs.start import Start
from pflfe.site.aggregation import Reply, Tensors

T = TypeVar("T")
Ask = Callable[[Message], dict[str, Message]]  # sends one message to every site, and returns the replies by name
ROUNDS = "rounds.jsonl"
_FAILURES = {
    "forbidden": "forbids algorithms that reveal personal weights",
    "full disk": "has a full disk",
    "bad message": "refused a message",
    "error": "stopped with an error, whose cause is shown there",
}


@dataclass(frozen=True)
class JobPlan:
    """It stays on the server."""

    config: dict[str, Any]
    bundle: str
    clients: dict[str, str]  # each site's name, by its name in NVFlare
    out: str
    silence_seconds: float
    finish: bool = True  # the sites score and export


class ServerProtocol:
    """An engine for the round loop. What it delivers travels with the next message, which saves an exchange."""

    def __init__(self, plan: JobPlan, ask: Ask) -> None:
        self.plan, self._ask, self.folder = plan, ask, RunFolder(Path(plan.out))
        self.names = sorted(plan.clients.values())
        self.config = Config(plan.config, Path(plan.bundle))
        federation = without_handlers(self.config)
        self.settings, self.algorithm = federation.settings, federation.algorithm
        # The server's own copy says which tensors a reply must hold, and ends as the shared weights.
        self.blank = blank_site(federation, self.names, self.folder.cache)
        self._pending: Message = {}
        self._serial = 0
        self._traffic = dict.fromkeys(("bytes_up", "bytes_down", "overhead_seconds"), 0.0)

    def conduct(self) -> None:
        try:
            done = self._agree()
            print(f"All {len(self.names)} sites agree. " + (f"Resuming after round {done}." if done else "Training."))
            self._pending["resume"] = done
            for _ in range(done):
                self.blank.begin_round()
            play_rounds(self.algorithm, self, range(done + 1, self.settings.rounds + 1), self._close)
            if self.plan.finish:
                self._collect()
        except InputError as error:
            self._send({"step": "end", "reason": str(error)})
            raise
        finally:
            remove(self.folder.cache)
        self._send({"step": "end"})

    def _agree(self) -> int:
        nowhere = list(self.settings.task.class_names)

        def rounds_held(_: str, reply: Message) -> set[int]:
            if not isinstance(undrawn := reply.get("undrawn", []), list):
                raise BadMessage("no list of classes")
            nowhere[:] = [name for name in nowhere if name in undrawn]
            if not isinstance(held := reply.get("rounds_held"), list) or not all(type(item) is int for item in held):
                raise BadMessage("no list of rounds")
            return {item for item in held if 0 < item <= self.settings.rounds}

        hello = {"sites": self.names, "keys": job_keys(self.config), "fingerprint": fingerprint(self.config)}
        held = dict(zip(self.names, self._exchange({"step": "hello", **hello}, rounds_held), strict=True))
        start = self.settings.start_from
        inherited = Start.classes(Start(Path(start)).common) if start and nowhere else []
        self.blank.unlearned = [name for name in nowhere if name not in inherited]
        self._pending |= {"undrawn": nowhere} if nowhere else {}
        return common_round(held)

    def begin_round(self) -> None:
        self.blank.begin_round()
        self._pending["begin"] = True

    def work(self, algorithm: Algorithm, stage: str) -> list[Reply]:
        expected = self.blank.tensors(algorithm.shared(self.blank))

        def checked(name: str, reply: Message) -> Reply:
            return Reply(name, unpack(reply.get("tensors"), expected, whole=True), number(reply, "weight", 0, 1e12))

        self._traffic["bytes_up"] += sum(tensor.nbytes for tensor in expected.values())
        replies = self._exchange({"step": "stage", "stage": stage}, checked)
        if not any(reply.weight for reply in replies):
            raise InputError("No site has masks to train on. At least one must prepare its data with masks.")
        return replies

    def deliver(self, algorithm: Algorithm, tensors: Tensors) -> None:
        algorithm.receive(self.blank, tensors)
        self._pending["tensors"] = pack(tensors)
        self._traffic["bytes_down"] += sum(tensor.nbytes for tensor in tensors.values())

    def _close(self, seconds: float) -> list[Row]:
        if self.blank.round == self.settings.rounds:  # before the sites save, as no later attempt could rebuild it
            export_shared(self.folder.shared, self.config, self.algorithm, self.blank)
        rows: list[Row] = self._exchange(
            {"step": "close"}, lambda _, reply: {key: number(reply, key) for key in SHOWN if key in reply}
        )
        entry = {"round": self.blank.round, "seconds": seconds, **self._traffic}
        with (self.folder.root / ROUNDS).open("a", encoding="utf-8") as log:
            log.write(json.dumps(entry | {"sites": dict(zip(self.names, rows, strict=True))}) + "\n")
        self._traffic = dict.fromkeys(self._traffic, 0.0)
        return rows

    def _collect(self) -> None:
        warnings = []

        def summary(name: str, reply: Message) -> dict[str, Any]:
            if reply.get("flattered"):
                warnings.append(f"{name}: the model to start from may have learned from its test cases. Ask that site.")
            if not number(reply, "test_cases", 0, 1e6):
                return {"dice": None}
            return {"dice": number(reply, "dice", 0, 1), "test_cases": int(number(reply, "test_cases", 1, 1e6))}

        print("The sites score their test cases and export their bundles.", flush=True)
        sites, unscored = split_unscored(
            dict(zip(self.names, self._exchange({"step": "finish"}, summary), strict=True))
        )
        figures = across_sites({name: [site["dice"]] * site["test_cases"] for name, site in sites.items()})
        metrics = {**heading(self.settings), **figures, "sites": sites, "unscored_sites": unscored}
        write_json(self.folder.metrics, metrics | ({"warnings": warnings} if warnings else {}))

    def _send(self, message: Message) -> dict[str, Message]:
        self._serial += 1
        return self._ask({**message, "serial": self._serial})

    def _exchange(self, message: Message, check: Callable[[str, Message], T]) -> list[T]:
        """Every reply is checked before any is used."""
        started = time.monotonic()
        replies, self._pending = self._send(message | self._pending), {}
        if failures := [self._failure(name, reply) for name, reply in sorted(replies.items()) if "failure" in reply]:
            raise InputError(f"{' '.join(failures)} Once that is mended, run the commands again.")
        checked, busy = [], 0.0
        for name in self.names:
            with self._from(name):
                checked.append(check(name, replies[name]))
                busy = max(busy, number(replies[name], "seconds", 0) if "seconds" in replies[name] else 0)
        if message["step"] in ("stage", "close"):
            self._traffic["overhead_seconds"] += time.monotonic() - started - busy
        return checked

    @contextmanager
    def _from(self, name: str) -> Iterator[None]:
        try:
            yield
        except BadMessage as error:
            raise InputError(
                f"Site {name}, round {self.blank.round}: it sent {error}. Nothing of it was used. Check that site."
            ) from None

    def _failure(self, name: str, reply: Message) -> str:
        if reply["failure"] != "disagreement":
            return f"Site {name} {_FAILURES.get(str(reply['failure']), _FAILURES['error'])}."
        named = [item for item in fingerprint(self.config) if isinstance(reply.get("on"), list) and item in reply["on"]]
        return f"Site {name} disagrees with the coordinator on {', '.join(named) or 'a key that only it has'}."
