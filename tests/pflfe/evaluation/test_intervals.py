"""How often an interval misses, by simulation. Run with -s to see the figures."""

import numpy as np
import pytest
from scipy import stats

from pflfe.evaluation.intervals import Estimate, beyond_chance, estimate, summary_of

TRIALS = 1000  # so a true 5% shows as 3.6 to 6.4%, 19 times in 20
SIZES = {"one site": [8], "one fold": [2, 3, 4, 3], "three folds": [5, 8, 11, 8]}
SCORES = {
    "skewed": (lambda rng, shape: rng.beta(8, 2, shape), 0.8),
    "very skewed": (lambda rng, shape: rng.beta(5, 1, shape), 5 / 6),
    "7% failures": (
        lambda rng, shape: np.where(rng.random(shape) < 0.07, rng.beta(4, 4, shape), rng.beta(40, 5, shape)),
        0.035 + 0.93 * 40 / 45,
    ),
}


def of(values):
    return summary_of(np.reshape(values, (-1, 1, 1)))


def missed(draw, truth, scale):
    rng = np.random.default_rng(0)
    intervals = [estimate(draw(rng), scale).interval for _ in range(TRIALS)]
    print(share := np.mean([not low <= truth <= high for low, high in intervals]), end=" ")
    return share


def test_one_site_is_students_paired_test_and_two_are_welchs():
    first, second = np.random.default_rng(0).normal(0.02, [[0.03], [0.08]], (2, 7))
    found, expected = estimate([of(first)], "difference"), stats.ttest_1samp(first, 0)
    assert (*found.interval, found.p) == pytest.approx((*expected.confidence_interval(), expected.pvalue))
    expected = stats.ttest_ind(first / 2, -second[:4] / 2, equal_var=False).confidence_interval()
    assert estimate([of(first), of(second[:4])], "difference").interval == pytest.approx(tuple(expected))


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("kind", SCORES)
def test_an_interval_of_dice_misses_in_about_one_trial_of_twenty(kind, sizes):
    draw, truth = SCORES[kind]
    share = missed(lambda rng: [of(draw(rng, count)) for count in SIZES[sizes]], truth, "share")
    assert share < 0.11 if "failures" in kind else 0.01 < share < 0.065


def test_so_does_one_of_distances():
    def draw(rng):
        return [of(rng.lognormal(1, 0.5, count)) for count in SIZES["one fold"]]

    assert 0.03 < missed(draw, np.exp(1.125), "size") < 0.075


@pytest.mark.parametrize(("seeds", "between"), [(1, 0), (3, 0), (2, 0.01), (2, 0.03), (3, 0.01), (3, 0.03), (5, 0.03)])
@pytest.mark.parametrize("videos", [False, True])
def test_on_pure_noise_a_difference_is_found_as_often(seeds, between, videos):
    """Patients, their frames and whole runs all vary. A video has from 2 to 30 frames."""

    def draw(rng):
        runs = rng.normal(0, between, seeds)

        def patient():
            frames = rng.integers(2, 31) if videos else 1
            return rng.normal(0, 0.03) + rng.normal(0, 0.03, seeds) + rng.normal(0, 0.02, (frames, 1)) + runs

        return [summary_of(patient() for _ in range(count)) for count in (3, 5, 6)]

    # Two seeds say so little of their variance that an interval which is safe at 0.03 is wide at 0.01.
    assert (0.005 if (seeds, between) == (2, 0.01) else 0.015) < missed(draw, 0, "difference") < 0.08


def test_more_frames_of_the_same_patients_do_not_narrow_it_and_too_few_patients_give_none():
    values = np.random.default_rng(0).uniform(0.5, 1, 5)
    frames = summary_of(values.reshape(-1, 1, 1).repeat(50, 1))
    assert estimate([frames], "share").interval == pytest.approx(estimate([of(values)], "share").interval)
    assert [estimate(sites, "share").interval for sites in ([of(values[:4])], [of(values), of([0.5])])] == [None] * 2


def test_holms_method_by_hand_and_on_ten_equal_methods():
    chances = [0.012, 0.04, None, 0.016, 0.03]
    assert not any(beyond_chance([Estimate(p=p) for p in chances]))
    assert beyond_chance([Estimate(p=p) for p in (0.012, 0.04, 0.016, 0.03)]) == [True, False, True, False]
    rng = np.random.default_rng(0)

    def any_called():
        reference, *others = rng.beta(8, 2, (11, 12))
        return any(beyond_chance([estimate([of(each - reference)], "difference") for each in others]))

    assert 0.01 < np.mean([any_called() for _ in range(400)]) < 0.07
