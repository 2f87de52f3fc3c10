"""The real configs, at a tiny size."""

import json
import re

import nibabel as nib
import numpy as np
import pytest
import torch
from PIL import Image

from data_prep.storage import write_text
from pflfe.catalog import training_configs
from pflfe.config.load import load_files
from pflfe.evaluation.metrics import dice
from tests.federations import same
from tests.support import ROOT, TINY, eye, flags, oblique_affine, python, save_picture, save_volume, slow_but

LEARN = TINY | {"rounds": 5, "steps_per_round": 40, "learning_rate": 0.02}


@pytest.mark.parametrize("preset", slow_but("cpu", "train", "paper"))
@pytest.mark.parametrize("task", ["prostate", "polyp", "fundus"])
def test_every_preset_trains_and_exports(pflfe, prepared, tmp_path, task, preset):
    keys = TINY | {"rounds": 1, "widths": [4, 4, 8, 8], "pretrained": "null"}
    pflfe("train", task, prepared[task], tmp_path, preset=preset, **keys)
    (bundle,) = (tmp_path / "sites").iterdir()
    files = ("LICENSE", "docs/README.md", "configs/metadata.json", "configs/inference.yaml", "models/model.pt")
    assert all((bundle / name).is_file() for name in files)


@pytest.mark.parametrize(
    ("task", "size", "steps"),
    [
        ("prostate", 384, ["Flip horizontal", "Blur", "Flip vertical"]),
        ("polyp", 256, ["ColourJitter", "Grey", "Flip horizontal", "Blur"]),
        ("fundus", 256, ["ColourJitter", "Grey", "Flip horizontal", "Blur"]),
    ],
)
def test_the_paper_preset_is_the_papers_pipeline(task, size, steps):
    config = load_files(training_configs(task, "paper")).content
    declared = [f"{step['_target_']} {step.get('direction', '')}" for step in config["augmentation"]["transforms"]]
    assert [step.removeprefix("transforms.Random").strip() for step in declared] == steps
    assert config["image_size"] == size and not config.get("pretrained")


def test_fundus_scores_both_classes_and_segments_photographs_and_crops(pflfe, prepared, tmp_path, capsys):
    pflfe("train", "fundus", prepared["fundus"], tmp_path / "run", **LEARN)
    classes = json.loads((tmp_path / "run/metrics.json").read_text())["classes"]
    assert classes["disc"]["dice_acli"] > 0.85 and classes["cup"]["dice_acli"] > 0.7
    picture, labels = eye(10)
    top, left = np.argwhere(labels).min(0) - 9
    crop = np.s_[top : top + 46, left : left + 44]
    save_picture(picture, tmp_path / "in/whole.jpg")
    save_picture(picture[crop], tmp_path / "in/crop.png")
    (tmp_path / "in/bad.png").write_bytes(b"no picture")
    with pytest.raises(SystemExit, match=r"1 scan.*could not be segmented; 2 were"):
        pflfe("segment", tmp_path / "in", model=tmp_path / "run/sites/fundus", output_dir=tmp_path / "out")
    assert "bad.png" in capsys.readouterr().err
    for name, truth in (("whole", labels), ("crop", labels[crop])):
        mask = np.asarray(Image.open(tmp_path / "out" / name / "mask.png"))
        assert mask.shape == truth.shape and set(np.unique(mask)) == {0, 128, 255}
        assert ((mask > 0) != (truth > 0)).sum() < 0.3 * (truth > 0).sum()


def write_abdomens(folder):
    labels = np.zeros((40, 40, 4), np.uint8)
    labels[6:22, 8:32], labels[10:18, 14:26], labels[27:36, 14:28] = 1, 2, 5
    grid = oblique_affine(spacing=(9, 9, 5))
    for seed in range(8):
        image = np.array([0, 300, 700, 0, 0, -400])[labels] + np.random.default_rng(seed).normal(0, 20, labels.shape)
        site, mask = ("north", labels) if seed < 4 else ("south", np.where(labels == 2, 1, labels))
        save_volume(image, folder / f"archive/{site}/ct{seed}.nii.gz", grid)
        save_volume(mask, folder / f"archive/{site}/ct{seed}_mask.nii.gz", grid)
    save_volume(image, folder / "scan.nii.gz", grid)
    return labels


