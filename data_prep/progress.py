"""Progress bars, and work spread over the cores."""

import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")
R = TypeVar("R")
_LOG_EVERY_SECONDS = 10


def progress(items: Iterable[T], label: str, total: int) -> Iterable[T]:
    """Quick work shows nothing, and a log file gets a line now and then."""
    if sys.stderr.isatty():
        return tqdm(items, desc=label, total=total, delay=0.5, mininterval=0.5, leave=False)
    return _logged(items, label, total)


def _logged(items: Iterable[T], label: str, total: int) -> Iterator[T]:
    started = shown = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if (now := time.monotonic()) - shown > _LOG_EVERY_SECONDS:
            sys.stderr.write(f"{label}: {done}/{total}, {(now - started) / done * (total - done):.0f} s left\n")
            shown = now


def in_parallel(work: Callable[[T], R], items: Sequence[T], label: str) -> list[R]:
    """Threads are enough: decoding, compression and hashing release the interpreter's lock."""
    return list(streamed(work, items, label, ahead=len(items)))


def streamed(work: Callable[[T], R], items: Sequence[T], label: str, ahead: int = 0) -> Iterator[R]:
    """For results too large to hold all at once: only `ahead` of them wait for the reader, by default one a core."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    pool = ThreadPoolExecutor(cores)
    try:
        submitted = (pool.submit(work, item) for item in items)
        futures = deque(islice(submitted, ahead or cores))
        for _ in progress(items, label, len(items)):
            result = futures.popleft().result()
            futures.extend(islice(submitted, 1))
            yield result
    finally:
        pool.shutdown(cancel_futures=True)
