"""Files as scanners and other tools write them. They cannot be redistributed, so these tests skip without them."""

import csv
from collections import defaultdict
from pathlib import Path

import nibabel as nib
import pytest

from data_prep.readers.masks import MaskFile, read_labels
from data_prep.readers.scans import read_scan
from data_prep.readers.volumes import read_volume
from data_prep.scan import Scan
from data_prep.sites.prepare import prepare
from data_prep.task import ReadOptions, TargetClass, Task
from tests.support import FUNDUS, POLYP, PROSTATE, REAL, assert_same_anatomy, needs_real_data

pytestmark = needs_real_data
SCANS = REAL / "scans"
ANYTHING = Task("anything", "volume", [TargetClass("liver")])


def assert_equals_nifti(scan, path):
    reference = nib.load(path)
    assert_same_anatomy(scan, reference.get_fdata().reshape(reference.shape[:3]), reference.affine, 0.01)


def drawn(mask, scan):
    return Scan(read_labels([MaskFile(mask)], scan, ANYTHING, ReadOptions()).values, scan.affine)


def test_an_oblique_series_equals_its_nifti():
    assert_equals_nifti(read_scan(SCANS / "prostate-t2/dicom", PROSTATE), SCANS / "prostate-t2/same-scan.nii.gz")


def test_the_later_axial_t2_of_a_study_is_chosen_and_flagged():
    scan = read_scan(SCANS / "prostate-study", PROSTATE)
    assert scan.notes[0].startswith("Series 10 ") and scan.flags[0].startswith("Series 6, 10 fit equally")


@pytest.mark.parametrize("vendor", ["jpeg-lossless", "jpeg-2000", "philips-enhanced", "hitachi"])
def test_vendors(vendor):
    folder = SCANS / "vendors" / vendor
    assert_equals_nifti(read_scan(folder / "dicom", ANYTHING), folder / "reference.nii.gz")


def test_an_rtstruct_whose_references_do_not_resolve():
    scan = read_scan(SCANS / "rtstruct/dicom", ANYTHING)
    (path,) = (SCANS / "rtstruct/dicom/mask").iterdir()
    assert_equals_nifti(scan, SCANS / "rtstruct/reference/MR_T1_image.nii.gz")
    assert_equals_nifti(drawn(path, scan), SCANS / "rtstruct/reference/MR_T1_mask.nii.gz")


def test_a_seg_equals_its_nrrd():
    (path,) = (SCANS / "seg").glob("*.dcm")
    reference = read_volume(SCANS / "seg/liver_seg.nrrd")
    assert_same_anatomy(drawn(path, read_scan(SCANS / "seg/ct-3slice", ANYTHING)), reference.voxels, reference.affine)


def test_the_published_clinicdb_frame():
    scan = read_scan(SCANS / "clinicdb-tiff/1.tif", POLYP)
    assert scan.voxels.shape == (288, 384, 3) and scan.voxels[..., 0].mean() > 1.5 * scan.voxels[..., 2].mean()
    assert read_labels([MaskFile(SCANS / "clinicdb-tiff/1_mask.tif")], scan, POLYP, ReadOptions()).values.sum() == 16978


@pytest.mark.parametrize(
    ("task", "counts"), [(PROSTATE, [8, 12, 17, 13]), (FUNDUS, [51, 50]), (POLYP, [612, 379, 35, 500])]
)
@pytest.mark.slow
def test_the_public_collections_prepare_as_they_are(tmp_path, task, counts):
    outcome = prepare(task, REAL / task.name, tmp_path / "out")
    assert not outcome.faults
    assert [sum(bool(case.label) for case in site.cases) for site in outcome.sites] == counts
    for name in ("CVC-ClinicDB", "CVC-ColonDB") if task is POLYP else ():
        _, *rows = csv.reader((REAL / "polyp" / name / "groups.csv").read_text().splitlines())
        sequences = {Path(case).stem: sequence for case, sequence in rows}
        splits = defaultdict(set)
        for row in csv.DictReader((outcome.private_dir / name / "cases.csv").read_text().splitlines()):
            splits[sequences[Path(row["source"]).stem]].add(row["split"])
        assert {len(found) for found in splits.values()} == {1}
