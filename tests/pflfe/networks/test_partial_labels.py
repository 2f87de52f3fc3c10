import pytest
import torch
from monai.losses import DiceCELoss, DiceLoss
from torch.nn import functional

from data_prep.task import TargetClass, Task
from pflfe.networks import DiceCrossEntropy
from pflfe.networks.outputs import loss_on_regions
from pflfe.networks.partial_labels import with_unknown
from tests.support import ZONES

ABDOMEN = Task("a", "volume", [TargetClass("liver"), TargetClass("tumour", "liver"), TargetClass("spleen")])


def labels(pixels, drawn):
    """Each pixel is background (0), liver, tumour or spleen."""
    regions = torch.from_numpy(ABDOMEN.regions(torch.tensor(pixels).numpy())).float()[None, :, None]
    return with_unknown(regions, torch.tensor([drawn], dtype=torch.bool), ABDOMEN)


@pytest.mark.parametrize(
    ("pixels", "drawn", "expected"),
    [
        ([0, 1], (1, 0, 0), [[0, 1], [-2, -1], [-1, -2]]),
        ([0, 2], (0, 1, 0), [[-1, 1], [0, 1], [-1, -2]]),
        ([0, 3], (0, 0, 1), [[-1, -2], [-1, -2], [0, 1]]),
        ([1, 3], (1, 1, 1), [[1, 0], [0, 0], [0, 1]]),
    ],
)
def test_what_follows_from_the_drawn_classes(pixels, drawn, expected):
    """-1 is unknown, and -2 ruled out."""
    assert labels(pixels, drawn)[0, :, 0].tolist() == expected


@pytest.mark.parametrize("loss", [DiceCrossEntropy(), DiceLoss(sigmoid=True)])
def test_an_undrawn_class_is_corrected_only_where_the_model_puts_it_and_it_cannot_be(loss):
    logits = torch.tensor([1.0, -1, 1, -1]).repeat(1, 3, 1, 1).requires_grad_()
    loss_on_regions(loss, ABDOMEN)(logits, labels([0, 0, 1, 1], (1, 0, 0))).backward()
    assert logits.grad.sign()[0, :, 0].tolist() == [[1, 1, -1, -1], [1, 0, 0, 0], [0, 0, 1, 0]]


def test_undrawn_zones_must_fill_the_gland_and_no_more_whichever_lies_where():
    def loss(peripheral, transition):
        gland = torch.tensor([0.0, 1, 1])
        regions = torch.stack([gland, 0 * gland, 0 * gland])[None, :, None]
        logits = 20 * torch.tensor([[0, 1, 1], peripheral, transition])[None, :, None] - 10.0
        target = with_unknown(regions, torch.tensor([[True, False, False]]), ZONES)
        return float(loss_on_regions(DiceCrossEntropy(), ZONES)(logits, target))

    assert loss([0, 1, 0], [0, 0, 1]) == loss([0, 0, 0], [0, 1, 1]) < 0.01
    assert loss([1, 1, 0], [0, 0, 1]) > 1 and loss([0, 1, 0], [0, 0, 0]) > 1


def test_a_softmax_is_scored_on_the_sums_of_what_the_label_cannot_tell_apart():
    logits = torch.randn(1, 4, 1, 2, generator=torch.Generator().manual_seed(0))
    background, liver, tumour, spleen = functional.softmax(logits, 1)[0, :, 0]
    expected = -((background + spleen)[0].log() + (liver + tumour)[1].log()) / 2
    loss = loss_on_regions(DiceCELoss(softmax=True, to_onehot_y=True, lambda_dice=0), ABDOMEN)
    assert float(loss(logits, labels([0, 1], (1, 0, 0)))) == pytest.approx(float(expected))
