"""What stays at the hospital, apart from the prepared site: the way back to the source, and what was done before."""

from dataclasses import asdict
from pathlib import Path

from data_prep.sites.convert import Record
from data_prep.sites.datalist import PreparedSite
from data_prep.sites.splits import Place, split_of
from data_prep.storage import read_json, write_csv, write_json


class Ledger:
    def __init__(self, folder: Path, earlier: PreparedSite | None) -> None:
        """Without an earlier site there is nothing to stay true to, and the ledger starts empty."""
        self.folder = folder
        path = folder / "ledger.json"
        content = read_json(path) if earlier and path.is_file() else {}
        self.records = {entry["stamp"]: Record(**entry) for entry in content.get("records", [])}
        # Places are never forgotten, so that a case that is taken out and put back returns to its split.
        self.place_by_name: dict[str, Place] = content.get("place_by_name", {})
        self.place_by_id: dict[str, Place] = content.get("place_by_id", {})
        self.place_by_id |= {case.id: case.place for case in earlier.cases} if earlier else {}

    def place_of(self, record: Record) -> Place | None:
        return self.place_by_id.get(record.id, self.place_by_name.get(record.name))

    def thumbnail(self, record: Record) -> Path:
        return self.folder / "thumbnails" / f"{record.id}.jpg"

    def forget_files(self) -> None:
        """Call before changing the site's files: if that is interrupted, the next run converts them again."""
        self._write([])

    def save(self, site: PreparedSite, records: list[Record]) -> None:
        places = {case.id: case.place for case in site.cases}
        self.place_by_id |= places
        self.place_by_name |= {record.name: places[record.id] for record in records}
        self._write(records)
        rows = [(record.id, record.name, record.patient, split_of(places[record.id], site.folds)) for record in records]
        write_csv(self.folder / "cases.csv", ("id", "source", "patient_id", "split"), rows)

    def _write(self, records: list[Record]) -> None:
        self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        places = {"place_by_name": self.place_by_name, "place_by_id": self.place_by_id}
        write_json(self.folder / "ledger.json", {"records": [asdict(record) for record in records], **places})
