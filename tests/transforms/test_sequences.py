import pytest
import torch

from data_prep.errors import InputError
from transforms import RandomRepeat


def test_a_channel_of_a_patch_becomes_the_first_and_the_others_stay():
    image = torch.arange(3.0).view(1, 3, 1, 1, 1).repeat(40, 1, 2, 4, 4)
    changed = RandomRepeat([3], 3, prob=0.5).set_random_state(0)({"image": image})["image"]
    assert {tuple(each) for each in changed.mean((2, 3, 4)).tolist()} == {(0, 1, 2), (0, 1, 0)}
    assert (image[:, 2] == 2).all()


def test_each_neighbouring_slice_repeats_its_own_first_channel():
    image = torch.tensor([10.0, 11, 20, 21, 30, 31]).view(1, 6, 1, 1)
    assert RandomRepeat([2], 2, prob=1)({"image": image})["image"].flatten().tolist() == [10, 10, 20, 20, 30, 30]


@pytest.mark.parametrize("channels", [[1], [3], []])
def test_a_channel_that_cannot_be_replaced_is_refused(channels):
    with pytest.raises(InputError, match="from the second to the last, 2"):
        RandomRepeat(channels, 2)
