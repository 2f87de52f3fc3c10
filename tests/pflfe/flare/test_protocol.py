"""Both halves of the protocol, joined by plain calls."""

import errno
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from data_prep.errors import InputError
from pflfe.algorithms import PFLFE
from tests.flare import FEDERATED, SITES, Wired, assert_same_weights, with_their_secrets
from tests.support import TINY, slow_but, snapshot

pytestmark = pytest.mark.usefixtures("one_thread", "saving_each_round")


@pytest.mark.parametrize("algorithm", slow_but("pflfe", *FEDERATED, "fedavg_ft"))
def test_sites_end_as_in_one_process_although_each_message_comes_twice(pflfe, data, tmp_path, algorithm):
    keys = {"algorithm": algorithm} | ({"finetune_epochs": 1} if algorithm.endswith("_ft") else {})
    Wired(data, tmp_path, **keys).conduct(twice=True)
    pflfe("train", "prostate", data, with_their_secrets(tmp_path, tmp_path / "one"), **TINY | keys, sites=SITES)
    for site in SITES:
        assert_same_weights(tmp_path / site, tmp_path / "one", site)
    ours, theirs = (json.loads((tmp_path / run / "metrics.json").read_text()) for run in ("server", "one"))
    assert ours["dice_acli"] == theirs["dice_acli"]
    common = [run / "shared/models/model.pt" for run in (tmp_path / "one", tmp_path / "server", tmp_path / SITES[0])]
    assert (tmp_path / "server/shared").is_dir() == (tmp_path / "one/shared").is_dir()
    if algorithm.removesuffix("_ft") in ("fedavg", "fedprox", "scaffold", "apfl", "ditto", "fedsm", "pflfe_plus"):
        assert len({path.read_bytes() for path in common}) == 1
    else:
        assert not any(path.exists() for path in common)


@pytest.mark.slow
def test_each_party_starts_from_its_own_copy_of_one_earlier_run(pflfe, two_sites, data, tmp_path):
    (old := tmp_path / "old").mkdir()
    Wired(data, old).conduct()
    pflfe("train", "prostate", data, with_their_secrets(old, old / "one"), **TINY, sites=SITES)
    own = {site: {"start_from": old / site} for site in SITES}
    with pytest.raises(InputError, match=f"{SITES[0]} disagrees with the coordinator on the key 'start_from'"):
        Wired(data, tmp_path, own | {SITES[0]: {"start_from": two_sites}}, start_from=old / "server").conduct()
    Wired(data, tmp_path, own, start_from=old / "server").conduct()
    pflfe(
        "train",
        "prostate",
        data,
        with_their_secrets(tmp_path, tmp_path / "one"),
        **TINY,
        sites=SITES,
        start_from=old / "one",
    )
    for site in SITES:
        assert_same_weights(tmp_path / site, tmp_path / "one", site)


def test_the_coordinator_ends_with_the_encoder_that_adapt_needs_and_sites_with_an_audit(pflfe, data, tmp_path):
    wired = Wired(data, tmp_path, algorithm="pflfe")
    wired.conduct()
    pflfe("adapt", tmp_path / "server", data / "synthetic-b", tmp_path / "late")
    late, own = (
        torch.load(tmp_path / run / "sites" / site / "models/model.pt")
        for run, site in (("late", "synthetic-b"), (SITES[0], SITES[0]))
    )
    encoder = [name for name in own if name.startswith("encoder") and own[name].is_floating_point()]
    assert all(torch.equal(late[name], own[name]) for name in encoder)
    log = map(json.loads, (tmp_path / SITES[0] / "audit.jsonl").read_text().splitlines())
    sent = [entry for entry in log if entry["direction"] == "sent"]
    assert len(sent) == len(wired.wire)
    sizes = {f"model.{name}": own[name].nbytes for name in encoder}
    assert [entry["tensors"] for entry in sent if "tensors" in entry] == [sizes] * 4


