"""What is chosen for phantoms whose right settings are known."""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import yaml

import pflfe as api
from data_prep.sites.datalist import load_site
from pflfe.catalog import read_task
from pflfe.flare.survey import FINGERPRINTS, conduct_survey
from pflfe.planning.figures import pooled
from pflfe.planning.plan import fingerprint, make_plan
from tests.flare import Wired
from tests.hospitals import Hospitals
from tests.organs import write_archive
from tests.support import TINY, python

MIDDLE, SITES = np.zeros(3), ["east", "north", "south"]
LEFT_AND_RIGHT = [(1, 500, np.array([-12, 0, 0]), 8), (2, 500, np.array([12, 0, 0]), 8)]
CT = {"shape": (96, 96, 32), "spacing": (3, 3, 3), "balls": [(1, 40, MIDDLE, 18)], "ct": True}
THICK = {"shape": (96, 96, 12), "spacing": (1, 1, 6), "balls": [(1, 500, MIDDLE, 24)]}
LARGE = {"shape": (512, 512, 300), "spacing": (0.8, 0.8, 1.5), "balls": [(1, 60, MIDDLE, 90)], "ct": True}
PEAK = """
import resource, sys, pflfe
pflfe.train(*sys.argv[1:], preset="cpu", rounds=1, steps_per_round=3, side_by_side=False)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6)
"""


def task_of(pflfe, folder, classes="organ", **phantoms):
    """Its bundle, and its prepared data."""
    pflfe("new", folder / "task", source=write_archive(folder / "archive", **phantoms), classes=classes)
    pflfe("prep", folder / "task", folder / "archive", folder / "data")
    return folder / "task", folder / "data"


@pytest.fixture(scope="module")
def pair(pflfe, tmp_path_factory):
    phantoms = {"shape": (32, 24, 16), "spacing": (1.5, 1.5, 1.5), "balls": LEFT_AND_RIGHT, "sites": SITES}
    return task_of(pflfe, tmp_path_factory.mktemp("pair"), "first,second", **phantoms)


def test_sites_pool_as_their_patients_would_in_any_order():
    values = np.split(np.random.default_rng(0).normal(3, 2, 40), [5, 22])
    sent = [{"size": [len(own), own.mean(), own.std()]} for own in values]
    figure, everyone = pooled(sent)["size"], np.concatenate(values)
    assert (figure.mean, figure.deviation) == pytest.approx((everyone.mean(), everyone.std()))
    assert pooled(sent[::-1]) == pooled(sent)


def test_a_fingerprint_is_of_training_patients_and_of_enough_of_them(pair):
    task, site = read_task(str(pair[0])), load_site(pair[1] / "north")
    training = site.section("training", 0)
    figures = fingerprint(site, task, len(training))
    assert figures["spacing 0"] == [len(training), round(np.log(1.5), 2), 0]
    assert np.exp(figures["size of first"][1]) == pytest.approx(4 / 3 * np.pi * 0.8**3, rel=0.15)
    assert not fingerprint(site, task, len(training) + 1)


def test_left_and_right_are_never_flipped_and_a_given_key_wins(pair):
    plan = api.plan(*pair, preset="cpu")
    assert [plan[key] for key in ("flips", "mirror", "two_looks", "keep_largest")] == ["none", "none", False, [1, 2]]
    assert plan["field_mm"] == 48 and plan["plausible_ml"][0] < 2.1 < plan["plausible_ml"][1] < 20
    flat = api.plan(*pair, preset="cpu", spatial_dims=2, flips="horizontal")
    assert (flat["patch_size"][0], flat["mirror"]) == (1, "horizontal")


def test_a_padded_ct_gets_a_window_in_which_its_lesion_shows(pflfe, tmp_path):
    plan = api.plan(*task_of(pflfe, tmp_path, **CT), preset="cpu")
    low, high = plan["window_hu"]
    assert -100 < low < 0 and 40 < high < 140 and not plan["coil_shading"]
    assert plan["two_looks"] and plan["flips"] == "horizontal"


