"""A model knows the coarsest grid of all that it was trained on."""

import json
import shutil

import pytest

from data_prep.readers.scans import read_scan
from data_prep.scan import Scan
from pflfe.clinic.site_model import open_model
from tests.support import PROSTATE, TINY


def codes(model, scan, times):
    return [flag.code for flag in model.examine(Scan(scan.voxels, scan.affine * (1, 1, times, 1))).findings.flags]


def widen(bundle, slice_mm):
    path = bundle / "models/reference.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"widest_slice_mm": slice_mm}))


@pytest.mark.parametrize("published", [".", "sites/synthetic-b"])
def test_a_zip_takes_the_slices_that_any_of_its_sites_had(pflfe, two_sites, phantoms, tmp_path, published):
    run, scan = shutil.copytree(two_sites, tmp_path / "run"), read_scan(phantoms / "new-scan", PROSTATE)
    widen(run / "sites/synthetic-a", 2 * scan.slice_mm)
    assert "sparse_slices" in codes(open_model(run / "sites/synthetic-b"), scan, 2)
    pflfe("publish", run / published, tmp_path / "model.zip")
    model = open_model(tmp_path / "model.zip")
    assert "sparse_slices" not in codes(model, scan, 2) and "sparse_slices" in codes(model, scan, 3)


def test_a_model_keeps_the_limits_of_the_one_that_it_went_on_from(pflfe, two_sites, data, tmp_path):
    widen(parent := shutil.copytree(two_sites / "sites/synthetic-a", tmp_path / "parent"), 9.5)
    pflfe("train", "prostate", data / "synthetic-c", tmp_path / "run", **TINY, start_from=parent)
    assert open_model(tmp_path / "run/sites/synthetic-c").reference["widest_slice_mm"] == 9.5
