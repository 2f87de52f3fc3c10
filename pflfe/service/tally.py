"""How often, and by how much, a model is corrected. It outlasts the jobs, and holds nothing of a patient."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from statistics import median
from typing import Any

from data_prep.storage import read_json, write_json
from pflfe.service.job import Job

_KEPT = ("verdict", "time", "weights", "dice", "size_change_percent")
_LATEST = 20


class Tally:
    def __init__(self, store: Path) -> None:
        self.path = store / "tally.json"
        self.of_deleted: dict[str, Any] = read_json(self.path)["reviews"] if self.path.is_file() else {}

    def keep(self, job: Job) -> None:
        """Before it is deleted."""
        if job.reviews:
            write_json(self.path, {"reviews": (kept := self.of_deleted | _entries([job]))})
            self.of_deleted = kept

    def of(self, weights: str, jobs: Iterable[Job]) -> list[dict[str, Any]]:
        """The latest reviews of this model's results, and then the earlier ones."""
        own = [each for each in (self.of_deleted | _entries(jobs)).values() if each["weights"] == weights]
        own.sort(key=lambda each: each["time"])
        return [_summary(part) for part in (own[-_LATEST:], own[:-_LATEST]) if part]


def _entries(jobs: Iterable[Job]) -> dict[str, Any]:
    return {each["id"]: {key: each[key] for key in _KEPT} for job in jobs for each in job.standing_reviews()}


def _summary(reviews: list[dict[str, Any]]) -> dict[str, Any]:
    counts = Counter(each["verdict"] for each in reviews)

    def middle(key: str) -> float | None:
        values = [abs(each[key]) for each in reviews if each["verdict"] == "corrected" and each[key] is not None]
        return median(values) if values else None

    return {
        "reviewed": len(reviews),
        **{verdict: counts[verdict] for verdict in ("accepted", "corrected", "rejected")},
        "median_dice": middle("dice"),
        "median_size_change_percent": middle("size_change_percent"),
    }
