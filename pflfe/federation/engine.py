"""All sites in one process, side by side where there are cores or GPUs to spare."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

import torch

from pflfe.algorithms import Algorithm
from pflfe.federation.fixed_point import add_up
from pflfe.federation.rounds import work
from pflfe.site.aggregation import Reply, Tensors
from pflfe.site.site import Site

T = TypeVar("T")


class LocalEngine:
    """Two sites on a core each outrun one site on two cores, because many layers of a U-Net scale badly."""

    def __init__(self, sites: Sequence[Site], *, side_by_side: bool = True) -> None:
        self.sites = sites
        self.threads = torch.get_num_threads()
        gpus = {site.device for site in sites if site.device.type == "cuda"}
        self.workers = min(len(sites), len(gpus) or self.threads) if side_by_side else 1
        self.share = max(1, self.threads // self.workers)
        self.pool = ThreadPoolExecutor(self.workers, initializer=torch.set_num_threads, initargs=(self.share,))

    def __enter__(self) -> "LocalEngine":
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure:
            self.sites[0].recipe.stop.set()
        self.pool.shutdown(cancel_futures=True)
        torch.set_num_threads(self.threads)

    def each(self, task: Callable[[Site], T]) -> list[T]:
        return list(self.pool.map(task, self.sites))

    def begin_round(self) -> None:
        for site in self.sites:
            site.begin_round()

    def work(self, algorithm: Algorithm, stage: str) -> list[Reply]:
        replies = self.each(partial(work, algorithm, stage))
        return [add_up(replies)] if self.sites[0].settings.secure_aggregation and replies[0].tensors else replies

    def deliver(self, algorithm: Algorithm, tensors: Tensors) -> None:
        self.each(partial(algorithm.receive, tensors=tensors))
