"""The commands and examples of release 0.2.0's manual keep working, at a tiny size. These tests stay for good."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import transforms
from pflfe import networks
from tests.support import ROOT, TINY, flags, python, save_volume

STORED = Path(__file__).with_name("stored")
SMALL = flags(TINY | {"rounds": 1})


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", Path("docs", page).read_text(), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True) for line in lines if line.startswith(("pflfe ", "python -m monai"))]


def carry_out(pflfe, words):
    if words[0] == "python":
        done = python(*words[1:], *(SMALL if words[3] == "run" else []), cwd=Path.cwd())
        assert done.returncode == 0, done.stderr
        return
    extra = {"train": SMALL, "compare": [*SMALL, "--algorithms", "pflfe", "--workers", "1"]}
    pflfe(*words[1:], *extra.get(words[1], []))


def test_the_readme(pflfe):
    shutil.make_archive("scan", "zip", "scan")
    for words in commands("README.md"):
        if words[1] != "serve":  # it never ends; test_stored.py opens its store
            carry_out(pflfe, words)
    assert Path("results/scan-2/seg.dcm").is_file() and Path("comparison/comparison.html").is_file()


@pytest.mark.parametrize("bundles", [STORED / "bundles", ROOT / "bundles"], ids=["old bundle", "today's"])
def test_the_page_on_training(pflfe, bundles):
    shutil.rmtree("bundles")
    shutil.copytree(bundles, "bundles")
    shutil.move("data", "prepared")
    shutil.copytree("prepared", "data/prostate")
    shutil.copytree("prepared/south", "data/new-site")
    ours, monais, adapt, _compare = commands("training.md")
    carry_out(pflfe, ours)
    shutil.move("runs", "first")
    carry_out(pflfe, monais)
    torch.testing.assert_close(
        *(torch.load(f"{runs}/prostate/sites/north/models/model.pt") for runs in ("first", "runs")), rtol=0, atol=0
    )
    carry_out(pflfe, adapt)
    assert Path("runs/new-site/sites/new-site/models/model.pt").is_file()


def test_the_page_on_new_scans_with_an_old_bundle(pflfe, monkeypatch):
    from monai import bundle

    shutil.copytree("finished", "runs/prostate")
    shutil.rmtree("results")
    segment, *exports = commands("clinic.md")
    carry_out(pflfe, segment)
    assert Path("results/scan/sr.dcm").is_file()
    monkeypatch.chdir("runs/prostate/sites/north")
    files = {"config_file": "configs/inference.yaml", "meta_file": "configs/metadata.json"}
    for _, _, _, command, network, _, *options in exports:
        keys = {flag[2:]: value for flag, value in zip(options[::2], options[1::2], strict=True)}
        getattr(bundle, command)(network, **files, **keys)
    assert Path("models/model.ts").is_file() and Path("models/model.onnx").is_file()


@pytest.mark.parametrize("task", ["prostate", "bundles/prostate"])
def test_the_page_on_extending(pflfe, monkeypatch, task):
    Path("mine.py").write_text("\n".join(blocks("extending.md", "python")))
    Path("mine.yaml").write_text(*blocks("extending.md", "yaml"))
    monkeypatch.syspath_prepend(".")
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    pflfe("train", task, "data", "run", *SMALL, preset="mine.yaml", algorithm="mine.SharedStem", rate_factor=0.5)
    first, second = (torch.load(f"run/sites/{site}/models/model.pt") for site in ("north", "south"))
    assert {name.rpartition(".")[0] for name in first if torch.equal(first[name], second[name])} == {"encoder.stem"}
    pflfe("train", task, "data", "other", *SMALL, preset="mine.yaml", algorithm="mine.SharedStem", rate_factor=2)
    assert not torch.equal(
        torch.load("other/sites/north/models/model.pt")["decoder.last.bias"], first["decoder.last.bias"]
    )
    del sys.modules["mine"]


@pytest.mark.parametrize("bundles", [STORED / "bundles", ROOT / "bundles"], ids=["old bundle", "today's"])
def test_the_page_on_your_own_task(pflfe, bundles):
    config = shutil.copytree(bundles / "prostate", Path("abdomen")) / "configs/train.yaml"
    keys = yaml.safe_load(config.read_text()) | yaml.safe_load("".join(blocks("your-own-task.md", "yaml")))
    config.write_text(yaml.safe_dump(keys, sort_keys=False))
    shutil.rmtree("archive")
    labels = np.zeros((20, 20, 4), np.uint8)
    labels[3:11, 4:16], labels[5:9, 7:13], labels[13:18, 7:14] = 1, 2, 5
    for seed in range(4):
        image = 100.0 * labels + np.random.default_rng(seed).normal(0, 20, labels.shape)
        for voxels, name in (
            (image, f"archive/north/ct{seed}"),
            (labels, f"archive/north/ct{seed}_mask"),
            (image, "scan"),
        ):
            save_volume(voxels, Path(f"{name}.nii.gz"), np.diag([15, 15, 30, 1.0]))
    shutil.rmtree("results")
    for words in commands("your-own-task.md"):
        carry_out(pflfe, words)
    assert "spleen_volume_ml" in Path("results/scan/result.json").read_text()


def test_the_components_keep_their_names_and_calls():
    assert set(transforms.__all__) >= {
        *("CentreCrop", "CloserLook", "KeepLargest", "PadToSquare", "Resize", "Standardise", "Threshold", "ToSlices"),
        *(f"Random{name}" for name in ("Affine", "BiasField", "Blur", "ColourJitter", "Flip", "Gamma", "Grey")),
        *("RandomIntensity", "RandomNoise"),
    }
    assert set(networks.__all__) >= {
        *("Calibrated", "DiceCrossEntropy", "Mixture", "Muon", "Routed", "SegmentationNetwork", "SliceInferer"),
        "build_network",
    }
    kept = transforms.KeepLargest()(transforms.Threshold(0.5)(np.array([[[0.9, 0.2, 0.7, 0.6]]])))
    assert isinstance(kept, np.ndarray) and kept.tolist() == [[[0, 0, 0.7, 0.6]]]
    assert networks.SliceInferer(1)(torch.zeros(1, 5, 4, 4), lambda batch: batch[:, :1]).eq(0.5).all()
    sample = {"image": torch.ones(1, 40, 20, 3), "affine": np.diag([1, 1, 3, 1.0]), "undo": ()}
    for step in (transforms.ToSlices(), transforms.CentreCrop(30), transforms.PadToSquare(), transforms.Resize(60)):
        sample = step(sample)
    assert sample["image"].shape == (1, 3, 60, 60) and float(sample["image"].mean()) == pytest.approx(2 / 3)
