import numpy as np
import pytest
import torch
from scipy import ndimage
from skimage.color import hsv2rgb, rgb2hsv

import transforms
from transforms.batch import two_views
from transforms.colour import shift_hue
from transforms.spatial import affine_grid

IMAGES = torch.rand(6, 3, 24, 24, generator=torch.Generator().manual_seed(0))
APPEARANCE = ["RandomBiasField", "RandomBlur", "RandomColourJitter", "RandomGamma", "RandomGrey", "RandomNoise"]


def test_vertical_means_rows():
    flipped = transforms.RandomFlip("vertical", prob=1)({"image": IMAGES})["image"]
    assert torch.equal(flipped[:, :, 0], IMAGES[:, :, -1])


@pytest.mark.parametrize("step", [transforms.RandomAffine(30, 1.3, 0.1, 0.5), transforms.RandomFlip("horizontal")])
def test_image_and_label_move_together(step):
    batch = step.set_random_state(1)({"image": IMAGES, "label": IMAGES[:, :1]})
    assert torch.equal(batch["image"][:, :1], batch["label"])
    assert 0 < sum(map(torch.equal, batch["image"], IMAGES)) < len(IMAGES)


@pytest.mark.parametrize("name", APPEARANCE)
def test_appearance_changes_neither_the_label_nor_its_input(name):
    given = {"image": IMAGES.clone(), "label": IMAGES[:, :1].clone()}
    batch = getattr(transforms, name)(prob=1).set_random_state(0)(given)
    assert batch["image"].isfinite().all() and not torch.equal(batch["image"], IMAGES)
    assert torch.equal(batch["label"], IMAGES[:, :1]) and torch.equal(given["image"], IMAGES)


def test_the_affine_grid_is_pytorchs():
    matrices, images = np.random.default_rng(0).normal(size=(6, 2, 3)), IMAGES[..., :17]
    expected = torch.nn.functional.affine_grid(torch.tensor(matrices).float(), images.shape, align_corners=False)
    torch.testing.assert_close(affine_grid(matrices, images), expected)


def test_gamma_is_a_power_over_the_images_own_range():
    step = transforms.RandomGamma(4, prob=1)
    step.uniform = lambda *_: torch.tensor(0.5)
    changed = step({"image": torch.tensor([-1.0, 0, 1, 3]).view(1, 1, 2, 2)})["image"]
    torch.testing.assert_close(changed.flatten(), torch.tensor([-1.0, -0.75, 0, 3]))


def test_blur_is_scipys():
    expected = ndimage.gaussian_filter(IMAGES.numpy(), (0, 0, 2, 2), mode="nearest", truncate=3)
    np.testing.assert_allclose(transforms.RandomBlur(2, 2, prob=1)({"image": IMAGES})["image"], expected, atol=1e-6)


@pytest.mark.parametrize("turns", [-0.3, 0, 0.1])
def test_hue_is_scikit_images(turns):
    hsv = rgb2hsv(IMAGES[0].numpy(), channel_axis=0)
    hsv[0] = (hsv[0] + turns) % 1
    np.testing.assert_allclose(shift_hue(IMAGES[0], turns), hsv2rgb(hsv, channel_axis=0), atol=1e-5)


def test_colour_jitter_gives_each_image_its_own_brightness_contrast_and_saturation():
    images = 0.4 + 0.2 * IMAGES[:1].expand(4, -1, -1, -1)
    grey = (images * torch.tensor([0.299, 0.587, 0.114]).view(3, 1, 1)).sum(1, keepdim=True)
    none = dict.fromkeys(("brightness", "contrast", "saturation", "hue"), 0)
    for name, anchor in (("brightness", 0), ("contrast", grey.mean()), ("saturation", grey)):
        changed = transforms.RandomColourJitter(**none | {name: 0.4}, prob=1).set_random_state(0)({"image": images})
        factors = ((changed["image"] - anchor).flatten(1).norm(dim=1) / (images - anchor)[0].norm()).view(4, 1, 1, 1)
        torch.testing.assert_close(changed["image"], anchor + factors * (images - anchor))
        assert len(factors.round(decimals=3).unique()) == 4 and (factors - 1).abs().max() <= 0.4


def test_each_image_and_each_view_has_its_own_draw():
    first, second = two_views(transforms.RandomIntensity(0.5, 0.5).set_random_state(0), torch.ones(4, 1, 2, 2))
    assert len(torch.cat([first, second]).unique()) == 8
