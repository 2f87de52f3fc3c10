"""Which sums of scores a hospital has told. Two means, of four patients and of three of them, would show the fourth."""

from pathlib import Path

from data_prep.storage import read_json, write_json
from pflfe.comparison.site_scores import Score

FILE = "disclosed.json"


class Disclosures:
    """All that was told of a measure cuts its scores into cells. Sums can be combined to give a cell's, and no less."""

    def __init__(self, folder: Path, fewest: int) -> None:
        self._path, self._fewest = folder / FILE, fewest
        stored = read_json(self._path)["cells"] if self._path.is_file() else {}
        self._cells = {measure: {frozenset(map(tuple, cell)) for cell in cells} for measure, cells in stored.items()}

    def may_tell(self, measure: str, sums: list[set[Score]]) -> bool:
        """If each cell would still rest on enough patients. They then count as told."""
        cells = before = self._cells.get(measure, set())
        for told in sums:
            pieces = [piece for cell in cells for piece in (cell & told, cell - told)]
            cells = {piece for piece in (*pieces, frozenset(told.difference(*cells))) if piece}
        if any(len({patient for _, _, patient in cell}) < self._fewest for cell in cells - before):
            return False
        self._cells[measure] = cells
        return True

    def save(self) -> None:
        """Before anything is sent."""
        write_json(self._path, {"cells": {measure: sorted(map(sorted, own)) for measure, own in self._cells.items()}})