def first(reply):
    return next(iter(reply["tensors"].values()))


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda reply: reply["tensors"].popitem(), "other tensors"),
        (lambda reply: reply["tensors"].update({"model.decoder.head.bias": first(reply)}), "other tensors"),
        (lambda reply: first(reply)["shape"].append(1), "another shape"),
        (lambda reply: first(reply).update(bytes=first(reply)["bytes"][:-4] + np.float32("nan").tobytes()), "finite"),
        (lambda reply: reply.update(weight=-1.0), "weight"),
    ],
)
def test_a_bad_reply_is_named_and_never_averaged(data, tmp_path, spoil, words):
    def on_the_way(site, message, reply):
        assert "tensors" not in message
        if site == SITES[1] and "tensors" in reply:
            spoil(reply)

    with pytest.raises(InputError, match=rf"Site {SITES[1]}, round 1: it sent .*{words}"):
        Wired(data, tmp_path, algorithm="pflfe").conduct(on_the_way)


@pytest.mark.parametrize(
    ("own", "key"), [({"rounds": 5}, "rounds"), ({"preprocessing::transforms::1::sigma_mm": 99}, "preprocessing")]
)
def test_a_site_that_disagrees_is_told_before_round_one(data, tmp_path, own, key):
    wired = Wired(data, tmp_path, own={SITES[0]: own})
    with pytest.raises(InputError, match=rf"{SITES[0]} disagrees with the coordinator on the key '{key}'\."):
        wired.conduct()
    assert key in wired.sites[SITES[0]].fault and not list(tmp_path.glob("*/checkpoints"))


def test_another_version_is_named(data, tmp_path):
    site = Wired(data, tmp_path).sites[SITES[0]]
    site.answer({"step": "hello", "serial": 1, "sites": SITES, "keys": {}, "terms": {"the version of pflfe": "9"}})
    assert "the version of pflfe" in site.fault


@pytest.mark.parametrize(
    "keys", [{"rounds": "$1 + 1"}, {"algorithm": "os.getcwd"}, {"loss": 1}, {"widths": ["@x"]}, {"pretrained": "x"}]
)
def test_a_job_sets_only_plain_values_of_listed_keys(data, tmp_path, keys):
    hello = {"step": "hello", "serial": 1, "sites": SITES, "keys": keys, "terms": {}}
    assert Wired(data, tmp_path).sites[SITES[0]].answer(hello) == {"failure": "bad message"}


@pytest.mark.parametrize("algorithm", ["fedsm", "lc_fed"])
def test_personal_weights_need_the_sites_consent(data, tmp_path, algorithm):
    with pytest.raises(InputError, match="forbids algorithms that reveal"):
        Wired(data, tmp_path, consent={"masking": False}, algorithm=algorithm).conduct()


def test_an_exceptions_words_stay_at_the_site(data, tmp_path, monkeypatch):
    monkeypatch.setattr(PFLFE, "enhance", lambda self, site: {}["MARKER"])
    wired = Wired(data, tmp_path, algorithm="pflfe")
    with pytest.raises(InputError, match="cause is shown there"):
        wired.conduct()
    assert "MARKER" in wired.sites[SITES[0]].fault and b"MARKER" not in b"".join(wired.wire)


def test_a_full_disk_loses_no_checkpoint_and_a_lost_folder_restarts_nobody(pflfe, data, tmp_path, monkeypatch):
    def fill(path, content, write=Path.write_bytes):
        if path.name.endswith("round-00004.pt") and SITES[1] in path.parts:
            write(path, content[:100])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, content)

    with monkeypatch.context() as patch, pytest.raises(InputError, match=f"{SITES[1]} has a full disk"):
        patch.setattr(Path, "write_bytes", fill)
        Wired(data, tmp_path, rounds=5).conduct()
    saved = tmp_path / SITES[1] / "checkpoints"
    assert [path.name for path in snapshot(saved)] == ["round-00002.pt", "round-00003.pt"]
    shutil.move(saved, tmp_path / "away")
    with pytest.raises(InputError, match=f"at 4, and {SITES[1]} is not"):
        Wired(data, tmp_path, rounds=5).conduct()
    shutil.move(tmp_path / "away", saved)
    Wired(data, tmp_path, rounds=5).conduct()
    pflfe(
        "train", "prostate", data, with_their_secrets(tmp_path, tmp_path / "one"), **TINY | {"rounds": 5}, sites=SITES
    )
    for site in SITES:
        assert_same_weights(tmp_path / site, tmp_path / "one", site)
