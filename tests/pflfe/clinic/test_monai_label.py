"""MONAI Label gives the mask of `pflfe segment`. `make test-monai-label` installs it and runs this."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

import pflfe
from data_prep.sites.datalist import load_site
from tests.pflfe.test_bundles import LEARN, eye
from tests.programs import free_port, wait_for
from tests.support import ROOT, save_picture

pytestmark = pytest.mark.slow


@pytest.fixture
def apps(tmp_path):
    """With a stand-in for torchvision, of which MONAI Label imports two functions that no inference calls."""
    (tmp_path / "apps/torchvision").mkdir(parents=True)
    (tmp_path / "apps/torchvision/utils.py").write_text("make_grid = save_image = None")
    return tmp_path / "apps"


@pytest.fixture
def task_of(apps, monkeypatch):
    monkeypatch.syspath_prepend(apps)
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


def test_the_server_starts_as_the_manual_says(apps, run, data, tmp_path):
    commands = re.search(r"```sh\n(monailabel apps.*?)\n```", (ROOT / "docs/monai.md").read_text(), re.DOTALL)[1]
    bundle = shutil.copytree(run / "sites/synthetic-b", tmp_path / "run/sites/north")
    (tmp_path / "scans").mkdir()
    scan = shutil.copy(load_site(data / "synthetic-b").cases[0].image, tmp_path / "scans/scan.nii.gz")
    port, log = free_port(), tmp_path / "server.log"
    with log.open("w") as output:
        server = subprocess.Popen(
            ["sh", "-ec", f"{commands} --port {port}"],
            cwd=tmp_path,
            env={"HOME": str(tmp_path), "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"},
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        wait_for(lambda: "Uvicorn running" in log.read_text() or server.poll() is not None)
        assert f"running on http://127.0.0.1:{port}" in log.read_text()
        with urlopen(f"http://127.0.0.1:{port}/infer/north?image=scan&output=image", b"", timeout=120) as answer:
            (theirs := tmp_path / "theirs.nii.gz").write_bytes(answer.read())
    finally:
        if server.poll() is None:
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()
    ours = pflfe.load(bundle).segment(scan).save(tmp_path / "ours") / "mask.nii.gz"
    theirs, ours = (sitk.GetArrayFromImage(sitk.ReadImage(path)) for path in (theirs, ours))
    assert np.array_equal(theirs, ours) and ours.any()
