"""When training says that test and validation part. Run with -s to see the simulated rates."""

import numpy as np
import pytest

from pflfe.evaluation.parting import parting_warnings

GOOD = [0.88, 0.9, 0.86, 0.89, 0.87, 0.88]


def site(validated, tested, patient=str):
    cases = [
        {"group": patient(number), "classes": {"wall": {"dice": 0.88}, "ventricle": {"dice": dice}}}
        for number, dice in enumerate(tested)
    ]
    return {"validation_dice": {"wall": GOOD[: len(validated)], "ventricle": list(validated)}, "cases": cases}


def test_one_class_that_parts_is_named_though_no_site_alone_could_tell():
    sites = {"a": site([0.88], [0.2, 0.9]), "b": site([0.9], [0.5, 0.15]), "c": site([0.86], [0.87, 0.8])}
    (warning,) = parting_warnings(sites)
    assert warning.startswith("a, b, c: the test Dice of ventricle is 0.57 on 6 patients")
    assert "validation Dice of 0.88 on 3" in warning


def test_one_site_that_parts_is_named_though_the_others_hide_it():
    sites = {"a": site(GOOD, GOOD * 4), "b": site(GOOD[:3], [0.6, 0.55, 0.62])}
    assert [warning[:32] for warning in parting_warnings(sites)] == ["b: the test Dice of ventricle is"]


@pytest.mark.parametrize(
    "own",
    [
        site([0.9], [0.4, 0.45]),
        site(GOOD, [0.4, 0.45]),
        site(GOOD, [0.9, 0.88, 0.05]),
        site(GOOD, [0.4, 0.45] * 20, patient=lambda number: str(number % 2)),
        site(GOOD * 9, [0.82, 0.8] * 20),
        site([], [0.1] * 9),
        site(GOOD, [None] * 9),
    ],
)
def test_a_few_patients_or_a_small_gap_raise_no_alarm(own):
    assert not parting_warnings({"a": own})


@pytest.mark.parametrize(("shape", "most"), [((40, 5), 0.01), ((8, 2), 0.05), ((2, 1.2), 0.07)])
@pytest.mark.parametrize("sizes", [(2, 4), (3, 6), (10, 20)])
def test_noise_seldom_raises_an_alarm(shape, most, sizes):
    rng = np.random.default_rng(0)
    alarms = [bool(parting_warnings({"a": site(*(rng.beta(*shape, n).tolist() for n in sizes))})) for _ in range(300)]
    print(share := np.mean(alarms), end=" ")
    assert share <= most
