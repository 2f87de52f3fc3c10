import itertools
import json
import pickle
import shutil

import numpy as np
import pytest
import torch

from data_prep.errors import InputError
from pflfe.federation.fixed_point import encode, from_bytes
from pflfe.federation.masking import Masks, open_sum
from pflfe.flare import secure_sum
from pflfe.flare.exchange import Interrupted
from pflfe.flare.kits import Federation, Kit, open_kit
from pflfe.flare.messages import BadMessage
from pflfe.flare.provisioning import provision
from pflfe.flare.secure_sum import SecureSender
from pflfe.site.aggregation import Reply
from tests.flare import FOUR, SITES, Wired, assert_same_weights, lose
from tests.support import TINY

pytestmark = pytest.mark.usefixtures("one_thread")
SECURE = {"secure_aggregation": True}


@pytest.fixture(scope="module")
def made_kits(tmp_path_factory):
    provision(Federation("localhost", FOUR), folder := tmp_path_factory.mktemp("kits"))
    return folder


@pytest.fixture
def wired(four_sites, made_kits, tmp_path):
    shutil.copytree(made_kits, tmp_path / "kits")
    return lambda **keys: Wired(four_sites, tmp_path, **{"names": FOUR} | SECURE | keys)


@pytest.fixture
def updates(monkeypatch):
    """Each share of a mean, as it was before masking."""
    found = []
    monkeypatch.setattr(secure_sum, "encode", lambda *given: found.append(encode(*given)) or found[-1])
    return found


def assert_hidden(updates, *attempts):
    """No masked vector, sum or difference of two, or sum over an attempt's seeds resembles any site's update."""
    vectors, sums = [], []
    for attempt in attempts:
        for replies in map(pickle.loads, attempt.wire):
            assert not any("tensors" in reply for reply in replies.values())
            if masked := {name: from_bytes(reply["masked"]) for name, reply in replies.items() if "masked" in reply}:
                sent = masked
                vectors += [*masked.values(), sum(masked.values())]
            if seeds := {name: reply["seed"] for name, reply in replies.items() if "seed" in reply}:
                vectors += [open_sum(sent[name], [seed]) for name, seed in seeds.items()]
                sums.append(open_sum(sum(sent.values()), seeds.values()))
    vectors += sums
    vectors += [combine(*pair) for pair in itertools.combinations(vectors, 2) for combine in (np.add, np.subtract)]

    def standardised(rows):
        values = ((np.stack(rows) << np.uint64(8)).view(np.int64) >> 8).astype(float)
        return (values - values.mean(1, keepdims=True)) / (values.std(1, keepdims=True) * len(rows[0]) ** 0.5 + 1e-30)

    # All updates share their start, so what marks one is how it departs from the first sum, which is public.
    own = standardised([update * np.uint64(len(FOUR)) - sums[0] for update in updates])
    assert np.abs(standardised(vectors) @ own.T).max() < 0.9


@pytest.mark.parametrize("algorithm", ["pflfe", "scaffold"])
def test_both_engines_agree_although_each_message_comes_twice(pflfe, four_sites, wired, tmp_path, algorithm):
    pflfe("train", "prostate", four_sites, tmp_path / "one", **TINY | SECURE, algorithm=algorithm)
    wired(algorithm=algorithm).conduct(twice=True)
    for site in FOUR:
        assert_same_weights(tmp_path / site, tmp_path / "one", site)


def test_one_aggregation_is_the_plain_mean_in_under_twice_the_bytes(four_sites, wired, tmp_path):
    keys = {"rounds": 1, "site_weights": "images", "widths": [16, 32, 48]}
    runs = (
        wired(**keys).conduct(finish=False),
        Wired(four_sites, tmp_path / "plain", names=FOUR, **keys).conduct(finish=False),
    )
    means = [torch.load(run.folder / "server/shared/models/model.pt") for run in runs]
    torch.testing.assert_close(*means, rtol=1.2e-7, atol=1e-8)
    assert 1.75 < runs[0].rounds()[0]["bytes_up"] / runs[1].rounds()[0]["bytes_up"] < 2
    audit = map(json.loads, (tmp_path / FOUR[0] / "audit.jsonl").read_text().splitlines())
    assert [entry["with"] for entry in audit if "masked" in entry] == [FOUR]


def test_repeated_attempts_show_no_update_and_change_no_weight(pflfe, four_sites, wired, updates, tmp_path):
    attempts = []
    for step in ("stage", "mask", "open"):
        attempts.append(wired(rounds=1))
        with pytest.raises(Interrupted):
            attempts[-1].conduct(lose(FOUR[3], step))
    assert_hidden(updates, *attempts, wired(rounds=1).conduct())
    pflfe("train", "prostate", four_sites, tmp_path / "one", **TINY | SECURE | {"rounds": 1})
    assert_same_weights(tmp_path / FOUR[3], tmp_path / "one", FOUR[3])


