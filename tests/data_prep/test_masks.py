import nibabel as nib
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from data_prep.errors import InputError
from data_prep.readers.masks import MaskFile, read_labels
from data_prep.scan import Scan
from data_prep.task import ReadOptions
from tests.support import FUNDUS, POLYP, PROSTATE, disc, lopsided, photograph, save_picture, save_volume, volume

DISC, CUP = disc(14), disc(7)
BYTES = DISC.astype(np.uint8)


def on_volume(tmp_path, values, change=None, **options):
    scan = volume()
    path = save_volume(values, tmp_path / "mask.nii", scan.affine @ (np.eye(4) if change is None else change))
    return read_labels([MaskFile(path)], scan, PROSTATE, ReadOptions(**options)).values, scan.flags


def on_picture(path, task=POLYP, **options):
    return read_labels([MaskFile(path)], Scan(photograph()), task, ReadOptions(**options)).values


def shifted(voxels):
    return nib.affines.from_matvec(np.eye(3), voxels)


def test_rounding_in_the_header_is_accepted(tmp_path):
    labels, flags = on_volume(tmp_path, lopsided(), shifted([1e-3, -1e-3, 1e-4]))
    assert np.array_equal(labels, lopsided()) and not flags


@pytest.mark.parametrize("offset", [(0, 0, 0.5), (0, 0, -0.5), (0.5, 0.5, 0.3)])
def test_half_a_voxel_is_paired_by_index_with_a_warning(tmp_path, offset):
    labels, flags = on_volume(tmp_path, lopsided(), shifted(offset))
    assert np.array_equal(labels, lopsided()) and "paired by index" in flags[0]


def test_a_mask_in_another_axis_order_is_turned(tmp_path):
    change = np.array([[0, 1, 0, 0], [-1, 0, 0, 11], [0, 0, 1, 0], [0, 0, 0, 1]])
    assert np.array_equal(on_volume(tmp_path, lopsided().transpose(1, 0, 2)[::-1], change)[0], lopsided())


def test_another_grid_is_refused_and_resampled_on_request(tmp_path):
    cropped, change = lopsided()[1:, 2:], shifted([1, 2, 0])
    with pytest.raises(InputError, match=r"(?s)--resample_masks.*image: 14 x 12 x 6.*mask: +13 x 10 x 6"):
        on_volume(tmp_path, cropped, change)
    assert np.array_equal(on_volume(tmp_path, cropped, change, resample_masks=True)[0], lopsided())


def test_zones_make_one_gland_unless_the_site_says_otherwise(tmp_path):
    zones = lopsided()
    zones[2:4] *= 2
    assert np.array_equal(on_volume(tmp_path, zones)[0], lopsided())
    assert np.array_equal(on_volume(tmp_path, zones, labels={1: "background", 2: "prostate"})[0], zones == 2)


def palette(indices, colours):
    picture = Image.fromarray(indices)
    picture.putpalette(colours)
    return picture


@pytest.mark.parametrize(
    ("name", "stored"),
    [
        ("zero-one.png", BYTES),
        ("full.png", BYTES * 255),
        ("one-bit.png", DISC),
        ("white.png", np.dstack([BYTES * 255] * 3)),
        ("red.png", np.dstack([BYTES * 128, BYTES * 0, BYTES * 0])),
        ("palette.png", palette(BYTES, [0, 0, 0, 128, 0, 0])),
        ("reversed-palette.png", palette(1 - BYTES, [255, 255, 255, 0, 0, 0])),
        ("lossy.jpg", BYTES * 255),
        ("anti-aliased.png", np.where(DISC, 255, ndimage.uniform_filter(BYTES * 200, 3))),
    ],
)
def test_every_spelling_gives_the_drawn_region(tmp_path, name, stored):
    assert np.array_equal(on_picture(save_picture(stored, tmp_path / name)), DISC)


@pytest.mark.parametrize("values", [(0, 1, 2), (0, 128, 255), (255, 128, 0), (0, 255, 128)])
def test_disc_and_cup_in_one_file(tmp_path, values):
    path = save_picture(np.array(values, np.uint8)[BYTES + CUP], tmp_path / "mask.png")
    assert np.array_equal(FUNDUS.regions(on_picture(path, FUNDUS)), [DISC, CUP])


def test_disc_and_cup_as_votes_in_two_files_and_the_cup_stays_inside(tmp_path):
    votes = np.select([disc(10), DISC, disc(16), disc(17)], [255, 191, 128, 64]).astype(np.uint8)
    cup = disc(7, centre=(18, 36))
    masks = [
        MaskFile(save_picture(votes, tmp_path / "disc.png"), "disc"),
        MaskFile(save_picture(cup, tmp_path / "cup.png"), "cup"),
    ]
    scan = Scan(photograph())
    assert np.array_equal(FUNDUS.regions(read_labels(masks, scan, FUNDUS, ReadOptions()).values), [DISC, cup & DISC])
    assert "outside the disc" in scan.flags[0]


def test_values_that_fit_no_mapping_are_shown(tmp_path):
    with pytest.raises(InputError, match=r"mask\.png.*7: .*--labels"):
        on_picture(save_picture(BYTES * 7, tmp_path / "mask.png"), FUNDUS)


def test_an_image_in_place_of_its_mask_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"mask\.nii.*values from.*swapped"):
        on_volume(tmp_path, volume().voxels)
    with pytest.raises(InputError, match=r"mask\.png.*values from.*swapped"):
        on_picture(save_picture(photograph(), tmp_path / "mask.png"))


def test_a_mask_that_covers_nearly_everything_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"covers 94%.*1: 94\.0%.*inverted"):
        on_volume(tmp_path, 1 - lopsided())
