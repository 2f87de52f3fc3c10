"""Each GPU has work. Threads and made-up cards stand in for processes and GPUs."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch

from pflfe import devices
from pflfe.comparison import runner
from pflfe.federation import engine
from pflfe.runs.assembly import draws_random_numbers


class Job:
    name, after = "job", None


@pytest.mark.parametrize(("listed", "names"), [(None, ["0", "1"]), ("3,GPU-a", ["3", "GPU-a"])])
def test_a_bare_cuda_stands_for_every_gpu_that_the_user_allows(monkeypatch, listed, names):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(os, "environ", {"CUDA_VISIBLE_DEVICES": listed} if listed else {})
    assert [devices.gpus_in(torch.device(name)) for name in ("cuda", "cuda:1", "cpu")] == [names, [], []]


@pytest.mark.parametrize(
    ("workers", "shares"), [(3, ["a", "b", "c"]), (2, ["ac", "b"]), (1, ["abc"]), (4, ["a", "a", "b", "c"])]
)
def test_the_runs_of_a_comparison_share_out_the_gpus(monkeypatch, tmp_path, workers, shares):
    own, together, used = threading.local(), threading.Barrier(workers, timeout=20), []

    def pool(count, context, start, given):
        return ThreadPoolExecutor(count, initializer=setattr, initargs=(own, "gpus", "".join(given[1])))

    def run(self, job):
        together.wait()
        used.append(own.gpus)

    monkeypatch.setattr(runner, "ProcessPoolExecutor", pool)
    monkeypatch.setattr(runner.Runner, "run", run)
    comparison = runner.Runner(runner.Recipes([], {}, tmp_path), tmp_path)
    assert not comparison.run_all([Job() for _ in range(2 * workers)], workers, list("abc"))
    assert sorted(used) == sorted(shares * 2)


def test_a_worker_sees_only_its_own_gpus(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    runner._start_worker(torch.get_num_threads(), ["1", "3"])
    assert os.environ == {"CUDA_VISIBLE_DEVICES": "1,3"}


def test_sites_on_two_gpus_train_at_once_even_with_dropout(monkeypatch):
    monkeypatch.setattr(engine, "work_on", lambda _: None)
    sites = [SimpleNamespace(device=torch.device("cuda", n % 2), model=torch.nn.Dropout()) for n in range(4)]
    together = threading.Barrier(2, timeout=20)
    with engine.LocalEngine(sites, side_by_side=not draws_random_numbers(sites[0])) as both:
        threads = both.each(lambda _: (together.wait(), threading.get_ident())[1])
    assert threads[:2] == threads[2:] and threads[0] != threads[1]
