"""Which cases a model has learned from. A site's bundle lists its own site's, as digests."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from data_prep.sites.datalist import PreparedCase, PreparedSite
from data_prep.storage import read_json, write_json
from pflfe.config import RECORD

SEEN = "seen_in_training"  # a scored case's key
_FILE = "models/cases.json"


@dataclass(frozen=True)
class Seen:
    digests: frozenset[str] = frozenset()
    complete: bool = False  # the model has learned from no other case

    def among(self, site: PreparedSite) -> set[str]:
        """The ids of these cases, and of their patients' other ones."""
        groups = {case.group for case in site.cases if _digest(case) in self.digests}
        return {case.id for case in site.cases if case.group in groups}

    def speaks_for(self, site: PreparedSite) -> bool:
        return self.complete or bool(self.among(site))


def digests_of(cases: Iterable[PreparedCase]) -> frozenset[str]:
    return frozenset(map(_digest, cases))


def listed_in(bundle: Path) -> frozenset[str]:
    return frozenset(read_json(bundle / _FILE)["digests"] if (bundle / _FILE).is_file() else ())


def write_list(bundle: Path, digests: Iterable[str]) -> None:
    write_json(bundle / _FILE, {"digests": sorted(digests)})


def run_around(bundle: Path) -> Path | None:
    """Of a bundle that is still in RUN/sites, or is RUN/shared."""
    bundle = bundle.resolve()
    run = bundle.parent.parent if bundle.parent.name == "sites" else bundle.parent if bundle.name == "shared" else None
    return run if run and (run / RECORD).is_file() else None


def seen_by(bundle: Path) -> Seen:
    """Through the weights that it was sent, a model has also learned from the other sites of its run."""
    if not (run := run_around(bundle)):
        return Seen(listed_in(bundle))
    record = read_json(run / RECORD)
    if record["config"].get("algorithm") == "local" and not record["config"].get("start_from"):
        return Seen(listed_in(bundle), complete=(bundle / _FILE).is_file())
    # The record's data also name the weights that a run began with, whose cases are not all known.
    lists = [listed_in(run / "sites" / name) for name in record["data"]]
    return Seen(listed_in(bundle).union(*lists), complete=all(lists))


def _digest(case: PreparedCase) -> str:
    """An id is the digest of the scan's voxels, with a number after it for a copy. It is not itself given away."""
    return hashlib.sha256(f"learned from {case.id.partition('-')[0]}".encode()).hexdigest()[:16]
