"""The scans under a path, those in zips among them, each with the name that its result takes."""

import itertools
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from data_prep.dicom.files import identify
from data_prep.errors import InputError, one_of_many
from data_prep.readers.archives import is_zip, unpacked
from data_prep.readers.mask_values import looks_like_a_mask
from data_prep.readers.scans import read_scan, refuse_nested_zip
from data_prep.readers.sources import RESULT, Source, sources_in, stem, survey
from data_prep.readers.unread import not_read
from data_prep.scan import Scan
from data_prep.sites.datalist import DATALIST
from data_prep.task import ReadOptions, Task
from pflfe.clinic.patient import patient_in


@dataclass(frozen=True)
class Found:
    """One scan that was found under a path. If it came from a zip, its files last until the next is asked for."""

    name: str
    source: Source
    total: int  # the scans found so far
    zipped: tuple[Path, Path] | None = None  # where its zip was unpacked, and the zip
    fault: InputError | None = None  # of a zip that gives no scan, or a file that is not read

    def read(self, task: Task, options: ReadOptions) -> Scan:
        if self.fault:
            raise self.fault
        refuse_nested_zip(self.source)
        scan = read_scan(self.source, task, options)
        if any(file.is_mask for file in self.source.dicom):
            scan.note("unused_mask", "A SEG or RTSTRUCT came with the study, and was not used.")
        if looks_like_a_mask(scan.voxels, picture=scan.affine is None):
            cause = "This has so few values that it looks like a mask, and not like a scan."
            scan.flag("looks_like_a_mask", cause, "Give the scan.")
        return scan

    def patient(self, task: Task) -> dict[str, str]:
        """Read the patient's details from the headers alone. A file that names nobody gives none."""
        with suppress(InputError):
            own = identify(self.source.path) if task.kind == "picture" and not self.source.dicom else None
            return patient_in(Source(self.source.path, (own,)) if own else self.source)
        return {}

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Turn any error into one about this scan, which names its zip rather than a temporary folder."""
        try:
            with one_of_many(self.source.path):
                yield
        except InputError as error:
            raise (error.moved(*self.zipped) if self.zipped else error) from None


def scans_under(path: Path, task: Task, name: str | None = None) -> Generator[Found, None, None]:
    """Yield each scan. A lone DICOM study takes `name`, or that of `path`, and a zip's lone scan the zip's name."""
    sources, loose = _scans(path, task)
    unread: list[tuple[Path, tuple[Path, Path] | None]] = [(file, None) for file in loose]
    total = len(sources) + len(unread)
    names = [_tidy(name or stem(path.resolve()))] if len(sources) == 1 and sources[0].dicom else _names(sources)
    for source, own in zip(sources, names, strict=True):
        if not is_zip(source.path):
            yield Found(own, source, total)
            continue
        try:
            with unpacked(source.path) as folder:
                inside, unread_inside = _scans(folder, task)
                total += len(inside) + len(unread_inside) - 1
                for each, called in zip(inside, _names(inside), strict=True):
                    yield Found(called if inside[1:] else own, each, total, (folder, source.path))
                unread += [(file, (folder, source.path)) for file in unread_inside]
        except InputError as error:
            yield Found(own, source, total, fault=error)
    # These come last, since a store of format 1 knows an upload's scans by their order.
    for file, zipped in unread:
        yield Found(_tidy(file.name), Source(file), total, zipped, not_read(file, task.kind))


def numbered(name: str) -> Iterator[str]:
    return (f"{name}-{number}" if number > 1 else name for number in itertools.count(1))


def _names(sources: list[Source]) -> list[str]:
    """Name scans after their files. Namesakes also take the folders in which they differ, as in patient5-flair."""
    shared: dict[str, set[str]] = {}
    for path in (source.path for source in sources):
        shared[stem(path)] = shared.get(stem(path), {*path.parent.parts}) & {*path.parent.parts}
    return [
        _tidy("-".join([*(part for part in path.parent.parts if part not in shared[stem(path)]), stem(path)]))
        for path in (source.path for source in sources)
    ]


def _tidy(name: str) -> str:
    return name.lstrip(".").encode(errors="replace")[:200].decode(errors="ignore") or "scan"


def _scans(path: Path, task: Task) -> tuple[list[Source], list[Path]]:
    """List the scans under a path, and the files that look like scans and cannot be read."""
    contents = survey(path, task)
    if not (sources := [each for each in sources_in(path, contents, task.kind) if not _is_a_mask(each, path)]):
        raise InputError(f"{path}: holds masks and no scan. Give the scans' folder.")
    return sources, [file for file in contents.unread if not _is_a_mask(Source(file), path)]


def _is_a_mask(source: Source, given: Path) -> bool:
    """Tell whether a file is the mask of an earlier result, or a label of a prepared site."""
    path = source.path.absolute()
    of_a_result = stem(path) == "mask" and path.with_name(RESULT).is_file()
    of_a_site = path.parent.name == "labels" and (path.parent.parent / DATALIST).is_file()
    return source.path != given and (of_a_result or of_a_site)
