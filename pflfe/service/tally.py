"""How often, and by how much, a model is corrected. It outlasts the records, and holds nothing of a patient."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from statistics import median
from typing import Any

from data_prep.storage import read_json, write_json
from pflfe.service.record import Record

_KEPT = ("verdict", "time", "dice", "size_change_percent")
_LATEST = 20


class Tally:
    def __init__(self, store: Path) -> None:
        self.path = store / "tally.json"
        content = read_json(self.path) if self.path.is_file() else {}
        self.of_deleted: dict[str, Any] = content.get("reviews", {})
        self.withdrawn: list[str] = content.get("withdrawn", [])  # replaced decisions, which an archive may still hold

    def keep(self, records: list[Record]) -> None:
        """Before they are deleted."""
        if last := _entries(records):
            replaced = {entry.id for record in records for entry in record.decided} - last.keys()
            kept, withdrawn = self.of_deleted | last, sorted({*self.withdrawn, *replaced})
            write_json(self.path, {"reviews": kept, "withdrawn": withdrawn})
            self.of_deleted, self.withdrawn = kept, withdrawn

    def of(self, weights: str, records: Iterable[Record]) -> list[dict[str, Any]]:
        """The latest reviews of this model's results, and then the earlier ones."""
        own = [each for each in (self.of_deleted | _entries(records)).values() if each["weights"] == weights]
        own.sort(key=lambda each: each["time"])
        return [_summary(part) for part in (own[-_LATEST:], own[:-_LATEST]) if part]


def _entries(records: Iterable[Record]) -> dict[str, Any]:
    return {
        entry.id: {key: getattr(entry.decision, key) for key in _KEPT} | {"weights": entry.weights}
        for record in records
        for entry in record.last_of_each_image
    }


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
