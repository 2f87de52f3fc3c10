"""What a mask's values and names mean. A wrong reading must never pass without a word."""

import itertools

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image
from scipy import ndimage

from data_prep.errors import InputError
from data_prep.readers.masks import MaskFile, read_labels
from data_prep.readers.scans import read_scan
from data_prep.scan import Scan
from data_prep.task import ReadOptions
from tests.support import (
    FUNDUS,
    POLYP,
    PROSTATE,
    disc,
    lopsided,
    oblique_affine,
    photograph,
    save_picture,
    save_volume,
    volume,
)

GLAND, BLADDER = lopsided() > 0, np.roll(lopsided(), 6, 0) > 0
LEFT, RIGHT = disc(8, centre=(18, 14)), disc(6, centre=(22, 42))


def read(path, scan=None, task=PROSTATE, **options):
    scan = scan or (volume() if task.kind == "volume" else Scan(photograph()))
    return read_labels([MaskFile(path)], scan, task, ReadOptions(**options)).values, " ".join(
        flag.in_full for flag in scan.flags
    )


def write_slicer(folder, layers, segments, crop=np.s_[:, :, :]):
    """By ITK. `segments` are (name, layer, value)."""
    images = [sitk.ReadImage(save_volume(layer.astype(np.uint8), folder / "layer.nii"))[crop] for layer in layers]
    image = sitk.Compose(images) if len(images) > 1 else images[0]
    for number, fields in enumerate(segments):
        for key, value in zip(("Name", "Layer", "LabelValue"), fields, strict=True):
            image.SetMetaData(f"Segment{number}_{key}", str(value))
    sitk.WriteImage(image, folder / "Segmentation.seg.nrrd", useCompression=True)
    return folder / "Segmentation.seg.nrrd"


def test_slicers_segments_are_chosen_by_name_and_the_rest_are_named(tmp_path):
    path = write_slicer(tmp_path, [BLADDER + 2 * GLAND], [("Bladder", 0, 1), ("Prostate", 0, 2)])
    labels, flags = read(path)
    assert np.array_equal(labels, GLAND) and "Bladder" in flags
    assert np.array_equal(read(path, structures={"bladder": "prostate"})[0], BLADDER)


def test_slicers_layers_may_overlap_and_be_cropped(tmp_path):
    layers = [np.roll(GLAND, 1, 0), GLAND]
    path = write_slicer(tmp_path, layers, [("Lesion", 0, 1), ("Prostate", 1, 1)], np.s_[2:9, 3:9, 1:4])
    assert np.array_equal(read(path)[0], GLAND)


def test_segments_of_one_name_are_joined_and_a_zone_that_is_left_out_is_named(tmp_path):
    labels, flags = read(write_slicer(tmp_path, [GLAND + 2 * BLADDER], [("Prostate", 0, 1), ("prostate", 0, 2)]))
    assert np.array_equal(labels, GLAND | BLADDER) and "were joined" in flags
    assert "Binnenzone" in read(write_slicer(tmp_path, [GLAND + 2 * BLADDER], [("PZ", 0, 1), ("Binnenzone", 0, 2)]))[1]


@pytest.mark.parametrize("values", [(1, 3), (17, 200), (64, 128)])
def test_separate_organs_are_refused_and_labels_may_name_just_one(tmp_path, values):
    organs = values[0] * GLAND + values[1] * np.roll(BLADDER, (0, 3, 2), (0, 1, 2))
    path = save_volume(organs.astype(np.uint8), tmp_path / "mask.nii")
    with pytest.raises(InputError, match=r"several structures.*--labels"):
        read(path)
    assert np.array_equal(read(path, labels={values[0]: "prostate"})[0], GLAND)


@pytest.mark.parametrize("name", ["mask.png", "mask.jpg"])
def test_each_object_may_have_its_own_colour(tmp_path, name):
    colours = LEFT[..., None] * (255, 255, 0) + RIGHT[..., None] * (0, 0, 110)
    labels, _ = read(save_picture(colours.astype(np.uint8), tmp_path / name, quality=98, subsampling=0), task=POLYP)
    assert np.array_equal(labels, LEFT | RIGHT)


def test_black_on_white_and_two_colours_are_refused_with_remedies_that_work(tmp_path):
    inverted = save_picture(~disc(17), tmp_path / "inverted.png")
    with pytest.raises(InputError, match=r"inverted.*--labels"):
        read(inverted, task=POLYP)
    assert np.array_equal(read(inverted, task=POLYP, labels={0: "polyp"})[0], disc(17))
    colours = np.array([(0, 0, 0), (255, 0, 0), (0, 255, 0)], np.uint8)[1 * disc(14) + disc(7)]
    with pytest.raises(InputError, match=r"0x00FF00.*0xFF0000"):
        read(path := save_picture(colours, tmp_path / "colours.png"), task=FUNDUS)
    labels, _ = read(path, task=FUNDUS, labels={0xFF0000: "disc", 0x00FF00: "cup"})
    assert np.array_equal(FUNDUS.regions(labels), [disc(14), disc(7)])


