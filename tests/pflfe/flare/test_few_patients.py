"""Nothing that leaves a hospital, alone or set against anything else, rests on fewer patients than it allows."""

import itertools
import json
import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest

import pflfe as api
from data_prep.errors import InputError
from data_prep.sites.datalist import load_site
from data_prep.storage import write_json
from pflfe.flare.cohorts import Cohorts
from pflfe.flare.disclosures import Disclosures
from pflfe.flare.run_scores import checked_score, tell_score
from pflfe.flare.site_protocol import SiteProtocol
from pflfe.site.slices import Slices
from tests.flare import SITES, Wired, assert_same_weights, with_their_secrets
from tests.organs import write_archive
from tests.support import TINY

pytestmark = pytest.mark.usefixtures("one_thread")
PLAIN = {"masking": False}
serials = itertools.count()


@pytest.fixture(scope="module")
def twenty(pflfe, tmp_path_factory):
    """A task that plans, with a site of 14 training patients in fold 0, and 6 others."""
    folder = tmp_path_factory.mktemp("twenty")
    write_archive(folder / "archive", (24, 24, 12), (2, 2, 2), [(1, 500, np.zeros(3), 9)], patients=20)
    pflfe("new", folder / "task", source=folder / "archive", classes="organ")
    pflfe("prep", folder / "task", folder / "archive", folder / "data")
    return folder


@pytest.fixture
def ask(twenty, tmp_path):
    """A hospital that is started anew for each question, with another run folder, and `without` so many patients."""
    site = load_site(shutil.copytree(twenty / "data/north", tmp_path / "data/north"))
    plan = (
        Wired(tmp_path / "data", tmp_path, task=str(twenty / "task"), names=["north"], consent={}).sites["north"].plan
    )

    def ask(step, without=0, **message):
        gone = site.section("training")[:without]
        replace(site, cases=[case for case in site.cases if case not in gone]).save()
        hospital = SiteProtocol(replace(plan, run=str(tmp_path / f"run{(serial := next(serials))}")))
        return hospital.answer({"step": step, "serial": serial, **message})

    return ask


def test_every_fold_gets_the_same_figures_and_the_same_plan(ask, twenty):
    answers = [ask("fingerprint", fold=fold) for fold in range(5)]
    assert answers == answers[:1] * 5 and answers[0]["fingerprint"]["size of organ"][0] == 14
    assert api.plan(twenty / "task", twenty / "data", fold=3) == api.plan(twenty / "task", twenty / "data")


def test_a_task_that_plans_nothing_gives_no_figures_for_a_plan(data, tmp_path):
    hospital = Wired(data, tmp_path, consent={"survey_patients": 3}).sites[SITES[0]]
    assert hospital.answer({"step": "fingerprint", "serial": 1}) == {"declined": True}


def test_patients_who_come_enter_the_figures_five_at_a_time_and_those_who_go_stay(ask, capsys):
    first = ask("fingerprint", without=6), ask("survey", without=6)["summary"]["ranges"]
    assert first[0]["fingerprint"]["size of organ"][0] == 8 and "leave out" not in capsys.readouterr().out
    for without in (5, 2, 7):
        assert (ask("fingerprint", without), ask("survey", without)["summary"]["ranges"]) == first
        assert "leave out what fewer than 5 patients" in capsys.readouterr().out
    assert [ask("fingerprint", without)["fingerprint"]["size of organ"][0] for without in (1, 0)] == [13, 13]


def test_a_plan_follows_a_survey_after_which_a_case_was_taken_out(ask):
    ask("survey")
    assert ask("fingerprint", without=1)["fingerprint"]["size of organ"][0] == 14


def told(folder, values, planning=(), sums=(), *, for_a_plan=False):
    cohorts = Cohorts(folder, 5)
    cohorts.revise({patient: True for own in values.values() for patient in own}, planning, values, sums)
    return cohorts.values(values, for_a_plan=for_a_plan)


