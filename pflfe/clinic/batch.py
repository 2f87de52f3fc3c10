"""Segment every scan under a path. A bad one is reported and the rest go on."""

import filecmp
import itertools
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydicom import Dataset

from data_prep.errors import InputError, about, one_of_many
from data_prep.readers.archives import is_zip, unpacked
from data_prep.readers.mask_values import looks_like_a_mask
from data_prep.readers.scans import read_scan, refuse_nested_zip
from data_prep.readers.sources import RESULT, Source, find_sources, stem
from data_prep.remarks import Remark
from data_prep.sites.datalist import DATALIST
from data_prep.storage import make_folder, write_csv
from pflfe.clinic.measures import INPUTS
from pflfe.clinic.measures.inputs import Given
from pflfe.clinic.patient import fingerprint, patient_in, patient_of
from pflfe.clinic.result import Result
from pflfe.clinic.result_folder import write_result
from pflfe.clinic.site_bundle import RESEARCH_USE
from pflfe.clinic.site_model import SiteModel
from pflfe.console import print_problems


@dataclass(frozen=True)
class Outcome:
    """Of one scan. `name` is that of its folder of results, or where there is an `error`, of the scan."""

    name: str
    error: Remark | None = None
    headline: str = ""
    values: dict[str, Any] = field(default_factory=dict)
    flags: list[Remark] = field(default_factory=list)
    notes: list[Remark] = field(default_factory=list)
    patient: dict[str, str] = field(default_factory=dict, repr=False)
    fingerprint: str = ""

    @classmethod
    def of(cls, name: str, result: Result) -> "Outcome":
        findings, scan = result.findings, result.scan
        headline = ", ".join(f"{each.label} {each}" for each in findings.measurements if each.headline)
        values = {each.key: each.value for each in findings.measurements}
        for each in findings.measurements:
            if each.interval_key:
                values[f"{each.key}_low"], values[f"{each.key}_high"] = each.interval or (None, None)
        values |= {key: findings.details[key] for key in ("confidence", "distance_to_training")}
        patient = patient_of(scan.frames[0].dataset) if scan.frames else {}
        return cls(name, None, headline, values, findings.flags, findings.notes, patient, fingerprint(scan))


Progress = Callable[[Outcome, int, int], None]  # the latest outcome, scans done, scans found so far


def segment_all(model: SiteModel, paths: Sequence[Path], output_dir: Path, fields: Mapping[str, object]) -> None:
    def show(outcome: Outcome, done: int, total: int) -> None:
        if not outcome.error:
            print(f"[{done}/{total}] {output_dir / outcome.name / 'report.html'}: {outcome.headline}")
            for remark in (*outcome.notes, *(f"FLAG: {flag.in_full}" for flag in outcome.flags)):
                print(f"  {remark}", flush=True)

    if (given := model.read_inputs(fields)) and len(paths) > 1:
        raise InputError(f"'dataset' lists {len(paths)} scans, and {_for_one(given)}")
    outcomes = [each for path in paths for each in segment_path(model, path, output_dir, given=given, progress=show)]
    faults = [outcome.error.in_full for outcome in outcomes if outcome.error]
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
    given: Given | None = None,
    progress: Progress | None = None,
    replaces: Mapping[str, Dataset] | None = None,
) -> list[Outcome]:
    """`replaces` holds, by the name of a result, the report that a PACS already has for it."""
    batch = _Batch(model, output_dir, given or {}, replaces or {})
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
    given: Given
    replaces: Mapping[str, Dataset]
    found: int = 1
    written: set[Path] = field(default_factory=set)

    def under(self, path: Path, name: str, *, zipped: bool = False) -> Iterator[Outcome]:
        """A lone DICOM study, and the lone scan of a zip, take the `name` of what was given."""
        sources = [each for each in find_sources(path, self.model.task) if not _is_a_mask(each, path)]
        if not sources:
            raise InputError(f"{path}: holds masks and no scan. Give the scans' folder.")
        self.found += len(sources) - 1
        if self.given and self.found > 1:
            raise InputError(f"{path}: holds {len(sources)} scans, and {_for_one(self.given)}")
        for source in sources:
            own_name = name if len(sources) == 1 and (source.dicom or zipped) else stem(source.path)
            try:
                if zipped:
                    refuse_nested_zip(source)
                if is_zip(source.path):
                    yield from self._unzipped(source.path, own_name)
                else:
                    with one_of_many(source.path):
                        outcome = self._one(source, own_name)
                    yield outcome
            except InputError as error:
                yield Outcome(own_name, error.remark, patient=patient_in(source))

    def _unzipped(self, path: Path, name: str) -> Iterator[Outcome]:
        with unpacked(path) as folder:
            for outcome in self.under(folder, name, zipped=True):
                yield replace(outcome, error=outcome.error and InputError(outcome.error).moved(folder, path).remark)

    def _one(self, source: Source, name: str) -> Outcome:
        scan = read_scan(source, self.model.task, self.model.options)
        if any(file.is_mask for file in source.dicom):
            scan.note("unused_mask", "A SEG or RTSTRUCT came with the study, and was not used.")
        if looks_like_a_mask(scan.voxels, picture=scan.affine is None):
            cause = "This has so few values that it looks like a mask, and not like a scan."
            scan.flag("looks_like_a_mask", cause, "Give the scan.")
        with about(source.path):
            result = self.model.examine(scan, **self.given)
        name = name.lstrip(".").encode(errors="replace")[:200].decode(errors="ignore") or "scan"
        make_folder(self.output_dir)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=self.output_dir) as scratch:
            result, draft = replace(result, replaces=self.replaces.get(name)), Path(scratch, "result")
            write_result(result, draft, rtstruct=self.model.rtstruct, name=name)
            folders = (self.output_dir / numbered for numbered in _numbered(name))
            folder = next(
                each for each in folders if each not in self.written and (not each.exists() or _holds(each, draft))
            )
            if not folder.exists():
                draft.rename(folder)
        self.written.add(folder)
        return Outcome.of(folder.name, result)


def _for_one(given: Given) -> str:
    return f"a {INPUTS[next(iter(given))].name} belongs to one. Give that scan alone."


def _holds(folder: Path, result: Path) -> bool:
    """True if the folder has this very result, unedited. No folder is ever replaced."""
    compared = [path.name for path in result.iterdir() if path.name == RESULT or stem(path) == "mask"]
    return all((folder / path.name).is_file() for path in result.iterdir()) and all(
        filecmp.cmp(folder / name, result / name, shallow=False) for name in compared
    )


def _numbered(name: str) -> Iterator[str]:
    return (f"{name}-{number}" if number > 1 else name for number in itertools.count(1))


def _is_a_mask(source: Source, given: Path) -> bool:
    """That of an earlier result, or a prepared site's label."""
    path = source.path.absolute()
    of_a_result = stem(path) == "mask" and path.with_name(RESULT).is_file()
    of_a_site = path.parent.name == "labels" and (path.parent.parent / DATALIST).is_file()
    return source.path != given and (of_a_result or of_a_site)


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
    draft.replace(
        next(path for path in paths if not path.exists() or (path.is_file() and filecmp.cmp(path, draft, False)))
    )
