"""Progress bars, and work spread over the cores."""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")
R = TypeVar("R")


def progress(items: Iterable[T], label: str, total: int) -> Iterable[T]:
    """Quick work shows nothing, and a log file gets a line now and then."""
    pause = 0.5 if sys.stderr.isatty() else 10
    return tqdm(items, desc=label, total=total, delay=pause, mininterval=pause, leave=False)


def in_parallel(work: Callable[[T], R], items: Sequence[T], label: str) -> list[R]:
    """Threads are enough: decoding, compression and hashing release the interpreter's lock."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    pool = ThreadPoolExecutor(cores)
    try:
        return list(progress(pool.map(work, items), label, len(items)))
    finally:
        pool.shutdown(cancel_futures=True)
