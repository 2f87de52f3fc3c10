import pytest
import torch

from transforms import RandomSuppression

AIR, MUSCLE, OEDEMA, CORE, FAT = range(5)
# FLAIR, and T1 after contrast, in which the lesion's core is as bright as fat.
GREYS = torch.tensor([[-2.0, 0.0, 1.0, 1.0, 3.0], [-2.0, 0.0, -1.0, 3.0, 3.0]])


def suppressed(**batch):
    return RandomSuppression(2, prob=1).set_random_state(0)(batch)["image"]


def beside_muscle(greys):
    return (greys - greys[..., [AIR]]) / (greys[..., [MUSCLE]] - greys[..., [AIR]])


def test_fat_turns_dark_in_one_sequence_of_each_patch_and_the_lesion_keeps_its_contrast():
    image = GREYS.view(1, 2, 1, 1, 5).repeat(60, 1, 1, 1, 1)
    label = torch.eye(5)[[OEDEMA, CORE]].view(1, 2, 1, 1, 5).repeat(60, 1, 1, 1, 1)
    greys = beside_muscle(suppressed(image=image, label=label).flatten(2))
    dark, bright = greys[..., FAT] < 1.11, greys[..., FAT] >= 2.5
    assert dark.sum(1).eq(1).all() and torch.equal(dark, ~bright) and dark.any(0).all()
    assert torch.allclose(greys[..., :FAT], beside_muscle(GREYS)[:, :FAT])
    assert torch.equal(image[0].flatten(1), GREYS)


@pytest.mark.parametrize("slices", [1, 3])
def test_neighbouring_slices_are_suppressed_alike_also_without_labels(slices):
    greys = suppressed(image=GREYS.repeat(slices, 1).view(1, -1, 1, 5).repeat(9, 1, 1, 1)).view(9, slices, 2, 5)
    assert torch.equal(greys, greys[:, :1].expand_as(greys))
    assert (beside_muscle(greys)[:, 0, :, FAT] < 1.11).sum(1).eq(1).all()
