"""The two tables that a site may bring: cases (image, mask, group, split) and groups (case, group)."""

import csv
import io
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import charset_normalizer

from data_prep.errors import InputError, about, reading, unknown_name
from data_prep.readers.masks import MaskFile
from data_prep.readers.scans import only_source
from data_prep.readers.sources import stem
from data_prep.sites.cases import Case, Listing
from data_prep.sites.names import folded
from data_prep.task import Task, plain

Row = tuple[int, dict[str, str]]  # line number, cells by column

_SYNONYMS = {
    "image": ("images", "imagepath", "imagefile"),
    "mask": ("masks", "maskpath", "maskfile", "label", "segmentation"),
    "group": ("patient", "patientid", "sequence", "video"),
}
_COLUMNS = {other: name for name, others in _SYNONYMS.items() for other in others}
_SPLITS = {"train": "training", "val": "validation", "valid": "validation", "testing": "test"}
_SPLITS |= {name: name for name in ("training", "validation", "test")}
_HEADER_WITHIN = 20


def read_table(path: Path, *required: str) -> list[Row] | None:
    """None where no line near the top names the required columns."""
    with reading(path, "CSV"):
        decoded = charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
        for delimiter in ",;\t|":
            reader = csv.reader(
                io.StringIO(str(decoded or ""), newline=None), delimiter=delimiter, skipinitialspace=True
            )
            for cells in reader:
                header = [_COLUMNS.get(plain(cell), plain(cell)) for cell in cells]
                if set(required) <= set(header):
                    if twice := [name for name in (*_SYNONYMS, "split", "case") if header.count(name) > 1]:
                        raise InputError(f"{path}: has two columns for '{twice[0]}'. Remove or rename one.")
                    rows = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
                    return [(line, dict(zip(header, row, strict=False))) for line, row in rows if any(row)]
                if reader.line_num > _HEADER_WITHIN:
                    break
    return None


def cases_from_table(path: Path, task: Task) -> Listing | None:
    """None for a table that does not list images and masks."""
    columns = {plain(target.name): target.name for target in task.classes}
    rows = read_table(path, "image", "mask") or read_table(path, "image", *columns)
    if rows is None:
        return None
    listing = Listing()
    lines: dict[str, int] = {}
    for line, row in rows:
        try:
            with about(f"{path}, line {line}"):
                case = _case(path.parent, row, {"mask": None} if "mask" in row else {**columns}, task)
                if (first := lines.setdefault(case.name, line)) != line:
                    raise InputError(f"repeats the image of line {first}. Keep one of the rows.")
                listing.cases.append(case)
        except InputError as error:
            listing.faults.append(str(error))
    return listing


def _case(folder: Path, row: dict[str, str], mask_columns: dict[str, str | None], task: Task) -> Case:
    if not row.get("image"):
        raise InputError("names no image. Fill the cell in, or remove the row.")
    split = folded(row.get("split", ""))
    if split and split not in _SPLITS:
        raise unknown_name("split", split, set(_SPLITS.values()))
    masks = [MaskFile(_locate(folder, row[name]), target) for name, target in mask_columns.items() if row.get(name)]
    image = only_source(_locate(folder, row["image"]), task.kind)
    return Case(row["image"].replace("\\", "/"), image, masks, row.get("group", ""), _SPLITS.get(split, ""))


def _locate(folder: Path, cell: str) -> Path:
    slashed = cell.replace("\\", "/")
    for spelling in (cell, unicodedata.normalize("NFC", slashed), unicodedata.normalize("NFD", slashed)):
        if (folder / spelling).exists():
            return folder / spelling
    raise InputError(f"'{cell}' does not exist. Give paths from the table's own folder.")


def apply_groups(path: Path, listing: Listing) -> None:
    rows = read_table(path, "case", "group") or read_table(path, "image", "group")
    if rows is None:
        raise InputError(f"{path}: needs a header line with the columns 'case' and 'group', and a row per case.")
    by_name = defaultdict(list)
    for case in listing.cases:
        for name in set(_spellings(case.name)):
            by_name[name].append(case)
    strays = []
    for line, row in rows:
        name = row.get("case") or row.get("image", "")
        cases = by_name.get(next(_spellings(name), ""), [])
        if not cases:
            strays.append(line)
        for case in cases:
            if case.group and folded(case.group) != folded(row.get("group", "")):
                raise InputError(f"{path}, line {line}: gives '{name}' a second group. Keep one.")
            case.group = row.get("group", "")
    if strays:
        listing.warnings.append(f"{path}: {len(strays)} row(s) name no case, the first on line {strays[0]}.")
    if missed := [case.name for case in listing.cases if not case.group]:
        if len(missed) == len(listing.cases):
            raise InputError(
                f"{path}: names none of the site's cases. Name each as its file is, such as '{missed[0]}'."
            )
        listing.warnings.append(f"{path}: {len(missed)} case(s) have no group, such as {missed[0]}.")


def _spellings(name: str) -> Iterator[str]:
    """A path, then each part of it, without extensions and the leading zeros that spreadsheets drop."""
    path = Path(folded(name).replace("\\", "/"))
    parts = [*path.parts[:-1], stem(path)]
    for spelling in ("/".join(parts), *parts, parts[-1].removesuffix("_0000")):
        yield re.sub(r"^0*(\d+)(\.0+)?$", r"\1", spelling)