def test_thick_slices_are_mixed_late_and_scattered_parts_are_all_kept(pflfe, tmp_path):
    plan = api.plan(*task_of(pflfe, tmp_path / "thick", **THICK), preset="cpu")
    assert plan["slice_mm"] == 6 and plan["flat_levels"] > 0 and not plan["window_hu"]
    spots = [(1, 500, np.array([side, 0, 0]), 5) for side in (-20, 20)]
    plan = api.plan(*task_of(pflfe, tmp_path / "spots", **THICK | {"balls": spots}), preset="cpu")
    assert [plan[key] for key in ("keep_largest", "two_looks", "spatial_dims")] == [[], False, 2]


def test_hospitals_arrive_at_the_plan_of_one_process_and_audit_what_they_sent(pair, tmp_path):
    wired = Wired(pair[1], tmp_path, task=str(pair[0]), names=SITES)
    wired.conduct(job=lambda plan, send: conduct_survey(replace(plan, fingerprints=True), send))
    sent = json.loads((tmp_path / "server" / FINGERPRINTS).read_text())["sites"]
    assert make_plan(wired.job, [*sent.values()]).values == api.plan(*pair, **TINY)
    audit = [json.loads(line) for line in (tmp_path / "north/audit.jsonl").read_text().splitlines()]
    assert [line["fingerprint"] for line in audit if "fingerprint" in line] == [sent["north"]]


def test_a_later_hospital_takes_the_plan_and_is_told_what_lies_outside_it(pflfe, pair, tmp_path, capsys):
    pflfe("train", *pair, tmp_path / "run", **TINY, sites="north")
    write_archive(tmp_path / "archive", (32, 24, 6), (1.5, 1.5, 5), LEFT_AND_RIGHT, sites=["west"], patients=4)
    pflfe("prep", pair[0], tmp_path / "archive", tmp_path / "data")
    bare = load_site(shutil.copytree(tmp_path / "data/west", tmp_path / "bare"))
    replace(bare, cases=[replace(case, label=None, place="unlabelled") for case in bare.cases]).save()
    with pytest.raises(SystemExit, match=r"is 5 mm.*Outline some of its scans"):
        pflfe("adapt", tmp_path / "run", bare.folder, tmp_path / "later")
    capsys.readouterr()
    pflfe("adapt", tmp_path / "run", tmp_path / "data", tmp_path / "later", algorithm="fine_tune")
    assert re.search(r"spacing from foot to head is 5 mm, and the model was planned", capsys.readouterr().err)
    first, later = (yaml.safe_load((tmp_path / run / "plan.yaml").read_text()) for run in ("run", "later"))
    assert all(first[key] == later[key] for key in ("slice_mm", "field_mm", "patch_size", "flips"))


@pytest.mark.slow
@pytest.mark.parametrize("phantoms", [CT, THICK, LARGE | {"patients": 5}], ids=["ct", "thick", "large"])
def test_training_stays_within_the_memory_that_the_plan_states(pflfe, tmp_path, phantoms):
    done = python("-c", PEAK, *task_of(pflfe, tmp_path, **phantoms), tmp_path / "run", OMP_NUM_THREADS="1")
    assert done.returncode == 0, done.stderr
    print(done.stdout)
    assert float(done.stdout.split()[-1]) < float(re.search(r"up to ([\d.]+) GB", done.stdout)[1])


@pytest.mark.slow
def test_three_real_sites_train_with_the_plan_of_one_process(pflfe, pair, tmp_path):
    with Hospitals(pflfe, pair[1], tmp_path, SITES, task=pair[0]) as hospitals:
        hospitals.serve()
        for site in SITES:
            hospitals.join(site)
        hospitals.federate()
        hospitals.assert_as_in_one_process(pair[1])
    one, *others = (yaml.safe_load((tmp_path / party / "plan.yaml").read_text()) for party in ("one", "out", *SITES))
    assert others == [one] * 4


def test_a_planned_task_takes_components_in_place_of_its_own_and_resumes(pflfe, pair, tmp_path, capsys):
    """The ids that only the replaced ones referred to are no slips."""
    for _ in range(2):
        pflfe("train", *pair, tmp_path / "run", **TINY, sites="north", closer_look="null")
    assert "is finished" in capsys.readouterr().out
