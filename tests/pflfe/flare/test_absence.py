from dataclasses import replace

import pytest
import torch

from data_prep.errors import InputError
from pflfe.flare.exchange import Interrupted
from pflfe.flare.messages import unpack
from tests.flare import FOUR, Wired, assert_same_weights, lose, weights, with_their_secrets
from tests.support import TINY

pytestmark = pytest.mark.usefixtures("one_thread", "saving_each_round")
THREE = FOUR[:3]
GONE = THREE[2]


@pytest.fixture
def wired(data, tmp_path):
    return lambda **keys: Wired(
        data, tmp_path, names=THREE, **{"min_sites": 2, "rounds": 4, "secure_aggregation": False} | keys
    )


def test_with_all_sites_there_it_changes_nothing(pflfe, data, wired, tmp_path):
    assert "warnings" not in wired(rounds=2).conduct().metrics()
    pflfe("train", "prostate", data, with_their_secrets(tmp_path, tmp_path / "one"), **TINY)
    assert_same_weights(tmp_path / GONE, tmp_path / "one", GONE)


def test_the_others_finish_with_their_own_mean_and_the_site_gets_its_bundle_later(wired, tmp_path):
    sent, loses = {}, lose(GONE, "stage", 2)

    def on_the_way(site, message, reply):
        sent[site] = reply.get("tensors", sent.get(site))
        return loses(site, message, reply)

    job = wired(algorithm="fedavg").conduct(on_the_way)
    assert [entry["contributors"]["supervise"] for entry in job.rounds()] == [THREE] + [THREE[:2]] * 3
    assert (list(job.metrics()["sites"]), job.metrics()["absent_sites"]) == (THREE[:2], [GONE])
    assert job.metrics()["dice_acli"] is None  # a mean over those who stayed would pass for the federation's
    name, final = next(iter(weights(tmp_path / THREE[0], THREE[0]).items()))
    last = [unpack({name: sent[site][f"model.{name}"]}, {name: final}, whole=True)[name] for site in THREE[:2]]
    torch.testing.assert_close(final, (last[0] + last[1]) / 2)

    late = wired(algorithm="fedavg", absent=THREE[:2])
    late.plan = replace(late.plan, fewest=1)
    metrics = late.conduct().metrics()
    assert list(metrics["sites"]) == THREE and "absent_sites" not in metrics and metrics["dice_acli"] is not None
    assert metrics["warnings"] == late.metrics(GONE)["warnings"] and "missed 3 of 4" in metrics["warnings"][0]
    assert torch.equal(weights(tmp_path / GONE, GONE)[name], final)


@pytest.mark.parametrize("keys", [{"algorithm": "pflfe"}, {"algorithm": "pflfe_plus"}])
def test_a_site_that_returns_catches_up_and_contributes_again(wired, tmp_path, keys):
    one, other = lose(GONE, "close", 1), lose(THREE[0], "close", 3)
    with pytest.raises(Interrupted):
        wired(**keys).conduct(lambda *given: one(*given) or other(*given))
    before = torch.load(tmp_path / GONE / "checkpoints" / GONE / "round-00001.pt")["parts"]
    with pytest.raises(Interrupted):
        wired(**keys, min_sites=3).conduct(lose(GONE, "stage"))
    caught_up, steady = (
        torch.load(tmp_path / n / "checkpoints" / n / "round-00003.pt")["parts"] for n in (GONE, THREE[1])
    )
    for name in [name for name in caught_up if name.endswith("weight")]:
        if name.startswith("model.decoder") and keys["algorithm"] == "pflfe":
            assert torch.equal(caught_up[name], before[name])
        elif name.startswith(("model", "personal")):
            assert torch.equal(caught_up[name], steady[name.replace("personal", "model")])
    job = wired(**keys).conduct()
    assert job.rounds()[-1]["contributors"]["supervise"] == THREE
    assert job.metrics()["warnings"] == [f"{GONE} missed 2 of 4 rounds."]


def test_min_sites_can_be_added_to_a_run_whose_site_has_withdrawn(data, wired, tmp_path):
    with pytest.raises(Interrupted):
        Wired(data, tmp_path, names=THREE, rounds=4, secure_aggregation=False).conduct(lose(GONE, "stage", 3))
    job = wired(absent=[GONE]).conduct()
    assert [entry["absent_sites"] for entry in job.rounds()] == [[], [], [GONE], [GONE]]


def test_a_failing_site_is_left_behind_while_enough_remain(wired, capsys):
    with pytest.raises(InputError, match="disagrees"):
        wired(own={site: {"rounds": 9} for site in THREE[1:]}).conduct()
    assert wired(own={GONE: {"rounds": 9}}).conduct().metrics()["absent_sites"] == [GONE]
    assert "on the key 'rounds'. Going on without it." in capsys.readouterr().out


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        *(({"algorithm": name}, "needs every site") for name in ("scaffold", "fedsm", "lc_fed")),
        ({"min_sites": 4}, "are 3"),
    ],
)
def test_what_is_unsound_is_refused(pflfe, data, tmp_path, keys, words):
    with pytest.raises(SystemExit, match=words):
        pflfe("train", "prostate", data, tmp_path, **TINY | {"min_sites": 2} | keys)