@pytest.mark.parametrize("seed", range(10))
def test_no_answers_over_time_can_be_combined_to_fewer_than_five_patients(tmp_path, seed):
    """By linear algebra: no vector on four patients lies in the span of the surveys' and the plans' sums."""
    rng, sums, present = np.random.default_rng(seed), [], np.arange(18) < 7
    for _ in range(15):
        values = {"size": {str(patient): float(patient) for patient in np.flatnonzero(present)}}
        planning = [patient for patient in values["size"] if rng.random() < 0.7]
        answer = told(tmp_path, values, planning, for_a_plan=bool(rng.integers(2))).get("size", {})
        sums.append([str(patient) in answer for patient in range(18)])
        present = np.where(present, rng.random(18) > 0.05, rng.random(18) < 0.15)
    sums = np.unique(sums, axis=0).astype(float)
    rank = np.linalg.matrix_rank(sums)
    rest = [np.delete(sums, four, 1) for four in itertools.combinations(range(18), 4)]
    assert rank and (np.linalg.matrix_rank(np.array(rest)) == rank).all()


def test_one_corrected_mask_changes_no_figure_and_five_do(tmp_path):
    def sizes(corrected):
        return {"size": {str(patient): 40.0 + patient + 9 * (patient < corrected) for patient in range(8)}}

    assert [told(tmp_path, sizes(corrected)) for corrected in (0, 1, 4, 5, 6)] == [sizes(0)] * 3 + [sizes(5)] * 2


def test_another_tasks_name_and_the_parts_of_a_whole_show_nobody(tmp_path):
    eight = {str(patient): 40.0 + patient for patient in range(8)}
    seven = dict(list(eight.items())[1:])
    assert told(tmp_path, {"prostate": eight}) and not told(tmp_path, {"gland": seven})
    assert told(tmp_path, {"gland": eight}) == {"gland": eight}
    zones = {"whole": eight, "inner": seven, "outer": seven}
    assert told(tmp_path / "zones", zones, sums=[list(zones)]) == dict.fromkeys(zones, seven)


def test_a_later_run_with_one_more_patient_tells_no_score_and_no_loss(twenty, tmp_path):
    site = load_site(shutil.copytree(twenty / "data/north", tmp_path / "data/north"))
    places = ["test"] * 4 + ["validation"] * 4 + ["training"] * 4
    cases, figures = [replace(case, place=place) for case, place in zip(site.cases, places, strict=False)], []
    keys = api.plan(twenty / "task", twenty / "data", **TINY) | {"rounds": 1, "learning_rate": 0}
    for own in ([case for number, case in enumerate(cases) if number % 4], cases):
        replace(site, cases=own).save()
        job = Wired(tmp_path / "data", tmp_path, None, PLAIN, str(twenty / "task"), ["north"], **keys).conduct()
        figures.append([*job.rounds()[0]["sites"]["north"], *job.metrics()["sites"]])
        for party in ("north", "server"):
            shutil.rmtree(tmp_path / party)
    assert figures == [["supervise_loss", "validation_dice", "north"], []]


def test_patients_without_the_structure_are_in_no_dice_and_hide_nobody(tmp_path):
    def tell(folder, with_a_lesion, without):
        scores = [{"dice": 0.2 * number, "outcome": "found" if number else "missed"} for number in range(with_a_lesion)]
        scores += [{"dice": None, "outcome": "falsely_outlined"}] * without
        cases = [{"id": str(n), "group": str(n), **own, "classes": {"lesion": own}} for n, own in enumerate(scores)]
        site = {"cases": cases[:with_a_lesion], "empty_cases": cases[with_a_lesion:]}
        return tell_score("north", site, Disclosures(tmp_path / folder, 3))

    assert tell("few", 2, 6) == {"withheld": True}
    answer = tell("enough", 3, 2)
    assert (answer["dice"], answer["test_cases"]) == (pytest.approx(0.2), 3)
    assert answer["outcomes"] == {"lesion": {"found": 2, "missed": 1, "outlined_undrawn": 0}}
    assert checked_score(tell("none", 0, 4), ["lesion"])["outcomes"]["lesion"]["falsely_outlined"] == 4


