import numpy as np
import pytest
import torch

from data_prep.errors import InputError
from pflfe.federation.fixed_point import add_up, decode, encode, from_bytes, to_bytes
from pflfe.federation.masking import Masks, open_sum
from pflfe.site.aggregation import Reply


def replies_of(values, weights):
    return [
        Reply(f"site {n}", {"w": torch.tensor(own)}, w) for n, (own, w) in enumerate(zip(values, weights, strict=True))
    ]


def test_a_mean_worked_out_on_paper():
    replies = replies_of([[1.0, -8.0], [3.0, 0.5], [-2.0, 0.25], [99.0, 99.0]], [1, 1, 2, 0])
    assert add_up(replies).tensors["w"].tolist() == [0.0, -1.75]


@pytest.mark.parametrize("seed", range(8))
def test_masks_cancel_exactly_and_the_mean_is_numpys(seed):
    rng = np.random.default_rng(seed)
    count = int(rng.integers(3, 41))
    values, weights = rng.normal(size=(count, 200)) * 10.0 ** rng.integers(-6, 7, 200), rng.random(count) * 10.0**seed
    replies, masks = replies_of(values, weights), [Masks() for _ in range(count)]
    publics = [each.public for each in masks]
    sent = [to_bytes(own.hide(encode(reply, weights), publics)) for own, reply in zip(masks, replies, strict=True)]
    mean = decode(open_sum(sum(map(from_bytes, sent)), [each.seed for each in masks]), replies[0].tensors).tensors["w"]
    assert torch.equal(mean, add_up(replies[::-1]).tensors["w"])
    np.testing.assert_allclose(mean, np.average(values, 0, weights), rtol=0, atol=1e-7)


def test_no_seed_repeats_a_mask_and_none_is_made_twice():
    made = []
    for _ in range(2):
        torch.manual_seed(0)
        np.random.seed(0)
        made.append(Masks())
    assert made[0].public != made[1].public and made[0].seed != made[1].seed
    made[0].hide(np.zeros(3, np.uint64), [each.public for each in made])
    with pytest.raises(AttributeError):
        made[0].hide(np.zeros(3, np.uint64), [each.public for each in made])


@pytest.mark.parametrize("value", [2.0**24, -1e30, float("inf"), float("nan")])
def test_overflow_is_an_error(value):
    with pytest.raises(InputError, match="Site site 1: w holds a value beyond"):
        add_up(replies_of([[0.0], [value], [0.0]], [1, 1, 1]))


def test_the_largest_values_do_not_wrap():
    assert add_up(replies_of([[2.0**24 - 1, 1 - 2.0**24]] * 3, [1, 5, 7])).tensors["w"].tolist() == [
        2**24 - 1,
        1 - 2**24,
    ]


def test_sites_without_weight_hide_nobody():
    with pytest.raises(InputError, match="there are 2"):
        add_up(replies_of([[1.0]] * 4, [1, 1, 0, 0]))
