import pytest
import torch
from monai.losses import DiceCELoss, DiceLoss
from torch.nn import functional

from data_prep.task import TargetClass, Task
from pflfe.networks import DiceCrossEntropy
from pflfe.networks.outputs import loss_on_regions
from pflfe.networks.partial_labels import with_unknown

ABDOMEN = Task("a", "volume", [TargetClass("liver"), TargetClass("tumour", "liver"), TargetClass("spleen")])


def labels(pixels, drawn):
    """Each pixel is background (0), liver, tumour or spleen."""
    regions = torch.from_numpy(ABDOMEN.regions(torch.tensor(pixels).numpy())).float()[None, :, None]
    return with_unknown(regions, torch.tensor([drawn], dtype=torch.bool), ABDOMEN)


@pytest.mark.parametrize(
    ("pixels", "drawn", "expected"),
    [
        ([0, 1], (1, 0, 0), [[0, 1], [0, -1], [-1, 0]]),
        ([0, 2], (0, 1, 0), [[-1, 1], [0, 1], [-1, 0]]),
        ([0, 3], (0, 0, 1), [[-1, 0], [-1, 0], [0, 1]]),
        ([1, 3], (1, 1, 1), [[1, 0], [0, 0], [0, 1]]),
    ],
)
def test_what_follows_from_the_drawn_classes(pixels, drawn, expected):
    assert labels(pixels, drawn)[0, :, 0].tolist() == expected


@pytest.mark.parametrize("loss", [DiceCrossEntropy(), DiceLoss(sigmoid=True)])
def test_an_unknown_label_gives_no_gradient_and_a_known_one_does(loss):
    target = labels([0, 1, 1], (1, 0, 0))
    logits = torch.randn(target.shape, generator=torch.Generator().manual_seed(0), requires_grad=True)
    loss_on_regions(loss, ABDOMEN)(logits, target).backward()
    assert torch.equal(logits.grad == 0, target < 0)


def test_a_softmax_is_scored_on_the_sums_of_what_the_label_cannot_tell_apart():
    logits = torch.randn(1, 4, 1, 2, generator=torch.Generator().manual_seed(0))
    background, liver, tumour, spleen = functional.softmax(logits, 1)[0, :, 0]
    expected = -((background + spleen)[0].log() + (liver + tumour)[1].log()) / 2
    loss = loss_on_regions(DiceCELoss(softmax=True, to_onehot_y=True, lambda_dice=0), ABDOMEN)
    assert float(loss(logits, labels([0, 1], (1, 0, 0)))) == pytest.approx(float(expected))