@pytest.mark.parametrize(("step", "first_round"), [("mask", FOUR[:3]), ("open", [])])
def test_a_site_that_is_given_up_and_answers_late_stays_hidden(wired, updates, step, first_round):
    with pytest.raises(Interrupted):
        (first := wired(min_sites=3)).conduct(lose(FOUR[3], step))
    second = wired(min_sites=3, absent=FOUR[3:]).conduct(finish=False)
    assert [entry["contributors"]["supervise"] for entry in second.rounds()] == [first_round, FOUR[:3]]
    assert_hidden(updates[3:4], first, second)


def test_without_the_kits_record_two_sums_would_show_the_absent_site(wired, updates, tmp_path):
    """Shows that the search of the other tests can find something."""
    with pytest.raises(Interrupted):
        (first := wired(min_sites=3)).conduct(lose(FOUR[3], "open"))
    for ledger in tmp_path.glob("kits/sites/*/sums.txt"):
        ledger.unlink()
    second = wired(min_sites=3, absent=FOUR[3:]).conduct(finish=False)
    with pytest.raises(AssertionError):
        assert_hidden(updates[3:4], first, second)


def test_a_new_run_with_one_more_site_needs_another_seed(wired, tmp_path):
    wired(names=FOUR[:3]).conduct(finish=False)
    for party in (*FOUR[:3], "server"):
        shutil.rmtree(tmp_path / party)
    with pytest.raises(InputError, match="another --seed"):
        wired().conduct()
    assert wired(seed=1).conduct(finish=False).rounds()[0]["contributors"]["supervise"] == FOUR


def test_a_hospital_can_insist(wired):
    with pytest.raises(InputError, match=f"{FOUR[1]} disagrees with the coordinator"):
        (job := wired(secure_aggregation=False, own={FOUR[1]: SECURE})).conduct()
    assert "secure_aggregation" in job.sites[FOUR[1]].fault


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"algorithm": "fedsm"}, "fedsm needs each site's own reply"),
        ({"algorithm": "lc_fed"}, "lc_fed needs each site's own reply"),
        ({"aggregator": "{_target_: pflfe.site.aggregation.average, _mode_: callable}"}, "'aggregator' needs each"),
        ({"sites": SITES}, "needs 3 sites, and there are 2"),
        ({"min_sites": 2}, "at least 3"),
    ],
)
def test_what_needs_single_replies_is_refused(pflfe, data, tmp_path, keys, words):
    with pytest.raises(SystemExit, match=words):
        pflfe("train", "prostate", data, tmp_path, **TINY | SECURE | keys)


def offered(kit, weight=1.0, stage="supervise"):
    sender = SecureSender(kit, [*FOUR, "server", Kit.ADMIN], 3)
    sender.begin_round(0, {})
    return sender, sender.offer(Reply("site", {"w": torch.ones(2)}, weight), 1, stage)


def test_a_site_takes_only_the_signed_keys_of_three_contributing_sites(made_kits, tmp_path):
    provision(Federation("localhost", FOUR[2:3]), tmp_path / "other")
    folders = [*(made_kits / "sites" / name for name in FOUR), tmp_path / "other/sites" / FOUR[2]]
    own, second, third, _, stranger = (open_kit(folder, of_a_site=True) for folder in folders)
    honest, good = offered(second)[1], offered(third)[1]
    for others, words in (
        ([honest, good | {"key": Masks().public}], "no site of this federation signed"),
        ([honest, good | {"weight": 2.0}], "no site of this federation signed"),
        ([honest, offered(third, stage="enhance")[1]], "no site of this federation signed"),
        ([honest, offered(stranger)[1]], "no site of this federation signed"),
        ([honest, offered(open_kit(made_kits / "coordinator", of_a_site=False))[1]], "no site's"),
        ([honest, offered(second)[1]], "twice"),
        ([honest], "too few"),
        ([honest, offered(third, weight=0.0)[1]], "there are 2"),
    ):
        sender, mine = offered(own)
        with pytest.raises((BadMessage, InputError), match=words):
            sender.mask({"offers": [mine, *others]})
        with pytest.raises(BadMessage, match="order"):
            sender.open({})
    sender, mine = offered(own)
    assert "masked" in sender.mask({"offers": [mine, honest, good]})
    with pytest.raises(BadMessage, match="order"):
        sender.mask({"offers": [mine, honest, good]})
