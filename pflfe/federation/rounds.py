"""The one round loop: in each stage every site works and replies, and the server combines the replies."""

from functools import partial

import torch

from pflfe.algorithms import Algorithm
from pflfe.federation.aggregation import Reply
from pflfe.federation.engine import LocalEngine
from pflfe.federation.site import Site


def play_round(algorithm: Algorithm, engine: LocalEngine) -> None:
    for site in engine.sites:
        site.begin_round()
    for stage in algorithm.stages:
        replies = engine.each(partial(work, algorithm, stage))
        if any(reply.tensors for reply in replies):
            engine.each(partial(algorithm.receive, tensors=algorithm.aggregate(replies)))


def work(algorithm: Algorithm, stage: str, site: Site) -> Reply:
    """A site's half of a stage. Its reply holds what the algorithm declares as shared, and nothing else."""
    getattr(algorithm, stage)(site)
    tensors = site.tensors(algorithm.shared(site))
    if tensors and not torch.stack([tensor.sum() for tensor in tensors.values()]).isfinite().all():
        raise site.diverged("its weights are")
    site.log(bytes_sent=site.history[-1]["bytes_sent"] + sum(tensor.nbytes for tensor in tensors.values()))
    return Reply(site.name, tensors, algorithm.weight(site, stage))