@pytest.mark.parametrize(("orientation", "undo"), [(6, np.rot90), (3, np.asarray)])
def test_a_mask_that_was_not_turned_with_its_picture_is_said(tmp_path, orientation, undo):
    (exif := Image.Exif())[274] = orientation
    scan = read_scan(save_picture(photograph(), tmp_path / "picture.jpg", exif=exif), POLYP)
    labels, flags = read(save_picture(LEFT, tmp_path / "mask.png"), scan, POLYP)
    assert "EXIF" in flags and np.array_equal(undo(labels), LEFT)


def blob(rng, shape):
    """One smooth, lopsided region that keeps off the border."""
    places = (np.moveaxis(np.indices(shape), 0, -1) + 0.5) / shape - rng.uniform(0.42, 0.58, len(shape))
    bumps = ndimage.gaussian_filter(rng.normal(size=shape), 3)
    return np.linalg.norm(places / rng.uniform(0.2, 0.3, len(shape)), axis=-1) < 1 + 0.1 * bumps / bumps.std()


CODINGS = {
    "one value": lambda region, rng: (region * rng.choice([1, 2, 7, 100, 255])).astype(np.uint8),
    "a large value": lambda region, rng: (region * rng.choice([256, 1000, 32767])).astype(np.int16),
    "off by rounding": lambda region, rng: (region * rng.choice([1, 2]) * (1 - 1e-4)).astype(np.float32),
    "two zones": lambda region, rng: (1 * region + ndimage.binary_erosion(region)).astype(np.uint8),
    "zones off by rounding": lambda region, rng: (1.0 * region + ndimage.binary_erosion(region)) * (1 + 1e-5),
    "probabilities": lambda region, rng: (region + ndimage.uniform_filter(1.0 * region, 3) / 2) / 1.5,
}


@pytest.mark.parametrize(("coding", "seed"), list(itertools.product(CODINGS, range(8))))
def test_any_coding_axis_order_and_finer_grid_gives_the_same_labels(tmp_path, coding, seed):
    rng = np.random.default_rng([seed, len(coding)])
    shape = (*rng.integers(24, 40, 2), rng.integers(12, 18))
    affine = oblique_affine(rng.uniform(-20, 20, 3), rng.uniform((0.4, 0.4, 2), (1.2, 1.2, 4)))
    region, finer = blob(rng, shape), rng.choice([1, 3])
    to_coarse = nib.affines.from_matvec(np.diag([1 / finer, 1 / finer, 1]), np.array([1, 1, 0]) * (0.5 / finer - 0.5))
    values = CODINGS[coding](region, rng).repeat(finer, 0).repeat(finer, 1)
    turn = np.column_stack([rng.permutation(3), rng.choice([-1, 1], 3)])
    nib.save(nib.Nifti1Image(values, affine @ to_coarse).as_reoriented(turn), path := tmp_path / "mask.nii.gz")
    if seed % 2:
        sitk.WriteImage(sitk.ReadImage(path), path := tmp_path / f"mask.{rng.choice(['nrrd', 'mha'])}")
    scan = Scan(volume(seed, shape).voxels, affine)
    if finer > 1:
        with pytest.raises(InputError, match="another grid"):
            read(path, scan)
    assert np.array_equal(read(path, scan, resample_masks=bool(finer > 1))[0], region)


@pytest.mark.parametrize("seed", range(24))
def test_a_picture_of_any_colour_and_format_gives_the_drawn_region(tmp_path, seed):
    rng = np.random.default_rng(seed)
    region = blob(rng, tuple(rng.integers(60, 120, 2)))
    colour = rng.permutation([rng.integers(100, 256), rng.integers(0, 256), 0])
    picture = Image.fromarray((region[..., None] * colour).astype(np.uint8)).convert(
        rng.choice(["RGB", "RGBA", "P"]) if seed % 4 else "RGB"
    )
    path = save_picture(picture, tmp_path / f"mask.{rng.choice(['png', 'tif']) if seed % 4 else 'jpg'}")
    labels, _ = read(path, Scan(photograph(seed, region.shape)), POLYP)
    edge = ndimage.binary_dilation(region, iterations=2) & ~ndimage.binary_erosion(region, iterations=2)
    assert not ((labels != region) & ~(edge & (path.suffix == ".jpg"))).any()
