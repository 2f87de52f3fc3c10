import numpy as np
import pytest
from scipy import stats

from pflfe.evaluation.bootstrap import interval, resampled_acli


def patients(values, frames=1):
    return {f"p{number:03d}": [value] * frames for number, value in enumerate(values)}


@pytest.mark.parametrize("count", [2, 3, 40])
def test_the_spread_is_the_standard_error_even_for_tiny_sites(count):
    first, second = np.random.default_rng(count).uniform(0.5, 1, (2, count))
    draws = resampled_acli({"a": patients(first), "b": patients(second)})
    assert draws.std() == pytest.approx(np.hypot(stats.sem(first), stats.sem(second)) / 2, rel=0.03)


def test_more_frames_of_the_same_patients_do_not_narrow_the_interval():
    values = np.random.default_rng(0).uniform(0.5, 1, 8)
    assert interval(resampled_acli({"a": patients(values, 50)})) == pytest.approx(
        interval(resampled_acli({"a": patients(values)}))
    )


def test_differences_are_paired():
    values = np.random.default_rng(0).uniform(0.2, 0.9, 8)
    differences = resampled_acli({"a": patients(values + 0.01)}) - resampled_acli({"a": patients(values)})
    assert interval(differences) == pytest.approx((0.01, 0.01))
