"""What keeps a hospital's update from ever repeating: two sums that shared all updates but one would show that one."""

import hashlib
import secrets
from pathlib import Path

from data_prep.storage import read_json, sync, write_json


class SiteSecret:
    """It enters the site's random streams, and lasts as long as the run. Training on one machine needs none."""

    def __init__(self, folder: Path, site: str) -> None:
        self._path = folder / f"{site}.json"
        remedy = "Delete it, and the run goes on with a new secret."
        stored = read_json(self._path, remedy) if self._path.is_file() else {}
        self.value: str = stored.get("secret", "")
        self.patients: int = stored.get("patients", 1)  # the fewest behind an update, which also decides its batches
        self._sums: dict[str, str] = stored.get("sums", {})

    @property
    def public_name(self) -> str:
        """Tells the other sites when it has changed, and nothing else."""
        return hashlib.sha256(f"name of {self.value}".encode()).hexdigest()[:16]

    def renew(self, patients: int | None = None) -> None:
        self.value, self._sums, self.patients = secrets.token_hex(32), {}, patients or self.patients
        self._save()

    def may_add(self, stage: str, partners: str) -> bool:
        """A resumed run repeats its last updates. Each may be added up with the same partners only."""
        return self._sums.get(stage, partners) == partners

    def note_sum(self, stage: str, partners: str) -> None:
        self._sums[stage] = partners
        self._save()

    def _save(self) -> None:
        write_json(self._path, {"secret": self.value, "patients": self.patients, "sums": self._sums})
        sync(self._path.parent)
