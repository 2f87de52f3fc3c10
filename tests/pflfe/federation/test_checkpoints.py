from types import SimpleNamespace

from pflfe.federation import checkpoints
from pflfe.federation.checkpoints import Checkpoints, Pace, common_round


def saved_rounds(monkeypatch, round_seconds, saving_seconds, min_sites=None):
    clock, pace, saved = SimpleNamespace(now=0), Pace(SimpleNamespace(rounds=20, min_sites=min_sites)), []
    monkeypatch.setattr(checkpoints, "time", SimpleNamespace(monotonic=lambda: clock.now))
    for number in range(1, 21):
        clock.now += round_seconds
        if pace.due(number):
            pace.saved(saving_seconds)
            saved.append(number)
    return saved


def test_dear_checkpoints_are_rare_and_cheap_ones_are_not(monkeypatch):
    assert saved_rounds(monkeypatch, 20, 3) == [1, 9, 17, 20]
    assert saved_rounds(monkeypatch, 100, 60) == [1, 7, 13, 19, 20]
    assert saved_rounds(monkeypatch, 20, 0.1) == saved_rounds(monkeypatch, 20, 3, min_sites=2) == [*range(1, 21)]


def test_a_kill_between_two_sites_saves_leaves_a_round_that_both_hold(tmp_path):
    folder = Checkpoints(tmp_path)
    for name, rounds in (("a", (1, 9, 17)), ("b", (1, 9))):
        for number in rounds:
            folder.save(SimpleNamespace(name=name, round=number, settings=SimpleNamespace(rounds=20), state_dict=dict))
    assert sorted(folder.held("a")) == [9, 17]
    assert common_round({name: folder.held(name) for name in "ab"}) == 9
