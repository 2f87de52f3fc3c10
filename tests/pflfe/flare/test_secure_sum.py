import copy
import itertools
import json
import pickle
import shutil
from dataclasses import dataclass

import numpy as np
import pytest
import torch

from data_prep.errors import InputError
from pflfe import algorithms
from pflfe.algorithms import Algorithm
from pflfe.federation.fixed_point import encode, from_bytes
from pflfe.federation.masking import Masks, open_sum
from pflfe.flare import secure_sum
from pflfe.flare.agreement import agreed_terms
from pflfe.flare.exchange import Interrupted
from pflfe.flare.kits import Kit, Parties, open_kit
from pflfe.flare.messages import BadMessage, pack, unpack
from pflfe.flare.provisioning import provision
from pflfe.flare.secure_sum import SecureSender
from pflfe.runs.secret import SiteSecret
from pflfe.site.aggregation import Reply
from tests.flare import FOUR, SITES, Wired, assert_same_weights, lose, with_their_secrets
from tests.support import TINY, slow_but

pytestmark = pytest.mark.usefixtures("one_thread")
SECURE = {"secure_aggregation": True}


@pytest.fixture(scope="module")
def made_kits(tmp_path_factory):
    provision(Parties("localhost", FOUR), folder := tmp_path_factory.mktemp("kits"))
    return folder


@pytest.fixture
def wired(four_sites, made_kits, tmp_path):
    shutil.copytree(made_kits, tmp_path / "kits")
    return lambda **keys: Wired(four_sites, tmp_path, **{"names": FOUR, "consent": {}} | keys)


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


@pytest.mark.parametrize("algorithm", slow_but("pflfe", "scaffold", "lg_fedavg"))
def test_both_engines_agree_although_each_message_comes_twice(pflfe, four_sites, wired, tmp_path, algorithm):
    wired(algorithm=algorithm).conduct(twice=True)
    pflfe(
        "train",
        "prostate",
        four_sites,
        with_their_secrets(tmp_path, tmp_path / "one"),
        **TINY | SECURE,
        algorithm=algorithm,
    )
    for site in FOUR:
        assert_same_weights(tmp_path / site, tmp_path / "one", site)


def test_one_aggregation_is_the_plain_mean_in_under_twice_the_bytes(four_sites, wired, tmp_path, monkeypatch):
    monkeypatch.setattr(SiteSecret, "renew", lambda *_: None)  # so that both runs draw alike
    keys = {"rounds": 1, "site_weights": "images", "widths": [16, 32, 48]}
    runs = (
        wired(**keys).conduct(finish=False),
        Wired(four_sites, tmp_path / "plain", names=FOUR, secure_aggregation=False, **keys).conduct(finish=False),
    )
    means = [torch.load(run.folder / "server/shared/models/model.pt") for run in runs]
    torch.testing.assert_close(*means, rtol=1.2e-7, atol=1e-8)
    assert 1.75 < runs[0].rounds()[0]["bytes_up"] / runs[1].rounds()[0]["bytes_up"] < 2
    audit = map(json.loads, (tmp_path / FOUR[0] / "audit.jsonl").read_text().splitlines())
    assert [entry["partners"] for entry in audit if "masked" in entry] == [FOUR]


def test_repeated_attempts_show_no_update_and_change_no_weight(pflfe, four_sites, wired, updates, tmp_path):
    attempts = []
    for step in ("stage", "mask", "open"):
        attempts.append(wired(rounds=1))
        with pytest.raises(Interrupted):
            attempts[-1].conduct(lose(FOUR[3], step))
    assert_hidden(updates, *attempts, wired(rounds=1).conduct())
    pflfe(
        "train", "prostate", four_sites, with_their_secrets(tmp_path, tmp_path / "one"), **TINY | SECURE | {"rounds": 1}
    )
    assert_same_weights(tmp_path / FOUR[3], tmp_path / "one", FOUR[3])


def without_the_last_site(wired):
    """It declines once where the round had been added up with that site."""
    attempts = [wired(min_sites=3, absent=FOUR[3:]) for _ in range(2)]
    try:
        return [attempts[0].conduct(finish=False)]
    except Interrupted:
        return [attempts[0], attempts[1].conduct(finish=False)]


@pytest.mark.parametrize(("step", "attempts"), [("mask", 1), ("open", 2)])
def test_a_site_that_is_given_up_and_answers_late_stays_hidden(wired, updates, step, attempts):
    with pytest.raises(Interrupted):
        (first := wired(min_sites=3)).conduct(lose(FOUR[3], step))
    later = without_the_last_site(wired)
    assert (
        len(later) == attempts and [each["contributors"]["supervise"] for each in later[-1].rounds()] == [FOUR[:3]] * 2
    )
    assert_hidden(updates[3:4], first, *later)


