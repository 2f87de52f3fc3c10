"""Opening a bundle that someone else may have made: its zip, and whether its configs may run."""

import atexit
from collections.abc import Mapping
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

from data_prep.errors import InputError
from data_prep.readers.archives import is_zip, unpacked
from data_prep.schema import convert
from pflfe.config.content import RECORD, Config
from pflfe.config.load import run_around
from pflfe.config.vetting import unknown_code

MAX_UNPACKED_BYTES = 2 * 1024**3
TRUST = "trust"


def opened(path: Path) -> Path:
    """The bundle's folder. A zip's lasts as long as this process."""
    return _unpacked(path.resolve(), path.stat().st_mtime_ns) if is_zip(path) and path.is_file() else path


@cache
def _unpacked(path: Path, _: int) -> Path:
    with ExitStack() as stack:
        folder = stack.enter_context(unpacked(path, MAX_UNPACKED_BYTES))
        # Were it to hold a run's record, its bundle would pass for the user's own.
        found = [each.parents[1] for each in (*folder.glob("models/*.pt"), *folder.glob("*/models/*.pt"))]
        if len(set(found)) != 1 or any(folder.rglob(RECORD)):
            raise InputError(f"{path}: holds no single bundle. Give a zip that `pflfe publish` wrote.")
        atexit.register(stack.pop_all().close)
    return found[0]


def without_trust(keys: Mapping[str, Any]) -> tuple[dict[str, Any], bool]:
    """The keys of the config, and whether the user trusts the bundle."""
    return {key: value for key, value in keys.items() if key != TRUST}, trusts(keys)


def trusts(keys: Mapping[str, Any]) -> bool:
    return bool(convert(keys.get(TRUST, False), bool, TRUST))


def vet(config: Config, folder: Path, named: Path, *, trusted: bool) -> None:
    """Before anything of the config is imported or built. A bundle that lies in a run's folder is the user's own."""
    if not (trusted or run_around(folder)) and (found := unknown_code(config.content)):
        raise InputError(
            f"{named}: would run code that is neither ours nor MONAI's: {found[:100]!r}. That can do anything that "
            "you can. If you know and trust its maker, pass --trust true."
        )
