"""Small synthetic archives that release 0.4.1 got wrong. They are not in the repository, so these tests can skip."""

import json

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

from data_prep.readers.scans import read_scan
from data_prep.sites.prepare import prepare
from data_prep.writers import write_image
from pflfe.catalog import read_task
from tests.support import REAL, needs_real_data

pytestmark = needs_real_data
CASES = REAL / "more-cases"
WARNINGS = {
    "adc_as_parametric_map": "",
    "adc_known_only_by_description": "",
    "adc_misses_part_of_the_gland": "adc does not cover the mask",
    "bids_adc_beside_t2": "3 file(s) of other sequences",
    "bids_derivatives": "",
    "ct_in_two_passes": "",
    "ge_private_b_value": "",
    "monai_label_prediction_alone": "a program predicted",
    "nnunet_channels_in_another_order": "",
    "nnunet_ignore_label": "",
    "nnunet_regions_with_a_lesion": "not drawn",
    "one_hot_mask": "",
    "picai_two_sequences": "",
    "slicer_default_segment_names": "",
    "thin_slices_with_rounded_positions": "",
    "twelve_bit_colour_png": "",
}


def task_of(name):
    task = json.loads((CASES / name / "expected.json").read_text())["task"]
    return read_task(str(CASES / name / task) if task.startswith(".") else task)


def values(path):
    return np.array(
        Image.open(path) if path.suffix == ".png" else nib.as_closest_canonical(nib.load(path)).dataobj, float
    )


@pytest.mark.parametrize("name", WARNINGS)
def test_prep_gives_what_is_expected(name, tmp_path):
    outcome = prepare(task_of(name), CASES / name / "input", tmp_path / "data")
    assert not outcome.faults
    (site,), (mask,) = outcome.sites, (CASES / name).glob("expected_mask.*")
    labelled = [case for case in site.cases if case.label]
    assert len(labelled) == 3 and len(site.cases) == 3 + name.startswith("monai")
    assert all(np.array_equal(values(case.label), values(mask)) for case in labelled)
    for image in (CASES / name).glob("expected_image.*"):
        assert any(np.abs(values(case.image) - values(image)).max() <= 2 for case in labelled)
    warnings = " ".join(each for each in outcome.warnings if "duplicate" not in each and "may not fit" not in each)
    assert WARNINGS[name] in warnings if WARNINGS[name] else not warnings


def test_a_seg_that_contradicts_itself_is_refused_until_it_is_confirmed(tmp_path):
    source, task = CASES / (name := "seg_positions_contradict_references") / "input", task_of(name)
    assert "refer to images at other positions" in prepare(task, source, tmp_path / "data").faults[0]
    outcome = prepare(task, source, tmp_path / "data", options={"confirmed": ["references_contradict"]})
    assert not outcome.faults and len(outcome.sites[0].cases) == 3


def test_a_dicomdir_stands_for_its_disc():
    name = "dicomdir_given_as_the_scan"
    assert read_scan(CASES / name / "input/DICOMDIR", task_of(name)).frames[0].dataset.SeriesNumber == 3


def test_itk_finds_the_mask_of_a_tilted_series_where_it_finds_the_series(tmp_path):
    folder = CASES / "tilted_series_mask_in_itk/input"
    scan = read_scan(folder, task_of(folder.parent.name))
    mask = sitk.ReadImage(write_image(np.zeros(scan.shape, np.uint8), scan.affine, tmp_path, "mask"))
    series = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))
    corner = [length - 1 for length in scan.shape]
    assert mask.TransformIndexToPhysicalPoint(corner) == pytest.approx(
        series.TransformIndexToPhysicalPoint(corner), abs=0.01
    )
