"""The real configs, at a tiny size."""

import json

import numpy as np
import pytest
from PIL import Image

from pflfe.catalog import training_configs
from pflfe.recipe.resolve import load_files
from tests.support import TINY, eye, save_picture, slow_but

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
