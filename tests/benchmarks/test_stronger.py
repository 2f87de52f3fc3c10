import torch

from benchmarks.study import stronger


def test_a_curve_keeps_the_range_and_the_order_and_its_slopes_within_the_contrast():
    ramps = torch.linspace(-1, 3, 9).expand(50, 1, 1, 9)
    curves = stronger.RandomCurve(5, prob=1).set_random_state(0)({"image": ramps})["image"][:, 0, 0]
    torch.testing.assert_close(curves[:, [0, -1]], torch.tensor([-1.0, 3]).expand(50, 2))
    slopes = curves.diff()
    assert slopes.min() > 0 and 3 < (slopes.amax(1) / slopes.amin(1)).max() <= 5
