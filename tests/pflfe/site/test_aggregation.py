import numpy as np
import pytest
import torch

from pflfe.site.aggregation import Reply, average


def replies(rng, values):
    return [Reply(f"site{n}", {"w": value}, float(rng.integers(1, 500))) for n, value in enumerate(values)]


@pytest.mark.parametrize("seed", range(10))
def test_the_mean_is_numpys_in_any_order_of_arrival(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(rng.integers(1, 9), 50)) * 10.0 ** rng.integers(-6, 6, 50)
    given = replies(rng, torch.tensor(values, dtype=torch.float32))
    mean = average(given)["w"]
    expected = np.average([r.tensors["w"].double().numpy() for r in given], 0, [r.weight for r in given])
    np.testing.assert_allclose(mean, expected, rtol=1e-7)
    assert torch.equal(average([given[index] for index in rng.permutation(len(given))])["w"], mean)


@pytest.mark.parametrize("seed", range(10))
def test_equal_replies_come_back_unchanged(seed):
    value = torch.randn(1000, generator=torch.Generator().manual_seed(seed))
    assert torch.equal(average(replies(np.random.default_rng(seed), [value] * 7))["w"], value)
