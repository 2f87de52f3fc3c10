"""When a method is called better. Run with -s to see the simulated rates."""

import numpy as np
import pytest

from pflfe.comparison.plan import Row
from pflfe.comparison.results import Comparison, RowScores, collect
from pflfe.comparison.site_scores import Scored, SiteScores
from pflfe.comparison.wording import answer
from pflfe.evaluation.intervals import summary_of
from tests.support import PROSTATE

TRIALS = 400  # so a true 5% shows as under 7.2%, 39 times in 40
PATIENTS = np.random.default_rng(0).uniform(0.6, 0.8, (8, 1))
NOISE = np.tile([[-0.03], [0.03]], (4, 1))  # its mean's standard error is 0.0113, so a gain of 0.03 has a p of 0.033
SEEDS = np.array([-0.001, 0, 0.001])


def row(name, dice, network="unet"):
    """`dice` has a column for each seed."""

    def cases(column):
        return [{"id": str(n), "group": str(n), "classes": {"prostate": {"dice": x}}} for n, x in enumerate(column)]

    return Row(name, network, []), {"north": [Scored(name, seed, 0, cases(own)) for seed, own in enumerate(dice.T)]}


def compared(*rows):
    return Comparison("", PROSTATE, collect(rows, "base", PROSTATE), {})


def test_only_a_difference_beyond_chance_is_called_better():
    gains = {
        "base": 0 * SEEDS,
        "sure": NOISE + 0.1 + SEEDS,
        "lucky": NOISE + 0.03 - SEEDS,
        "same": NOISE + SEEDS + 1e-3,
    }
    rows = [row(name, PATIENTS + gain) for name, gain in gains.items()]
    said = answer(compared(*rows))
    assert said.startswith("sure has the highest Dice")
    assert "Worse than sure beyond chance: base; lucky; same." in said
    assert "Better than base beyond chance: sure. Within chance of base: lucky; same." in said
    assert compared(*rows[::2]).verdicts == ["", "better"]


def test_the_best_is_tested_against_the_second():
    gains = {"base": 0 * SEEDS, "first": NOISE + 0.11 + SEEDS, "second": 0.1 - NOISE + SEEDS}
    said = answer(compared(*(row(name, PATIENTS + gain) for name, gain in gains.items())))
    assert "Within chance of first: second." in said and "Better than base beyond chance: first; second." in said


def test_one_seed_gives_no_verdict_however_large_the_difference():
    comparison = compared(row("base", PATIENTS), row("new", PATIENTS + NOISE + 0.15))
    assert comparison.verdicts == ["", ""] and comparison.contrast(*(each.row for each in comparison.results)).p is None
    assert "beyond chance" not in answer(comparison) and "--seeds" in answer(comparison)


@pytest.mark.parametrize("seeds", [SEEDS[:1], SEEDS])
def test_an_exact_tie_is_a_tie(seeds):
    dice = PATIENTS + seeds
    comparison = compared(row("base", dice), row("twin", dice), row("shuffled", dice[::-1]), row("low", dice - 0.1))
    assert answer(comparison).startswith("base and twin and shuffled tie for the highest Dice")
    assert comparison.verdicts[:3] == [""] * 3
    assert "Tied with base: twin." in answer(compared(row("base", dice), row("twin", dice), row("high", dice + 0.1)))


def test_another_tools_masks_count_as_one_seed():
    ours = row("base", PATIENTS + 10 * SEEDS + 0.035)  # p is 0.026 for the seeds' mean, and 0.094 for one more seed
    assert compared(ours, row("tool", PATIENTS, network="")).verdicts == ["", ""]
    assert compared(ours, row("tool", PATIENTS - 0.1, network="")).verdicts == ["", "worse"]


def called(methods, seeds, between, gain=0.0):
    """The share of trials with any verdict. 32 patients lie at four sites, which send what hospitals would."""
    rng, rows = np.random.default_rng(0), [Row(str(number), "unet", []) for number in range(methods)]

    def site(dice, own):
        against = [summary_of((dice[own] - other)[:, None]) for other in dice[:own]]
        return SiteScores({}, {"": dice.shape[1]}, {}, against=against)

    def any_called():
        dice = rng.normal(0, between, (methods, 1, seeds)) + rng.normal(0, 0.01, (methods, 32, seeds))
        dice[-1] += gain
        sites = np.split(dice, 4, axis=1)
        told = [{str(n): site(each, own) for n, each in enumerate(sites)} for own in range(methods)]
        comparison = Comparison("", PROSTATE, [RowScores(*pair, rows[0]) for pair in zip(rows, told, strict=True)], {})
        return any(comparison.contrast(one, other).verdict for one in rows for other in rows)

    print(share := np.mean([any_called() for _ in range(TRIALS)]), end=" ")
    return share


@pytest.mark.parametrize(("methods", "seeds"), [(2, 1), (2, 2), (2, 3), (2, 5), (3, 1), (3, 2), (4, 3)])
@pytest.mark.parametrize("between", [0.005, pytest.param(0.02, marks=pytest.mark.slow)])
def test_identical_methods_are_called_different_in_at_most_one_trial_of_twenty(methods, seeds, between):
    assert called(methods, seeds, between) <= (0.072 if seeds > 1 else 0)


def test_a_real_difference_is_found():
    assert called(2, 3, 0.005, gain=0.03) > 0.85
