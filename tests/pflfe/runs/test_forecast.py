"""The time that `pflfe plan` states. On the clock of these tests an optimiser's step takes a tenth of a second."""

import re

import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from pflfe.recipe.resolve import load_task
from pflfe.runs import forecast as forecasting
from pflfe.runs.forecast import Forecast, forecast
from tests.support import TINY

LONG = TINY | {"rounds": 30, "steps_per_round": 50, "device": "cpu", "optimizer::_target_": "torch.optim.AdamW"}


@pytest.fixture
def steps(monkeypatch):
    taken = []
    monkeypatch.setattr(forecasting, "clock", lambda: len(taken) / 10)
    monkeypatch.setattr(forecasting, "_MOST_STEPS", 2)
    with register_optimizer_step_post_hook(lambda *_: taken.append(1)):
        yield taken


@pytest.mark.parametrize(
    ("algorithm", "cores", "in_a_round"),
    [("fedavg", 1, 3 * 50), ("fedavg", 2, 2 * 50), ("pflfe", 3, 50 + 10), ("ditto", 3, 100), ("centralized", 3, 150)],
)
def test_it_follows_the_algorithms_steps_and_the_sites_that_wait(data, steps, algorithm, cores, in_a_round):
    before = torch.get_num_threads()
    torch.set_num_threads(cores)
    try:
        found = forecast(load_task("prostate", None, LONG | {"algorithm": algorithm}), data)
    finally:
        torch.set_num_threads(before)
    assert found.training == pytest.approx(30 * in_a_round / 10) and found.at_once == cores and len(steps) <= 6


def test_a_large_scan_is_timed_on_a_few_of_its_slices(data, monkeypatch):
    shapes, views_in = [], forecasting.views_in
    monkeypatch.setattr(forecasting, "views_in", lambda *given: shapes.append(given[2].shape) or views_in(*given))
    monkeypatch.setattr(forecasting, "_MOST_VALUES", 1)
    monkeypatch.setattr(forecasting, "_MOST_STEPS", 1)
    assert forecast(load_task("prostate", None, LONG), data).besides > 0 and [shape[2] for shape in shapes] == [4]


def test_the_command_states_it_and_downloads_nothing(pflfe, prepared, capsys, monkeypatch):
    monkeypatch.setattr("pflfe.runs.assembly.load_pretrained", lambda *_: pytest.fail("It would download."))
    monkeypatch.setattr(forecasting, "_MOST_STEPS", 1)
    pflfe("plan", "polyp", prepared["polyp"], preset="resnet18", **TINY | {"widths": [4, 4, 8, 8]})
    said = capsys.readouterr()
    assert re.search(r"Training will take about [\d.]+ \w+ here, with 1 site", said.out) and not said.err


@pytest.mark.parametrize(("seconds", "said"), [(44.2, "45 seconds"), (757, "13 minutes"), (9000, "2.5 hours")])
def test_times_are_rounded(seconds, said):
    assert f"about {said} here" in str(Forecast(seconds, 0, "cpu", 1, 1))
