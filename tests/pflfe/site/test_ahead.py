"""Batches that are fetched ahead, with the processor standing in for a GPU."""

import threading

import pytest
import torch

from pflfe.algorithms import find_algorithm
from pflfe.site import site as site_module
from pflfe.site.ahead import fetches_ahead
from pflfe.site.slices import Slices
from tests.federations import make_sites, play, same_models


@pytest.fixture
def takers(monkeypatch):
    """The thread that cut each batch."""
    threads, take = [], Slices.take

    def noted(*given, **keys):
        threads.append(threading.current_thread())
        return take(*given, **keys)

    monkeypatch.setattr(Slices, "take", noted)
    return threads


@pytest.fixture
def ahead(monkeypatch):
    return lambda: monkeypatch.setattr(site_module, "fetches_ahead", lambda _: True)


def test_only_a_gpu_has_its_batches_fetched_ahead():
    assert [fetches_ahead(torch.device(name)) for name in ("cpu", "mps", "cuda:1")] == [False, False, True]


@pytest.mark.parametrize("name", ["pflfe", "centralized"])
def test_the_weights_and_the_patients_behind_them_are_the_same(takers, ahead, name):
    def trained():
        sites = make_sites(
            algorithm := find_algorithm(name)(), steps_per_round=5, rounds=1, batch_size=2, decay_power=4
        )
        for site in sites:
            site.training.patients = site.training.patients.astype("U9")
            site.training.patients[:], site.fewest_patients = range(site.training.count()), 3
        return play(algorithm, sites)

    plain = trained()
    assert not any(thread.name.startswith("batches") for thread in takers)
    ahead()
    fetched = trained()
    fetchers = [thread for thread in takers if thread.name.startswith("batches")]
    assert len(fetchers) >= 15 and not any(thread.is_alive() for thread in fetchers)
    assert same_models(plain, fetched) and plain[0].draws["supervise"].counted == fetched[0].draws["supervise"].counted


def test_the_next_batch_is_cut_during_a_step(takers, ahead):
    ahead()
    (site,) = make_sites(find_algorithm("local")(), "a")
    site.begin_round()

    def wait_for_the_next():
        for _ in range(500):
            if len(takers) > 1:
                site.recipe.stop.set()
                return
            threading.Event().wait(0.01)

    with pytest.raises(KeyboardInterrupt):
        site.fit("supervise", site.model, lambda batch: site.model(batch["image"]).sum(), after_step=wait_for_the_next)
    assert not takers[0].is_alive()


def test_an_error_comes_in_the_place_of_its_batch(ahead, monkeypatch):
    (site,), take, calls = make_sites(find_algorithm("local")(), "a"), Slices.take, []

    def third_fails(*given, **keys):
        calls.append(1)
        if len(calls) == 3:
            raise OSError("the disk is gone")
        return take(*given, **keys)

    ahead()
    monkeypatch.setattr(Slices, "take", third_fails)
    batches = site.batches("supervise")
    assert [len(next(batches)["image"]) for _ in range(2)] == [4, 4]
    with pytest.raises(OSError, match="the disk is gone"):
        next(batches)