def test_without_the_record_of_sums_two_would_show_the_absent_site(wired, updates, monkeypatch):
    """Shows that the search of the other tests can find something."""
    monkeypatch.setattr(SiteSecret, "may_add", lambda *_: True)
    with pytest.raises(Interrupted):
        (first := wired(min_sites=3)).conduct(lose(FOUR[3], "open"))
    later = without_the_last_site(wired)
    with pytest.raises(AssertionError):
        assert_hidden(updates[3:4], first, *later)


def test_a_site_with_a_new_secret_is_not_added_to_the_others_old_updates(wired, updates, tmp_path):
    with pytest.raises(Interrupted):
        wired().conduct(lose(FOUR[3], "open"))
    shutil.rmtree(tmp_path / FOUR[3])
    with pytest.raises(Interrupted, match="afresh"):
        wired().conduct()
    wired().conduct(finish=False)
    assert not any(np.array_equal(old, new) for old in updates[:3] for new in updates[4:])


def test_a_run_that_began_in_plain_goes_on_masked_and_repeats_no_update(wired, updates, saving_each_round):
    plain, sent = wired(secure_aggregation=False, consent={"masking": False}), {}

    def on_the_way(site, message, reply, loses=lose(FOUR[3], "stage", 2)):  # noqa: B008
        sent[site] = reply.get("tensors", sent.get(site))
        return loses(site, message, reply)

    with pytest.raises(Interrupted):
        plain.conduct(on_the_way)
    (masked := wired()).conduct()
    assert [entry["round"] for entry in masked.rounds()] == [1, 2] and len(updates) == 4
    site = masked.sites[FOUR[0]].site
    tensors = unpack(sent[FOUR[0]], site.parts.state_dict(), whole=False)
    assert np.mean(encode(Reply(FOUR[0], tensors, 1.0), [1.0] * 4) == updates[0]) < 0.05


def misled(job, change):
    """A server that tells all sites but the first something else."""
    for name in FOUR[1:]:
        job.sites[name].answer = lambda message, answer=job.sites[name].answer: answer(change(copy.deepcopy(message)))
    with pytest.raises(InputError, match="refused a message"):
        job.conduct()
    return job


def test_a_server_that_stills_the_other_sites_gets_no_sum(wired, updates):
    still = agreed_terms(wired(learning_rate=0).job)

    def change(message):
        if message["step"] == "hello":
            message["keys"]["learning_rate"], message["terms"] = 0, still
        return message

    assert "signed for this job" in misled(wired(), change).sites[FOUR[0]].fault and not updates


def test_a_server_that_sends_different_models_gets_no_further_sum(wired, updates):
    def change(message):
        for tensor in message.get("tensors", {}).values():
            tensor["bytes"] = bytes(len(tensor["bytes"]))
        return message

    assert "signed for this job" in misled(wired(), change).sites[FOUR[0]].fault and len(updates) == len(FOUR)


@pytest.mark.parametrize(
    ("name", "first"), [("model.decoder.head.bias", False), ("model.encoder.levels.0.0.adn.N.bias", True)]
)
def test_a_server_can_set_no_private_tensor_and_none_before_the_first_round(wired, name, first):
    def change(message):
        if message["step"] == "stage" and ("resume" in message) == first:
            message["tensors"] = pack({name: torch.zeros(4 if first else 1)})
        return message

    fault = misled(wired(algorithm="fedper"), change).sites[FOUR[1]].fault
    assert ("before the first round" if first else "other tensors") in fault


@dataclass(frozen=True)
class HalfWay(Algorithm):
    def receive(self, site, tensors):
        site.load({name: (own + tensors[name]) / 2 for name, own in site.tensors(tensors).items()})


def test_an_algorithm_whose_sites_keep_different_models_is_masked_too(wired, updates, monkeypatch):
    monkeypatch.setitem(algorithms._NAMED, "half_way", HalfWay)
    wired(algorithm="half_way").conduct(finish=False)
    assert len(updates) == 2 * len(FOUR)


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
    sender = SecureSender(kit, SiteSecret(kit.folder, "site"), "job", [*FOUR, "server", Kit.ADMIN], 3)
    sender.begin_stage(1, stage, {})
    return sender, sender.offer(Reply("site", {"w": torch.ones(2)}, weight))


def test_a_site_takes_only_the_signed_keys_of_three_contributing_sites(made_kits, tmp_path):
    provision(Parties("localhost", FOUR[2:3]), tmp_path / "other")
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
