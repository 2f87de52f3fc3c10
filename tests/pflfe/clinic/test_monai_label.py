"""MONAI Label's own loader gives the mask of `pflfe segment`. `make test-monai-label` installs it and runs this."""

import importlib.util
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

import pflfe
from data_prep.sites.datalist import load_site
from tests.pflfe.test_bundles import LEARN, eye
from tests.support import save_picture

pytestmark = pytest.mark.slow


@pytest.fixture
def task_of(monkeypatch):
    if not importlib.util.find_spec("torchvision"):  # MONAI Label imports two functions of it that no inference calls
        for name in ("torchvision", "torchvision.utils"):
            monkeypatch.setitem(sys.modules, name, SimpleNamespace(make_grid=None, save_image=None, __spec__=None))
    from monailabel.tasks.infer.bundle import BundleInferTask

    return lambda bundle: BundleInferTask(str(bundle), {})


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd"])
def test_a_volume(task_of, run, data, tmp_path, suffix):
    bundle, scan = run / "sites/synthetic-b", str(tmp_path / f"scan{suffix}")
    sitk.WriteImage(sitk.DICOMOrient(sitk.ReadImage(load_site(data / "synthetic-b").cases[0].image), "PIL"), scan)
    task = task_of(bundle)
    assert (task.labels, task.dimension) == ({"prostate": 1}, 3)
    theirs = sitk.ReadImage(task({"image": scan, "device": "cpu"})[0])
    ours = sitk.ReadImage(pflfe.load(bundle).segment(scan).save(tmp_path / "ours") / "mask.nii.gz")
    assert (
        np.array_equal(sitk.GetArrayFromImage(theirs), sitk.GetArrayFromImage(ours))
        and sitk.GetArrayFromImage(ours).any()
    )
    for read in (sitk.Image.GetOrigin, sitk.Image.GetSpacing, sitk.Image.GetDirection):
        assert read(theirs) == pytest.approx(read(ours), abs=1e-4)


def test_a_picture_with_nested_classes_and_a_second_pass(task_of, pflfe, tmp_path):
    for seed in range(6):
        for pixels, folder in zip(eye(seed), ("images", "masks"), strict=True):
            save_picture(pixels, tmp_path / f"north/{folder}/{seed}.png")
    pflfe("prep", "fundus", tmp_path / "north", tmp_path / "data")
    pflfe("train", "fundus", tmp_path / "data", tmp_path / "run", **LEARN)
    bundle, picture = tmp_path / "run/sites/north", save_picture(eye(10)[0], tmp_path / "new.png")
    pflfe("segment", picture, model=bundle, output_dir=tmp_path)
    task = task_of(bundle)
    assert (task.labels, task.dimension) == ({"disc": 1, "cup": 2}, 2)
    theirs = np.asarray(Image.open(task({"image": str(picture), "device": "cpu"})[0]))
    assert np.array_equal(theirs, np.asarray(Image.open(tmp_path / "new/mask.png")) // 127) and theirs.max() == 2
