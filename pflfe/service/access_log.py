"""Who opened, signed or deleted what. A patient stands in it only as a keyed hash of the ID."""

import hmac
import json
import secrets
import threading
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from data_prep.errors import InputError
from data_prep.storage import close, read_text, sync, write_text

COLUMNS = ("time", "who", "checked", "address", "action", "job", "entry")


class AccessLog:
    def __init__(self, store: Path) -> None:
        self.path, self.key, self._lock = store / "accesses.jsonl", store / "accesses.key", threading.Lock()

    def add(self, patient: str, **facts: object) -> None:
        with self._lock:
            if not self.key.is_file():
                write_text(self.key, secrets.token_hex(32))
            now = datetime.now().astimezone().isoformat(timespec="seconds")
            with self.path.open("a", encoding="utf-8") as stream:
                # The break comes first, so that a line which a full disk cut short spoils no other.
                stream.write("\n" + json.dumps({"time": now, **facts, "patient": patient and self._keyed(patient)}))
            close(self.path)
            sync(self.path)

    def read(self, patient: str | None = None) -> Iterator[dict[str, Any]]:
        if not self.path.with_name("jobs").is_dir():
            raise InputError(f"{self.path.parent}: is no store. Give the folder that `pflfe serve` has as --store.")
        lines = read_text(self.path).splitlines() if self.path.is_file() else []
        wanted = self._keyed(patient) if patient and lines else None
        for line in lines:
            with suppress(ValueError):
                if wanted in (None, (facts := json.loads(line))["patient"]):
                    yield facts

    def _keyed(self, patient: str) -> str:
        return hmac.new(self.key.read_bytes(), patient.encode(errors="replace"), "sha256").hexdigest()[:16]
