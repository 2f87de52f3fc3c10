"""Segment every scan under a path. A bad one is reported and the rest go on."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from data_prep.errors import InputError
from data_prep.readers.archives import is_zip, unpacked
from data_prep.readers.scans import read_scan, refuse_nested_zip
from data_prep.readers.sources import Source, find_sources, stem
from data_prep.storage import read_json, write_csv
from pflfe.clinic.result_folder import FILES, RESULT, write_result
from pflfe.clinic.site_bundle import RESEARCH_USE
from pflfe.clinic.site_model import SiteModel
from pflfe.console import print_problems


@dataclass(frozen=True)
class Outcome:
    """Of one scan. `name` is that of its folder of results, or where there is an `error`, of the scan."""

    name: str
    error: str = ""
    headline: str = ""
    values: dict[str, Any] = field(default_factory=dict)
    flags: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


Progress = Callable[[Outcome, int, int], None]  # the latest outcome, scans done, scans found so far


def segment_all(model: SiteModel, paths: Sequence[Path], output_dir: Path, psa: object = None) -> None:
    def show(outcome: Outcome, done: int, total: int) -> None:
        if not outcome.error:
            print(f"[{done}/{total}] {output_dir / outcome.name / 'report.html'}: {outcome.headline}")
            for remark in (*outcome.notes, *(f"FLAG: {flag}" for flag in outcome.flags)):
                print(f"  {remark}", flush=True)

    if (level := model.read_psa(psa)) is not None and len(paths) > 1:
        raise InputError(f"'dataset' lists {len(paths)} scans, and a PSA belongs to one. Give that scan alone.")
    outcomes = [each for path in paths for each in segment_path(model, path, output_dir, psa=level, progress=show)]
    faults = [outcome.error for outcome in outcomes if outcome.error]
    if len(faults) == len(outcomes) == 1:
        raise InputError(faults[0])
    print_problems("error", faults)
    if faults:
        raise InputError(f"{len(faults)} scan(s) could not be segmented; {len(outcomes) - len(faults)} were.")


def segment_path(
    model: SiteModel,
    path: Path,
    output_dir: Path,
    *,
    name: str | None = None,
    psa: float | None = None,
    progress: Progress | None = None,
) -> list[Outcome]:
    batch = _Batch(model, output_dir, psa)
    outcomes = []
    for outcome in batch.under(path, name or stem(path.resolve())):
        outcomes.append(outcome)
        if progress:
            progress(outcome, len(outcomes), batch.found)
    if len(outcomes) > 1:
        _write_summary(outcomes, model, output_dir)
    return outcomes


@dataclass
class _Batch:
    model: SiteModel
    output_dir: Path
    psa: float | None
    found: int = 1
    written: set[Path] = field(default_factory=set)

    def under(self, path: Path, name: str, *, zipped: bool = False) -> Iterator[Outcome]:
        """A lone DICOM study, and the lone scan of a zip, take the `name` of what was given."""
        sources = [each for each in find_sources(path, self.model.task.kind) if not _is_earlier_result(each, path)]
        if not sources:
            raise InputError(f"{path}: holds results and no scan. Give the scans' folder.")
        self.found += len(sources) - 1
        if self.psa is not None and self.found > 1:
            raise InputError(f"{path}: holds {len(sources)} scans, and a PSA belongs to one. Give that scan alone.")
        for source in sources:
            own_name = name if len(sources) == 1 and (source.dicom or zipped) else stem(source.path)
            try:
                if zipped:
                    refuse_nested_zip(source)
                if is_zip(source.path):
                    yield from self._unzipped(source.path, own_name)
                else:
                    yield self._one(source, own_name)
            except InputError as error:
                yield Outcome(own_name, str(error))

    def _unzipped(self, path: Path, name: str) -> Iterator[Outcome]:
        with unpacked(path) as folder:
            for outcome in self.under(folder, name, zipped=True):
                yield Outcome(outcome.name, outcome.error.replace(str(folder), str(path))) if outcome.error else outcome

    def _one(self, source: Source, name: str) -> Outcome:
        result = self.model.examine(read_scan(source, self.model.task, self.model.options), self.psa)
        folder = self._free_folder(name, result.scan.digest())
        write_result(result, folder, rtstruct=self.model.rtstruct)
        self.written.add(folder)
        findings = result.findings
        headline = ", ".join(f"{each.label} {each}" for each in findings.measurements if each.headline)
        values = {each.key: each.value for each in findings.measurements}
        values |= {key: findings.details[key] for key in ("confidence", "distance_to_training")}
        return Outcome(folder.name, "", headline, values, findings.flags, findings.notes)

    def _free_folder(self, name: str, digest: str) -> Path:
        """A folder is reused only for the same scan and model, and only if it holds nothing but that result."""

        def is_free(folder: Path) -> bool:
            if folder in self.written or not (folder / RESULT).is_file():
                return not folder.exists()
            earlier = read_json(folder / RESULT)
            same = (earlier.get("scan", {}).get("digest"), earlier.get("model")) == (digest, self.model.card)
            return same and {path.name for path in folder.iterdir()} <= set(FILES)

        name = name.lstrip(".").encode(errors="replace")[:200].decode(errors="ignore") or "scan"
        return next(filter(is_free, (self.output_dir / numbered for numbered in _numbered(name))))


def _numbered(name: str) -> Iterator[str]:
    return (f"{name}-{number}" if number > 1 else name for number in itertools.count(1))


def _is_earlier_result(source: Source, given: Path) -> bool:
    return source.path != given and stem(source.path) == "mask" and source.path.with_name(RESULT).is_file()


def _write_summary(outcomes: list[Outcome], model: SiteModel, output_dir: Path) -> None:
    """Never over another batch's: a summary that says something else gets the next number."""
    keys = list(dict.fromkeys(key for outcome in outcomes for key in outcome.values))
    rows = [
        [
            outcome.name,
            "failed" if outcome.error else "flagged" if outcome.flags else "ok",
            *(None if (value := outcome.values.get(key)) is None else round(value, 4) for key in keys),
            " ".join(outcome.flags),
            outcome.error,
            model.card["site"],
            model.card["weights"],
            RESEARCH_USE,
        ]
        for outcome in outcomes
    ]
    draft = output_dir / ".summary.csv"
    write_csv(draft, ["scan", "status", *keys, "flags", "error", "site", "model", "notice"], rows)
    paths = (output_dir / f"{name}.csv" for name in _numbered("summary"))
    draft.replace(next(path for path in paths if not path.exists() or path.read_bytes() == draft.read_bytes()))
