"""`pflfe reviewed`: a store's accepted and corrected scans, as an archive for `pflfe prep`."""

import shutil
from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import Any

from data_prep.errors import InputError
from data_prep.sites.people import real_id
from data_prep.sites.tables import REVIEWED
from data_prep.storage import atomic, exclusive, read_json, remove, sync, sync_tree, write_csv, write_json
from pflfe.service.job import EXPORTED, FOR_TRAINING, RECORD, REVIEWS, read_job

_NOTE = "review.json"
_KEPT = ("id", "verdict", "reviewer", "time", "weights", "dice", "patient_id", "drawn")


def export_reviewed(store: Path, out: Path) -> Counter[str]:
    """An archive grows: what the store has since deleted stays in it. Returns its cases by verdict.

    The service may be running, so its records are only read.
    """
    if not (store / "jobs").is_dir():
        raise InputError(f"{store}: is no store. Give the folder that `pflfe serve` has as --store.")
    if not (out / REVIEWED).is_file() and any(out.glob("[!.]*")):
        raise InputError(f"{out}: holds other files. Give a new folder, or one that `pflfe reviewed` wrote.")
    found = [
        (review, path.parent / REVIEWS / review["id"])
        for path in store.glob(f"jobs/*/{RECORD}")
        for review in read_job(path.parent).standing_reviews()
    ]
    found.sort(key=lambda pair: (_when(pair[0]), pair[1].stat().st_mtime))
    kinds = {tuple(review["classes"]) for review, _ in found}
    kinds |= {tuple(read_json(out / REVIEWED)["classes"])} if (out / REVIEWED).is_file() else set()
    if len(kinds) > 1:
        raise InputError(f"{store} and {out} hold outlines of different tasks. Keep a store and an archive for each.")
    if not (out / REVIEWED).is_file() and all(review["verdict"] == "rejected" for review, _ in found):
        raise InputError(f"{store}: holds no accepted or corrected scan. Review some on its page first.")
    with exclusive(out):
        write_json(out / REVIEWED, {"classes": list(kinds.pop())})
        for review, folder in {review["digest"]: (review, folder) for review, folder in found}.values():
            _put(review, folder, out / review["digest"])
        notes = {path.parent: read_json(path) for path in sorted(out.glob(f"[!.]*/{_NOTE}"))}
        write_csv(
            out / "cases.csv",
            ["image", "mask", "group", "drawn", "label_origin"],
            [_row(*each) for each in notes.items()],
        )
        sync(out)
    for _, folder in found:
        (folder / EXPORTED).touch()
    return Counter(note["verdict"] for note in notes.values())


def _when(review: dict[str, Any]) -> datetime:
    return datetime.fromisoformat(review["time"])


def _put(review: dict[str, Any], folder: Path, case: Path) -> None:
    held = read_json(case / _NOTE) if (case / _NOTE).is_file() else None
    if held and (held["id"] == review["id"] or _when(held) > _when(review)):
        return
    if review["verdict"] == "rejected":
        remove(case)
        return
    with atomic(case) as scratch:
        shutil.copytree(folder / FOR_TRAINING, scratch)
        write_json(scratch / _NOTE, {key: review[key] for key in _KEPT})
        sync_tree(scratch)


def _row(case: Path, note: dict[str, Any]) -> list[str]:
    files = [f"{case.name}/{next(case.glob(f'{stem}.*')).name}" for stem in ("image", "mask")]
    return [*files, real_id(note["patient_id"]), "+".join(note["drawn"]), note["verdict"]]
