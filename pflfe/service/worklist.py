"""Search and filter the worklist in the database, which holds a narrow row for each scan."""

from functools import cache
from typing import Any

from pflfe.service.store import Store
from pflfe.service.tables import folded
from pflfe.service.views import job_view, row_of
from pflfe.service.wording import spellings_of

FILTERS = ("flagged", "unreviewed", "unsent", "deleted")
_PAGE_SIZE, _MOST_JOBS, _MOST_WORDS = 50, 200, 20


def find_rows(store: Store, sought: str, page: int, filters: set[str]) -> dict[str, Any]:
    """Newest first, after an exact ID. Every word of `sought` must occur, in any order and with or without accents.

    Only a search finds the records whose images have expired.
    """
    spelled = spellings_of(sought)[:_MOST_WORDS]
    words = list(dict.fromkeys(word for each in spelled for word in each))
    tests = {
        "flagged": "flagged",
        "unreviewed": "unreviewed",
        "unsent": f"{store.pacs_column} IN ('waiting', 'refused')",
    }
    conditions = [
        "kept = 'deleted'" if "deleted" in filters else "kept != 'deleted'" if words else "kept = 'whole'",
        *(f"(open OR {test})" for name, test in tests.items() if name in filters),
        *("(" + " OR ".join(f"instr(words, ?{words.index(word) + 2})" for word in set(each)) + ")" for each in spelled),
    ]
    found, values = (
        f"FROM worklist WHERE {' AND '.join(conditions)}",
        [folded(sought.strip()) if words else None, *words],
    )
    is_exact = "coalesce(?1 IN (patient_id, accession), 0)"
    with store.transaction():
        ((total, exact),) = store.query(f"SELECT count(*), total({is_exact}) {found}", *values)
        pages = max(1, -(-total // _PAGE_SIZE))
        first, keys = (min(max(page, 1), pages) - 1) * _PAGE_SIZE, list[tuple[str, str]]()
        for wanted, skipped, count in ((1, first, int(exact)), (0, max(first - int(exact), 0), total - int(exact))):
            if size := max(min(_PAGE_SIZE - len(keys), count - skipped), 0):
                order = f"ORDER BY received DESC, job, place LIMIT {size} OFFSET {skipped}"
                keys += store.query(f"SELECT job, scan {found} AND {is_exact} = {wanted} {order}", *values)
        find = cache(store.find)
        jobs = [(job, name) for identifier, name in keys if (job := find(identifier))]
    rows = [row_of(store, job, next((each for each in job.records if each.name == name), None)) for job, name in jobs]
    return {
        "scans": rows,
        "total": total,
        "page": first // _PAGE_SIZE + 1,
        "pages": pages,
        "set_aside": store.troubles(),
    }


def find_jobs(store: Store, sought: str) -> dict[str, Any]:
    found = "FROM jobs WHERE listed = 1 AND instr(name, ?)"
    ((total,),) = store.query(f"SELECT count(*) {found}", folded(sought))
    jobs = store.jobs(f"SELECT id {found} ORDER BY received DESC LIMIT {_MOST_JOBS}", folded(sought))
    return {"jobs": [job_view(store, job) for job in jobs], "total": total}
