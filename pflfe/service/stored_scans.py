"""A job's scans, read again from what was sent."""

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from data_prep.dicom.choice import describe_series
from data_prep.dicom.series import load_series
from data_prep.errors import InputError
from data_prep.readers.archives import is_zip, unpacked
from data_prep.readers.scans import read_scan
from data_prep.readers.sources import RESULT, Source, find_sources, stem
from data_prep.scan import Scan
from data_prep.storage import read_json
from data_prep.task import Task
from pflfe.clinic.patient import fingerprint
from pflfe.clinic.site_model import SiteModel
from pflfe.service.job import Job, ScanEntry
from pflfe.service.jobs import Store


@contextmanager
def opened(store: Store, model: SiteModel, job: Job, entry: ScanEntry) -> Iterator[Scan]:
    """The very voxels that were segmented. Its files last as long as the block."""
    result = read_json(store.results(job.id) / entry["name"] / RESULT)
    if result["model"]["task"] != model.task.name:
        raise InputError(f"This is a result of a {result['model']['task']} model. Review it where that is served.")
    options = model.reading(job.choices).options
    for by_name in (True, False)[len(job.scans) == 1 :]:  # most results are named after their source
        with closing(_sources(store.input(job.id), model.task)) as sources:
            for source in (each for each in sources if not by_name or entry["name"].startswith(stem(each.path))):
                try:
                    scan = read_scan(source, model.task, options)
                except InputError:
                    continue
                if scan.digest() == result["scan"]["digest"] and entry.get("fingerprint") in (None, fingerprint(scan)):
                    yield scan
                    return
    raise InputError("The stored images no longer give this scan. Segment it again.")


def series_of(store: Store, model: SiteModel, job: Job) -> list[dict[str, str]]:
    """Of a job that is one DICOM study: what can be chosen."""
    with suppress(InputError), closing(_sources(store.input(job.id), model.task)) as sources:
        for source in sources if len(job.scans) == 1 else ():
            described = describe_series(load_series(source.dicom), model.options)
            return [
                {"series": each.uid or each.number, "number": each.number, "text": text} for each, text in described
            ]
    return []


def _sources(folder: Path, task: Task) -> Generator[Source, None, None]:
    for source in find_sources(folder, task):
        if not is_zip(source.path):
            yield source
            continue
        with suppress(InputError), unpacked(source.path) as inside:
            yield from find_sources(inside, task)
