"""The worklist: a row for each scan, or for a job that has none yet."""

import re
import unicodedata
from collections.abc import Iterator
from typing import Any

from pflfe.clinic.measures import INPUTS
from pflfe.service.job import UNFINISHED, Job, ScanEntry
from pflfe.service.jobs import Store
from pflfe.service.reviews import revision

PAGE_SIZE = 50
_WITHOUT_A_BASE_LETTER = str.maketrans(
    {"\u00f8": "o", "\u0142": "l", "\u0111": "d", "\u0131": "i", "\u00e6": "ae", "\u0153": "oe"}
)
_OF_A_REVIEW = ("verdict", "reviewer", "time", "reason", *INPUTS)


def find_rows(store: Store, sought: str, page: int, *, flagged: bool, unreviewed: bool) -> dict[str, Any]:
    """Newest first. Every word of `sought` must occur, in any order and with or without accents."""
    words = re.findall(r"\w+", _bare(sought))
    found = [
        (job, scan)
        for job in reversed(store.jobs())
        for scan in _shown_scans(job)
        if not (flagged and not (scan and scan["flags"]))
        and not (unreviewed and scan and (scan["error"] or scan.get("review")))
        and (not words or all(map(_searched(job, scan).__contains__, words)))
    ]
    pages = max(1, -(-len(found) // PAGE_SIZE))
    first = (min(max(page, 1), pages) - 1) * PAGE_SIZE
    rows = [row_of(store, job, scan) for job, scan in found[first : first + PAGE_SIZE]]
    return {"scans": rows, "total": len(found), "page": first // PAGE_SIZE + 1, "pages": pages}


def row_of(store: Store, job: Job, scan: ScanEntry | None) -> dict[str, Any]:
    of_the_job = {
        key: getattr(job, key)
        for key in ("state", "received", "progress", "error", "error_code", "aborted", "unused_mask")
    }
    row = {"job": job.id, "title": title_of(job, scan), "scans_in_job": len(job.scans), **of_the_job}
    row |= job.inputs()
    row |= {"patient": _patient(job, scan), "unexported": store.has_unexported(job)}
    if not scan:
        return row
    answers = {path.rpartition("/")[2]: job.delivery[path] for path in job.objects(scan) if path in job.delivery}
    return row | {
        **{
            key: scan[key]
            for key in ("name", "error", "error_code", "headline", "flags", "flag_codes", "notes", "files")
        },
        "revision": revision(scan),
        "images": scan.get("fingerprint"),
        "review": {key: scan["review"][key] for key in _OF_A_REVIEW} if scan.get("review") else None,
        "pacs": job.pacs and job.pacs_state(scan),
        "undelivered": {name: answer for name, answer in answers.items() if answer["state"] != "sent"},
    }


def title_of(job: Job, scan: ScanEntry | None) -> str:
    patient = _patient(job, scan)
    of_several = f"{job.name}: {scan['name']}" if scan and len(job.scans) > 1 else job.name
    return patient.get("name") or patient.get("id") or of_several or "Study without a name"


def file_stem(job: Job, scan: ScanEntry | None) -> str:
    """For downloads: safe on any system."""
    patient = _patient(job, scan)
    words = [patient.get(key, "") for key in ("name", "id", "study_date")]
    words += [scan["name"]] if scan and (len(job.scans) > 1 or not any(words)) else []
    return re.sub(r"[^\w-]+", "_", " ".join(words).strip() or job.name).strip("_-")[:80] or job.id


def _shown_scans(job: Job) -> Iterator[ScanEntry | None]:
    yield from job.scans if job.scans and job.state not in UNFINISHED and not job.error else [None]


def _patient(job: Job, scan: ScanEntry | None) -> dict[str, str]:
    return (scan or (job.scans[0] if len(job.scans) == 1 else {})).get("patient", {})


def _searched(job: Job, scan: ScanEntry | None) -> str:
    return _bare(
        " ".join([job.name, scan["name"] if scan and len(job.scans) > 1 else "", *_patient(job, scan).values()])
    )


def _bare(text: str) -> str:
    decomposed = unicodedata.normalize("NFKD", text.casefold()).translate(_WITHOUT_A_BASE_LETTER)
    return re.sub("[\u0300-\u036f'\u2019]", "", decomposed)
