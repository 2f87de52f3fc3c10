from collections import Counter, defaultdict

import numpy as np
import pytest

from data_prep.sites.splits import Member, deal, split_of


def population(rng, count, start=0):
    patients = rng.integers(0, 40, count)
    return [Member("site", f"{start + n:04d}", True, [int(patient)]) for n, patient in enumerate(patients)]


@pytest.mark.parametrize("seed", range(20))
def test_groups_stay_together_and_each_case_is_tested_in_one_fold(seed):
    rng = np.random.default_rng(seed)
    members, folds = population(rng, rng.integers(20, 120)), int(rng.integers(3, 7))
    deal(members, folds, seed)
    places = defaultdict(set)
    for member in members:
        places[member.ties[0]].add(member.place)
        assert [split_of(member.place, folds, fold) for fold in range(folds)].count("test") == 1
    assert {len(group) for group in places.values()} == {1}
    for fold in range(folds):
        assert {split_of(member.place, folds, fold) for member in members} == {"training", "validation", "test"}


@pytest.mark.parametrize("seed", range(20))
def test_no_case_moves_when_others_are_added(seed):
    rng = np.random.default_rng(seed)
    old = population(rng, 30)
    deal(old, 5, 0)
    before = [member.place for member in old]
    deal(old + population(rng, 30, start=30), 5, seed)
    assert [member.place for member in old] == before


def singles(count):
    return [Member("site", str(number), True, []) for number in range(count)]


def test_five_folds_give_seventy_ten_and_twenty_whatever_the_order():
    members, reversed_members, reseeded = singles(100), singles(100), singles(100)
    deal(members, 5, 0)
    deal(reversed_members[::-1], 5, 0)
    deal(reseeded, 5, 1)
    assert Counter(split_of(member.place, 5) for member in members) == {"training": 70, "validation": 10, "test": 20}
    assert members == reversed_members != reseeded


def test_a_new_case_that_bridges_two_splits_never_leaks():
    members = [Member("s", "a", True, ["x"], place=0), Member("s", "b", True, ["y"], place=3)]
    members.append(Member("s", "c", True, ["x", "y"]))
    deal(members, 5, 0)
    assert len({split_of(member.place, 5) for member in members if not member.in_conflict}) == 1
    assert [member.place for member in members[:2]] == [0, 3]
