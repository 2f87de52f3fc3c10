"""What a hospital lets leave when it has said nothing, and when it has."""

import json
import pickle
import shutil
from dataclasses import replace

import pytest

from data_prep.errors import InputError
from data_prep.sites.datalist import load_site
from pflfe.flare import join
from pflfe.flare.exchange import Interrupted
from pflfe.flare.kits import Parties
from pflfe.flare.provisioning import provision
from tests.flare import FOUR, SITES, Wired, lose

pytestmark = pytest.mark.usefixtures("one_thread")
THREE = FOUR[:3]


def sent(job):
    return [reply for replies in map(pickle.loads, job.wire) for reply in replies.values()]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"names": SITES}, "masking hides nothing"),
        ({"names": THREE, "secure_aggregation": False}, "The coordinator has turned masking off"),
    ],
)
@pytest.mark.parametrize("masking", [None, True])
def test_a_plain_job_is_declined_in_words_that_name_the_way_out(data, tmp_path, keys, cause, masking):
    job = Wired(data, tmp_path, consent={"masking": masking}, **keys)
    with pytest.raises(InputError, match=f"{SITES[0]} has not agreed to send its updates in plain"):
        job.conduct()
    assert cause in job.sites[SITES[0]].fault and "--secure_aggregation false" in job.sites[SITES[0]].fault
    assert not any("tensors" in reply for reply in sent(job)) and not list(tmp_path.glob("*/run.json"))


def test_a_job_may_turn_masking_on(data, tmp_path):
    own = {name: {"secure_aggregation": False} for name in THREE}
    replies = sent(Wired(data, tmp_path, own, {"masking": False}, names=THREE).conduct(finish=False))
    assert any("masked" in reply for reply in replies) and not any("tensors" in reply for reply in replies)


@pytest.mark.parametrize(("algorithm", "consent"), [("local", {}), ("fedsm", {"personal_weights": True})])
def test_no_further_consent_is_needed_where_nothing_leaves_or_personal_weights_may(data, tmp_path, algorithm, consent):
    assert len(Wired(data, tmp_path, consent=consent, algorithm=algorithm).conduct(finish=False).rounds()) == 2


@pytest.mark.parametrize(
    ("preset", "masking"), [("{}", None), ("secure_aggregation: true", True), ("secure_aggregation: 'false'", False)]
)
def test_a_hospitals_preset_counts_as_its_word(pflfe, data, tmp_path, monkeypatch, preset, masking):
    provision(Parties("localhost", SITES), tmp_path / "kits")
    (tmp_path / "own.yaml").write_text(preset if masking is None else f"{preset}\nmin_sites: 4")
    plans = []
    monkeypatch.setattr(join, "join", lambda _, plan: plans.append(plan))
    pflfe("join", tmp_path / "kits/sites" / SITES[0], "prostate", data, tmp_path / "run", preset=tmp_path / "own.yaml")
    assert plans[0].consent["masking"] is masking and ("min_sites" in plans[0].pinned) == (masking is not None)


def test_no_figure_of_fewer_than_three_patients_leaves(data, tmp_path):
    large = load_site(shutil.copytree(data, tmp_path / "data") / SITES[0])
    places = ("test", "test", "test", "training", "validation")
    large.cases = [replace(case, place=place) for case, place in zip(large.cases, places, strict=True)]
    large.save()
    job = Wired(tmp_path / "data", tmp_path, consent={}, algorithm="local").conduct()
    assert job.rounds()[-1]["sites"].keys() == set(SITES)
    assert [list(row) for row in job.rounds()[-1]["sites"].values()] == [[], ["supervise_loss"]]
    metrics = job.metrics()
    own = job.metrics(SITES[0])
    assert metrics["sites"] == {SITES[0]: {"dice": own["dice_acli"], "test_cases": 3, "outcomes": own["outcomes"]}}
    assert (metrics["withheld_sites"], metrics["unscored_sites"], metrics["dice_acli"]) == ([SITES[1]], [], None)
    assert job.metrics(SITES[1])["dice_acli"] is not None and sum("dice" in reply for reply in sent(job)) == 1


def test_a_secret_lasts_as_long_as_its_run_and_never_leaves(data, tmp_path):
    def secret_after(**keys):
        with pytest.raises(Interrupted):
            (job := Wired(data, tmp_path, **keys)).conduct(lose(SITES[0], "stage"))
        secret = json.loads((tmp_path / SITES[0] / "secrets" / f"{SITES[0]}.json").read_text())["secret"]
        assert secret.encode() not in b"".join(job.wire) + (tmp_path / SITES[0] / "audit.jsonl").read_bytes()
        return secret

    assert secret_after() == secret_after() != secret_after(algorithm="fedavg")
