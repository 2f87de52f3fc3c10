"""One file per algorithm. None knows how its messages travel."""

import pydoc

from data_prep.errors import unknown_name
from pflfe.algorithms.base import Algorithm
from pflfe.algorithms.fc_pflfe import FCPFLFE
from pflfe.algorithms.fedavg import FedAvg
from pflfe.algorithms.fedper import FedPer
from pflfe.algorithms.local import Local
from pflfe.algorithms.pflfe import PFLFE

__all__ = ["ALGORITHMS", "Algorithm"]

ALGORITHMS: dict[str, type[Algorithm]] = {
    "pflfe": PFLFE,
    "fc_pflfe": FCPFLFE,
    "local": Local,
    "fedavg": FedAvg,
    "fedper": FedPer,
}


def find_algorithm(name: str) -> type[Algorithm]:
    """One of ours by name, or a user's subclass of Algorithm by its dotted path."""
    found = pydoc.locate(name) if "." in name else ALGORITHMS.get(name)
    if not (isinstance(found, type) and issubclass(found, Algorithm)):
        raise unknown_name("algorithm", name, ALGORITHMS)
    return found
