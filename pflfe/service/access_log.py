"""Who opened, signed or deleted what. A patient stands in it only as a keyed hash of the ID.

A line enters the database in the transaction of its act. accesses.jsonl is a copy, for programs that follow it.
"""

import hmac
import json
import os
import secrets
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import datetime
from pathlib import Path
from sqlite3 import Connection
from typing import Any

from data_prep.storage import atomic, close, write_text

COLUMNS = ("time", "who", "checked", "address", "action", "job", "entry")
LOG = "accesses.jsonl"


@dataclass(frozen=True)
class Actor:
    who: str = ""
    checked: bool = False  # they signed in under that name
    address: str = ""


THE_SERVICE = Actor()


class AccessLog:
    def __init__(self, store: Path, connection: Connection) -> None:
        self.path, self.key, self.connection = store / LOG, store / "accesses.key", connection
        self.copied = 0  # the number of the last line that the file has

    def add(self, action: str, by: Actor, job: str = "", entry: str = "", patient: str = "") -> None:
        if patient and not self.key.is_file():
            write_text(self.key, secrets.token_hex(32))
        now = datetime.now().astimezone().isoformat(timespec="seconds")
        facts = {"action": action, "job": job, "entry": entry, "patient": patient and self._keyed(patient)}
        self.insert([json.dumps({"time": now, **asdict(by), **facts, "id": secrets.token_hex(4)})])

    def insert(self, lines: Iterable[str]) -> None:
        self.connection.executemany("INSERT INTO accesses (line) VALUES (?)", ((line,) for line in lines))

    def after(self, number: int) -> list[str]:
        found = self.connection.execute("SELECT line FROM accesses WHERE number > ? ORDER BY number", (number,))
        return [line for (line,) in found]

    def last(self) -> int:
        return self.connection.execute("SELECT coalesce(max(number), 0) FROM accesses").fetchone()[0]

    def copy_new_lines(self) -> None:
        """If the disk is full, they are copied with a later one."""
        with suppress(OSError):
            if lines := self.after(self.copied):
                with self.path.open("a", encoding="utf-8") as stream:
                    # The break comes first, so that a line which a full disk cut short spoils no other.
                    stream.write("".join(f"\n{line}" for line in lines))
                self.copied = self.last()
                close(self.path)

    def take_in_file(self) -> bool:
        """An earlier release, or a restore, leaves lines that the database lacks. True if the two differed."""
        self.copied = self.last()
        if self._file_ends_with("".join(self.after(self.copied - 1))):
            return False
        lines = self.path.read_text("utf-8", "replace").split("\n") if self.path.is_file() else []
        known = Counter(self.after(0))
        for line in filter(None, lines):
            known[line] -= 1
            self.insert([line] * (known[line] < 0))
        self.copied = self.last()
        return True

    def write_file(self) -> None:
        with atomic(self.path) as scratch:
            scratch.write_text("".join(f"\n{line}" for line in self.after(0)), "utf-8")
        self.copied = self.last()

    def read(self, patient: str | None = None) -> Iterator[dict[str, Any]]:
        wanted = self._keyed(patient) if patient and self.key.is_file() else patient
        for line in self.after(0):
            with suppress(ValueError, KeyError, TypeError):
                if wanted in (None, (facts := json.loads(line))["patient"]):
                    yield facts

    def _file_ends_with(self, line: str) -> bool:
        size, ending = self.path.stat().st_size if self.path.is_file() else 0, line.encode()
        if not (size and ending) or size < len(ending):
            return not (size or ending)
        with self.path.open("rb") as stream:
            stream.seek(-len(ending), os.SEEK_END)
            return stream.read() == ending

    def _keyed(self, patient: str) -> str:
        return hmac.new(self.key.read_bytes(), patient.encode(errors="replace"), "sha256").hexdigest()[:16]