def test_what_an_earlier_release_noted_in_its_run_still_counts(twenty, tmp_path):
    site = load_site(twenty / "data/north")
    cells = {"dice": [[["fedavg-fold0", "organ", case.group] for case in site.cases[:4]]]}
    write_json(tmp_path / "run/disclosed.json", {"format_version": 2, "cells": cells})
    Disclosures(tmp_path / "kit", 3).take_over(tmp_path / "run", lambda: site)
    asked = [{(case.id, "organ", case.group) for case in site.cases[:count]} for count in (3, 4, 5, 7)]
    assert [Disclosures(tmp_path / "kit", 3).may_tell("dice", [each]) for each in asked] == [False, True, False, True]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"labelled_patients": 1, "batch_size": 1, "steps_per_round": 1}, "more 'labelled_patients'"),
        ({"labelled_patients": 2, "teach_after": 0}, "more 'labelled_patients'"),
        ({"batch_size": 1}, r"2 patient(s) in 'supervise'"),
        ({"batch_size": 1, "steps_per_round": 4, "decay_power": 1000}, "1 patient(s) in 'supervise'"),
        ({"algorithm": "fc_pflfe", "batch_size": 2, "enhance_steps": 1}, "2 patient(s) in 'enhance'"),
        ({"algorithm": "fc_pflfe", "batch_size": 2, "steps_per_round": 1, "enhance_steps": 3}, "in 'supervise'"),
    ],
)
def test_no_update_of_fewer_than_three_patients_leaves(data, tmp_path, keys, cause):
    job = Wired(data, tmp_path, consent=PLAIN, **keys)
    with pytest.raises(InputError, match=f"{SITES[0]} declines, as its update would rest on too few patients"):
        job.conduct()
    assert cause in job.sites[SITES[0]].fault
    assert not any({"tensors", "offer"} & reply.keys() for each in job.wire for reply in pickle.loads(each).values())


def test_three_images_a_round_are_of_three_patients_and_one_process_repeats_that(pflfe, data, tmp_path, monkeypatch):
    keys, drawn, take = {"rounds": 6, "steps_per_round": 3, "batch_size": 1, "algorithm": "fedavg"}, [], Slices.take

    def noted(slices, index, device, *, labelled=True, rng=None):
        if rng and len(slices.scans) > 1:  # in training, and not in the trial of one case
            drawn.append(next(number for number, scan in enumerate(slices.scans) if index[0] in scan))
        return take(slices, index, device, labelled=labelled, rng=rng)

    monkeypatch.setattr(Slices, "take", noted)
    Wired(data, tmp_path, consent=PLAIN, **keys).conduct(finish=False)
    assert np.sort(np.reshape(drawn, (12, 3))).tolist() == [[0, 1, 2]] * 12
    Wired(data, tmp_path, consent=PLAIN, **keys).conduct()
    one = with_their_secrets(tmp_path, tmp_path / "one")
    pflfe("train", "prostate", data, one, **TINY | keys, sites=json.dumps(SITES))
    assert_same_weights(tmp_path / SITES[0], one, SITES[0])


def test_a_site_of_two_patients_with_masks_takes_part_once_it_is_prepared_without_them(data, tmp_path):
    site = load_site(shutil.copytree(data, tmp_path / "data") / SITES[0])
    for folder, masks in (("refused", 2), ("remedy", 0)):
        bare = site.section("training")[masks:] if masks else site.cases
        cases = [replace(case, label=None, place="unlabelled") if case in bare else case for case in site.cases]
        replace(site, cases=cases).save()
        job = Wired(tmp_path / "data", tmp_path / folder, consent=PLAIN)
        if masks:
            with pytest.raises(InputError, match="too few patients"):
                job.conduct()
            assert "prepare the site without its masks" in job.sites[SITES[0]].fault
    assert job.conduct() and (tmp_path / "remedy" / SITES[0] / "sites" / SITES[0] / "models/model.pt").is_file()
