import csv
import json
import shutil

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

from pflfe.evaluation.metrics import dice
from tests.support import canonical, flags, python


@pytest.fixture(scope="module")
def model(run, tmp_path_factory):
    return shutil.copytree(run / "sites/synthetic-b", tmp_path_factory.mktemp("moved") / "bundle")


@pytest.fixture(scope="module")
def result(pflfe, phantoms, model, tmp_path_factory):
    out = tmp_path_factory.mktemp("result")
    pflfe("segment", phantoms / "new-scan", model=model, output_dir=out)
    return out / "new-scan"


def voxels(path):
    return np.asarray(nib.load(path).dataobj)


def test_a_series_gets_a_mask_on_its_own_grid_and_a_volume(phantoms, result):
    mask, truth = nib.load(result / "mask.nii.gz"), nib.load(phantoms / "new-scan-truth.nii.gz")
    np.testing.assert_allclose(mask.affine, truth.affine, atol=1e-3)
    assert dice(mask.get_fdata() > 0, truth.get_fdata() > 0) > 0.7
    reported = json.loads((result / "result.json").read_text())
    assert reported["volume_ml"] == pytest.approx(mask.get_fdata().sum() * 1.5 * 1.6 * 4 / 1000)
    assert reported["model"]["site"] == "synthetic-b"


def test_the_same_scan_as_nifti_in_another_axis_order_gets_the_same_mask(pflfe, phantoms, model, result, tmp_path):
    image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(phantoms / "new-scan")))
    sitk.WriteImage(sitk.DICOMOrient(image, "IRA"), tmp_path / "scan.v2.nii.gz")
    pflfe("segment", tmp_path / "scan.v2.nii.gz", model=model, output_dir=tmp_path)
    masks = [nib.load(folder / "mask.nii.gz") for folder in (result, tmp_path / "scan.v2")]
    assert masks[1].shape == (16, 112, 104)
    assert np.array_equal(*(canonical(mask.dataobj, mask.affine).dataobj for mask in masks))


def test_monais_command_gives_the_same_mask(phantoms, model, result, tmp_path):
    keys = {"config_file": model / "configs/inference.yaml", "input": phantoms / "new-scan", "output_dir": "o/#1"}
    done = python("-m", "monai.bundle", "run", *flags(keys), cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert np.array_equal(voxels(tmp_path / "o/#1/new-scan/mask.nii.gz"), voxels(result / "mask.nii.gz"))


def test_paths_may_hold_the_signs_of_monais_references(pflfe, phantoms, model, result, tmp_path):
    scan, out = shutil.copytree(phantoms / "new-scan", tmp_path / "case #7 @x"), tmp_path / "it's #2"
    pflfe("segment", scan, model=shutil.copytree(model, tmp_path / "model#3"), output_dir=out)
    (mask,) = out.glob("*/mask.nii.gz")
    assert np.array_equal(voxels(mask), voxels(result / "mask.nii.gz"))


def test_names_that_collide_get_folders_of_their_own_also_on_a_second_run(pflfe, phantoms, model, tmp_path):
    for number in range(2):
        (tmp_path / f"in/{number}").mkdir(parents=True)
        shutil.copy(phantoms / f"sites/synthetic-a/synthetic0{number}.nii.gz", tmp_path / f"in/{number}/t2.nii.gz")
    shutil.copy(phantoms / "sites/synthetic-a/synthetic02.nii.gz", tmp_path / "in/0-t2.nii.gz")
    for _ in range(2):
        pflfe("segment", tmp_path / "in", model=model, output_dir=tmp_path / "out")
        assert sorted(path.parent.name for path in tmp_path.glob("out/*/mask.nii.gz")) == ["0-t2", "0-t2-2", "1-t2"]


def test_a_run_in_place_of_a_site_says_which_folder_to_give(pflfe, phantoms, run, tmp_path):
    with pytest.raises(SystemExit, match=r"no site's bundle.*sites/synthetic-a"):
        pflfe("segment", phantoms / "new-scan", model=run, output_dir=tmp_path)


def test_a_series_gets_every_result_and_its_psa_density(pflfe, phantoms, model, tmp_path):
    pflfe("segment", phantoms / "new-scan", "--rtstruct", model=model, output_dir=tmp_path, psa="4,5")
    names = {path.name for path in (tmp_path / "new-scan").iterdir()}
    assert names == {"mask.nii.gz", "result.json", "report.html", "seg.dcm", "sr.dcm", "rtstruct.dcm", "overlay"}
    reported = json.loads((tmp_path / "new-scan/result.json").read_text())
    assert reported["psa_density"] == pytest.approx(4.5 / reported["volume_ml"])
    assert "synthetic-new" not in json.dumps(reported)


@pytest.mark.parametrize(
    ("folder", "psa", "words"),
    [("new-scan", "-1", "between"), ("new-scan", "high", "number"), ("sites/synthetic-b", "4", "belongs to one")],
)
def test_a_doubtful_psa_is_refused_before_anything_is_written(pflfe, phantoms, model, tmp_path, folder, psa, words):
    with pytest.raises(SystemExit, match=words):
        pflfe("segment", phantoms / folder, model=model, output_dir=tmp_path / "out", psa=psa)
    assert not (tmp_path / "out").exists()


def test_a_batch_goes_on_past_a_bad_scan_and_sums_up(pflfe, phantoms, model, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/=broken.nii").write_bytes(b"no scan")
    shutil.make_archive(tmp_path / "in/zipped", "zip", phantoms / "new-scan")
    (tmp_path / "summary.csv").write_text("the user's own")
    with pytest.raises(SystemExit, match=r"1 scan\(s\) could not be segmented; 1 were"):
        pflfe("segment", tmp_path / "in", model=model, output_dir=tmp_path)
    bad, good = csv.DictReader((tmp_path / "summary-2.csv").read_text().splitlines())
    assert (bad["scan"], bad["status"], good["scan"]) == ("'=broken", "failed", "zipped")
    reported = json.loads((tmp_path / "zipped/result.json").read_text())
    assert float(good["volume_ml"]) == pytest.approx(reported["volume_ml"], abs=1e-3)
    assert (tmp_path / "summary.csv").read_text() == "the user's own"


def test_an_empty_mask_is_a_result(pflfe, phantoms, model, tmp_path):
    never = {"postprocessing": "{_target_: transforms.Threshold, level: 1}"}
    pflfe("segment", phantoms / "new-scan", model=model, output_dir=tmp_path, psa=4, **never)
    reported = json.loads((tmp_path / "new-scan/result.json").read_text())
    assert (reported["volume_ml"], reported["psa_density"], reported["flags"][0]) == (
        None,
        None,
        "No region segmented.",
    )
    assert reported["flag_codes"] == [each["code"] for each in reported["remarks"]["flags"]] == ["empty", "no_gland"]
    assert (tmp_path / "new-scan/seg.dcm").is_file()


def test_a_new_scan_waits_for_no_package_that_logs_or_plots(run, phantoms, tmp_path):
    words = ["segment", str(phantoms / "new-scan"), "--model", str(run / "sites/synthetic-b"), "--output_dir", "out"]
    done = python("-c", f"import sys, pflfe.cli; pflfe.cli.main({words}); print(*sys.modules)", cwd=tmp_path)
    assert (tmp_path / "out/new-scan/report.html").is_file(), done.stderr
    assert {"monai", "ignite", "matplotlib", "mlflow", "tensorboard"}.intersection(done.stdout.split()) == {"monai"}
