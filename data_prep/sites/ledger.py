"""What stays at the hospital, apart from the prepared site: the way back to the source, and what was done before."""

from dataclasses import asdict
from pathlib import Path

from data_prep.readers.pictures import PICTURE_SUFFIXES
from data_prep.readers.volumes import VOLUME_SUFFIXES
from data_prep.remarks import Remark
from data_prep.sites.convert import Record
from data_prep.sites.datalist import PreparedSite
from data_prep.sites.names import folded, person_in
from data_prep.sites.people import real_id
from data_prep.sites.splits import Place, split_of
from data_prep.storage import close, make_folder, read_json, write_csv, write_json


def people_of(record: Record, folder: str = "") -> list[str]:
    """The names under which a case without a group is known to be one patient's."""
    return [folded(person) for person in (real_id(record.patient), person_in(record.name), folder) if person]


class Ledger:
    def __init__(self, folder: Path, earlier: PreparedSite | None) -> None:
        """Without an earlier site there is nothing to stay true to, and the ledger starts empty."""
        self.folder = folder
        path = folder / "ledger.json"
        remedy = "Restore it, or delete it: the cases are then read again, and keep their splits."
        content = read_json(path, remedy) if earlier and path.is_file() else {}
        self.records = {
            entry["stamp"]: Record(**entry | {"flags": list(map(Remark.of, entry["flags"]))})
            for entry in content.get("records", [])
        }
        # Places are never forgotten, so that a case that is taken out and put back returns to its split.
        self.place_by_name: dict[str, Place] = content.get("place_by_name", {})
        self.place_by_id: dict[str, Place] = content.get("place_by_id", {})
        self.place_by_id |= {case.id: case.place for case in earlier.cases} if earlier else {}
        self.place_by_person: dict[str, Place] = content.get("place_by_person", {})
        for record in self.records.values():  # release 0.2 kept no such list
            for person in (
                people_of(record) if "place_by_person" not in content and record.id in self.place_by_id else ()
            ):
                self.place_by_person[person] = self.place_by_id[record.id]
        if content.get("format_version") == 1:
            self.records = {stamp: record for stamp, record in self.records.items() if _is_complete(record)}

    def place_of(self, record: Record, people: list[str]) -> Place | None:
        """A patient keeps their split, also when all their scans are replaced."""
        places = [self.place_by_id.get(record.id), *map(self.place_by_person.get, people)]
        known = [place for place in (*places, self.place_by_name.get(record.name)) if place is not None]
        return next((place for place in known if place != "unlabelled"), known[0] if known else None)

    def thumbnail(self, record: Record) -> Path:
        return self.folder / "thumbnails" / f"{record.id}.jpg"

    def forget_files(self) -> None:
        """Call before changing the site's files: if that is interrupted, the next run converts them again."""
        self._write([])

    def save(self, site: PreparedSite, records: list[Record], people: list[list[str]]) -> None:
        places = {case.id: case.place for case in site.cases}
        self.place_by_id |= places
        self.place_by_name |= {record.name: places[record.id] for record in records}
        for record, own in zip(records, people, strict=True):
            self.place_by_person |= dict.fromkeys(own, places[record.id])
        self._write(records)
        rows = [
            (
                record.id,
                record.name,
                record.patient,
                split_of(places[record.id], site.folds),
                "; ".join(record.mask_files),
                record.origin,
            )
            for record in records
        ]
        write_csv(
            self.folder / "cases.csv", ("id", "source", "patient_id", "split", "mask_source", "label_origin"), rows
        )

    def _write(self, records: list[Record]) -> None:
        for folder in (self.folder.parent, self.folder):
            make_folder(folder)
        close(self.folder)
        places = {
            "place_by_name": self.place_by_name,
            "place_by_id": self.place_by_id,
            "place_by_person": self.place_by_person,
        }
        entries = [asdict(record) | {"flags": list(map(vars, record.flags))} for record in records]
        write_json(self.folder / "ledger.json", {"records": entries, **places})


def _is_complete(record: Record) -> bool:
    """Format 1 did not note burned-in text in DICOM, and quoted headers in its flags. Such cases are read again."""
    is_dicom = not record.name.lower().endswith((*VOLUME_SUFFIXES, *PICTURE_SUFFIXES))
    return not (is_dicom or any("\u201c" in flag for flag in record.flags))