def write_lesions(folder):
    """The lesion shows in the second channel alone, which has a coarser grid."""
    fine = oblique_affine(spacing=(4, 4, 4))
    for seed in range(7):
        rng = np.random.default_rng(seed)
        coarse = np.zeros((20, 20, 4), np.uint8)
        coarse[(top := rng.integers(2, 12)) : top + 6, (left := rng.integers(2, 12)) : left + 6] = 1
        mask, name = coarse.repeat(2, 0).repeat(2, 1), f"lesions/imagesTr/case{seed}" if seed else "new"
        to_fine = nib.affines.from_matvec(np.diag([2, 2, 1]), [0.5, 0.5, 0])
        save_volume(rng.normal(500, 50, mask.shape), folder / f"{name}_0000.nii.gz", fine)
        save_volume(rng.normal(1500, 50, coarse.shape) - 700.0 * coarse, folder / f"{name}_0001.nii.gz", fine @ to_fine)
        save_volume(mask, folder / (f"lesions/labelsTr/case{seed}.nii.gz" if seed else "truth.nii.gz"), fine)
    return nib.load(folder / "truth.nii.gz").get_fdata()


def test_the_page_on_your_own_task(pflfe, tmp_path, monkeypatch):
    """A block of YAML is the file that its first line names."""
    page, abdomen, lesion = (
        (ROOT / "docs/your-own-task.md").read_text(),
        write_abdomens(tmp_path),
        write_lesions(tmp_path),
    )
    monkeypatch.chdir(tmp_path)
    for block in re.findall(r"```(?:yaml|sh)\n(.*?)```", page, re.DOTALL):
        if named := re.match(r"# (\S+)\n", block):
            write_text(tmp_path / named[1], block)
        for command in re.findall(r"(?m)^pflfe (.*)", block):
            small = {"widths": [8, 16]} | ({"patch_size": [4, 32, 32], "batch_size": 2} if "3d" in command else {})
            small |= {"rounds": 9} if "runs/abdomen " in command else {}  # south has its tumours from north alone
            pflfe(*command.split(), **LEARN | small if command.startswith("train") else {})
    for folder in ("results", "results-south", "results-3d"):
        predicted = nib.load(tmp_path / folder / "scan/mask.nii.gz").get_fdata()
        assert min((predicted[abdomen == theirs] == ours).mean() for ours, theirs in ((1, 1), (2, 2), (3, 5))) > 0.6
    assert "not checked at this one: tumour" in (tmp_path / "results-south/scan/result.json").read_text()
    assert dice(nib.load(tmp_path / "results/new_0000/mask.nii.gz").get_fdata() > 0, lesion > 0) > 0.8
    assert not re.search(
        r"(?i)\bpsa\b|prostate|flip", (tmp_path / "runs/abdomen/sites/north/configs/inference.yaml").read_text()
    )
    assert not re.search(r"(?i)prostate|flip|largest|crop", (tmp_path / "runs/abdomen/run.json").read_text())
    keys = TINY | {"config_file": "abdomen/configs/train.yaml", "dataset_dir": "data/abdomen", "output_dir": "by-monai"}
    done = python("-m", "monai.bundle", "run", *flags(keys), cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    pflfe("train", "./abdomen", "data/abdomen", "by-ours", **TINY)
    assert same(*(torch.load(f"{run}/sites/north/models/model.pt") for run in ("by-monai", "by-ours")))


def test_a_task_on_pictures_needs_only_its_classes(pflfe, prepared, tmp_path):
    task = {"name": "eye", "kind": "picture", "classes": [{"name": "disc"}, {"name": "cup", "inside": "disc"}]}
    write_text(tmp_path / "eye/configs/train.yaml", json.dumps({"extends": "picture/configs/train.yaml", "task": task}))
    pflfe("train", tmp_path / "eye", prepared["fundus"], tmp_path / "run", preset="cpu", **LEARN)
    assert json.loads((tmp_path / "run/metrics.json").read_text())["classes"]["disc"]["dice_acli"] > 0.7
