import pytest
import torch

from benchmarks.study import stronger


def test_a_curve_keeps_the_range_and_the_order_and_its_slopes_within_the_contrast():
    ramps = torch.linspace(-1, 3, 9).expand(50, 1, 1, 9)
    curves = stronger.RandomCurve(5, prob=1).set_random_state(0)({"image": ramps})["image"][:, 0, 0]
    torch.testing.assert_close(curves[:, [0, -1]], torch.tensor([-1.0, 3]).expand(50, 2))
    slopes = curves.diff()
    assert slopes.min() > 0 and 3 < (slopes.amax(1) / slopes.amin(1)).max() <= 5


@pytest.mark.parametrize("shape", [(8, 8), (3, 8, 8)], ids=["slices", "patches"])
def test_tissue_changes_inside_the_first_class_alone(shape):
    label = (torch.rand(4, 2, *shape, generator=torch.Generator().manual_seed(0)) > 0.5).float()
    step, image = stronger.RandomTissue(0.5, prob=1).set_random_state(0), torch.zeros(4, 3, *shape)
    changed = step({"image": image, "label": label})["image"]
    assert torch.equal(changed != 0, label[:, :1].bool().expand_as(image)) and changed.abs().max() <= 0.5
    assert torch.equal(step({"image": image})["image"], image)
