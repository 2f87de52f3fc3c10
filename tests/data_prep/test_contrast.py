"""A picture of more than 8 bits keeps its contrast, and its id."""

import hashlib
import json
import shutil

import numpy as np
import pytest
import tifffile
from pydicom import Dataset
from pydicom.uid import DigitalXRayImageStorageForPresentation

import pflfe as api
from data_prep.errors import InputError
from data_prep.readers.in_memory import scan_of
from data_prep.readers.scans import read_scan
from data_prep.scan import Scan
from data_prep.sites.prepare import prepare
from pflfe.clinic.site_model import open_model
from tests.support import POLYP, TINY, disc, eye, photograph, save_picture

RAMP = np.tile(np.arange(256), (40, 1))


def read(pixels, path):
    if path.suffix == ".dcm":
        dataset = Dataset()
        dataset.set_pixel_data(pixels.astype(np.uint16), "MONOCHROME2", int(pixels.max()).bit_length())
        dataset.update({"SOPClassUID": DigitalXRayImageStorageForPresentation, "Modality": "DX"})
        dataset.save_as(path, enforce_file_format=True)
    elif path.suffix == ".tif":
        tifffile.imwrite(path, np.dstack([pixels] * 3).astype(np.uint16), photometric="rgb")
    elif path.suffix == ".png":
        save_picture(pixels.astype(np.uint16), path)
    else:
        return scan_of(pixels.astype(np.uint16), POLYP)
    return read_scan(path, POLYP)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.dcm", "in memory"])
@pytest.mark.parametrize(
    ("black", "white", "marker"),
    [(0, 16383, None), (30000, 31020, None), (0, 4095, 65535), (30000, 31020, 65535), (2000, 2255, 4095)],
    ids=["14 bits", "a narrow band", "12 bits and a marker", "a band and a marker", "a band in 12 bits and a marker"],
)
def test_a_ramp_runs_from_black_to_white(tmp_path, name, black, white, marker):
    pixels = np.rint(black + RAMP * (white - black) / 255)
    if marker:
        pixels[:4, :40], pixels[4:8] = marker, 0  # with a black border
    shades = read(pixels, tmp_path / name).voxels[..., 1].astype(int)
    assert np.abs(shades - RAMP)[8:].max() <= 1
    assert not marker or (shades[:4, :40].min(), shades[4:8].max()) == (255, 0)


@pytest.mark.parametrize(
    ("pixels", "expected"),
    [(RAMP // 8, RAMP // 8), (257 * (40 + RAMP * 3 // 4), 40 + RAMP * 3 // 4)],
    ids=["8 bits in 16", "most of 16 bits"],
)
def test_a_picture_that_loses_no_contrast_keeps_its_shades(tmp_path, pixels, expected):
    assert np.array_equal(read(pixels, tmp_path / "a.png").voxels[..., 0], expected)


def test_a_stretched_picture_keeps_the_id_that_it_had_without_stretching(tmp_path):
    scan = read(pixels := RAMP * 64, tmp_path / "a.png")
    formerly = np.dstack([np.rint(pixels / 257)] * 3).astype(np.uint8)
    assert scan.digest() == hashlib.sha256(b"(1, 40, 256, 3)" + formerly.tobytes()).hexdigest()[:12]
    assert np.array_equal(scan.without_stretching().voxels, formerly) and scan.voxels.max() > 250


def test_no_case_moves_when_a_site_of_dull_pictures_is_prepared_again(tmp_path):
    def places(depth):
        for case in range(8):
            pixels = photograph(case)[..., 0].astype(np.uint16) * 64
            save_picture(depth(pixels), tmp_path / f"site/images/{case}.png")
            save_picture(disc(9), tmp_path / f"site/masks/{case}.png")
        (site,) = prepare(POLYP, tmp_path / "site", tmp_path / "data").sites
        return {case.id: case.place for case in site.cases}, site.cases[0].read()[0].voxels.max()

    before, dull = places(lambda pixels: np.rint(pixels / 257).astype(np.uint8))  # as release 0.5.0 stored them
    shutil.rmtree(tmp_path / "data-private")
    assert (dull, places(lambda pixels: pixels)) == (64, (before, 254))


def test_pictures_that_were_all_one_grey_have_ids_of_their_own(tmp_path):
    first, second = (read(25700 + ramp // 4, tmp_path / "a.png") for ramp in (RAMP, RAMP[:, ::-1]))
    assert first.digest() != second.digest()


def test_nan_is_named(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.where(RAMP == 9, np.nan, RAMP).astype(np.float32))
    with pytest.raises(InputError, match=r"a\.tif: 40 pixels are NaN"):
        read_scan(tmp_path / "a.tif", POLYP)


def test_a_model_is_shown_a_picture_as_its_release_trained_it(tmp_path):
    for case in range(3):
        picture, labels = eye(case)
        save_picture(picture, tmp_path / f"site/images/{case}.png")
        save_picture(labels > 0, tmp_path / f"site/masks/{case}.png")
    prepare(POLYP, tmp_path / "site", tmp_path / "data")
    api.train("polyp", tmp_path / "data", tmp_path / "run", **TINY, encoder="plain", pretrained=None)
    scan, bundle = read(eye(7)[0][..., 0].astype(int) * 64, tmp_path / "deep.png"), tmp_path / "run/sites/site"

    def sees(pixels):
        model = open_model(bundle, {"probabilities": True})
        return np.array_equal(*(model.examine(each).probabilities.voxels for each in (scan, Scan(pixels))))

    assert (sees(scan.voxels), sees(scan.unstretched)) == (True, False)
    card = bundle / "models/model.json"
    card.write_text(json.dumps(json.loads(card.read_text()) | {"format_version": 2}))
    assert (sees(scan.voxels), sees(scan.unstretched)) == (False, True)
