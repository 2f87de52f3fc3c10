import numpy as np
import pytest
import tifffile
from PIL import Image
from pydicom import Dataset
from pydicom.uid import VLEndoscopicImageStorage

from data_prep.errors import InputError
from data_prep.readers.pictures import read_drawing
from data_prep.readers.scans import read_scan
from tests.support import POLYP, photograph, save_picture

RGB = photograph()
GREY = np.repeat(RGB[..., :1], 3, axis=2)
PALETTE = Image.fromarray(RGB).quantize(16)


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (RGB, RGB),
        (RGB[..., 0], GREY),
        (np.dstack([RGB, np.full((40, 56), 255, np.uint8)]), RGB),
        (RGB[..., 0].astype(np.uint16) * 257, GREY),
        (PALETTE, np.reshape(PALETTE.getpalette(), (-1, 3))[np.asarray(PALETTE)]),
    ],
    ids=["rgb", "grey", "rgba", "16-bit", "palette"],
)
@pytest.mark.parametrize("name", ["a.png", "A.TIF"])
def test_every_mode_becomes_upright_rgb(tmp_path, stored, expected, name):
    assert np.array_equal(read_scan(save_picture(stored, tmp_path / name), POLYP).voxels, expected)


def test_a_tiff_that_pillow_cannot_open(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", RGB, photometric="minisblack", planarconfig="contig")
    assert np.array_equal(read_scan(tmp_path / "a.tif", POLYP).voxels, RGB)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.webp"])
def test_exif_rotation_is_applied_once(tmp_path, name):
    exif = Image.Exif()
    exif[274] = 6  # turn clockwise to view
    path = save_picture(np.rot90(RGB), tmp_path / name, exif=exif, lossless=True)
    assert np.array_equal(read_scan(path, POLYP).voxels, RGB)


def test_ybr_dicom_is_converted_once_and_has_no_millimetres(tmp_path):
    dataset = Dataset()
    dataset.set_pixel_data(np.asarray(Image.fromarray(RGB).convert("YCbCr")), "YBR_FULL", 8)
    dataset.update({"SOPClassUID": VLEndoscopicImageStorage, "Modality": "ES"})
    dataset.save_as(tmp_path / "frame", enforce_file_format=True)
    scan = read_scan(tmp_path / "frame", POLYP)
    assert np.abs(scan.voxels.astype(int) - RGB).max() <= 3
    assert scan.spacing is None


@pytest.mark.parametrize("name", ["cut.png", "cut.jpg"])
def test_a_truncated_picture_is_named(tmp_path, name):
    path = save_picture(RGB, tmp_path / name)
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(InputError, match=f"{name}.*truncated"):
        read_scan(path, POLYP)


def test_a_mask_of_36_flat_colours_keeps_them_all(tmp_path):
    colours = np.array([(40 * (n % 6), 40 * (n // 6), 250) for n in range(36)], np.uint8)
    path = save_picture(colours[np.kron(np.arange(36).reshape(6, 6), np.ones((5, 5), int))], tmp_path / "mask.png")
    assert len(np.unique(read_drawing(path, indices=True))) == 36


def test_signed_values_give_the_whole_ramp(tmp_path):
    tifffile.imwrite(tmp_path / "signed.tif", np.tile(np.linspace(-1000, 1000, 6).astype(np.int16), (4, 1)))
    assert read_scan(tmp_path / "signed.tif", POLYP).voxels[0, :, 0].tolist() == [0, 51, 102, 153, 204, 255]
