"""The manual's page, and the bundles that `pflfe new` writes."""

import json
import re

import nibabel as nib
import numpy as np
import pytest
import torch

from data_prep.storage import write_text
from pflfe.catalog import read_task
from pflfe.evaluation.metrics import dice
from tests.federations import same
from tests.organs import write_abdomens, write_lesions
from tests.support import ROOT, TINY, flags, python, save_volume

LEARN = TINY | {"rounds": 5, "steps_per_round": 30, "learning_rate": 0.02, "widths": [8, 16]}


def test_the_page_on_your_own_task(pflfe, tmp_path, monkeypatch):
    """A block of YAML is the file that its first line names."""
    page, abdomen = (ROOT / "docs/your-own-task.md").read_text(), write_abdomens(tmp_path)
    lesion = write_lesions(tmp_path)
    monkeypatch.chdir(tmp_path)
    for block in re.findall(r"```(?:yaml|sh)\n(.*?)```", page, re.DOTALL):
        if named := re.match(r"# (\S+)\n", block):
            write_text(tmp_path / named[1], block)
        for command in re.findall(r"(?m)^pflfe (.*)", block):
            keys = TINY if "runs/flat" in command else LEARN | ({"rounds": 12} if "tumours" in command else {})
            pflfe(*command.split(), **keys if command.startswith("train") else {})
    for folder, values in (("results", {1: 1, 2: 1, 5: 2}), ("results-south", {1: 1, 2: 2, 5: 3})):
        predicted = nib.load(tmp_path / folder / "scan/mask.nii.gz").get_fdata()
        assert min((predicted[abdomen == theirs] == ours).mean() for theirs, ours in values.items()) > 0.6
    assert "not checked at this one: tumour" in (tmp_path / "results-south/scan/result.json").read_text()
    assert dice(nib.load(tmp_path / "results/new_0000/mask.nii.gz").get_fdata() > 0, lesion > 0) > 0.8
    result = json.loads((tmp_path / "results/scan/result.json").read_text())
    low, high = result["spleen_volume_interval_ml"]
    assert low < result["spleen_volume_ml"] < high
    texts = [*tmp_path.glob("runs/abdomen/sites/north/*/*.[jym]*"), tmp_path / "results/scan/result.json"]
    assert not [path for path in texts if re.search(r"(?i)\bpsa\b|prostate", path.read_text())]

    files = ["abdomen/configs/train.yaml", "runs/flat/plan.yaml"]
    keys = {"config_file": files, "dataset_dir": "data/abdomen", "output_dir": "by-monai"}
    done = python("-m", "monai.bundle", "run", *flags(keys), cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert same(*(torch.load(f"{run}/sites/north/models/model.pt") for run in ("by-monai", "runs/flat")))


def test_files_of_several_sequences_bring_a_hint_at_channels(pflfe, tmp_path, capsys):
    for name in ("a_FLAIR", "a_t1c", "a_seg", "b_FLAIR", "b_t1c", "b_seg"):
        save_volume(np.zeros((4, 4, 4), np.int16), tmp_path / f"{name}.nii")
    pflfe("new", tmp_path / "one", source=tmp_path, classes="tumour")
    assert "--channels flair,t1c." in capsys.readouterr().err
    pflfe("new", tmp_path / "both", source=tmp_path, classes="tumour", channels="flair,t1c")
    assert not capsys.readouterr().err


def test_a_task_on_pictures_needs_only_its_classes(pflfe, prepared, tmp_path):
    pflfe("new", tmp_path / "eye", source=prepared["fundus"].with_name("fundus"), classes="disc,cup")
    keys = LEARN | {"encoder": "plain", "widths": [4, 8, 16]}
    pflfe("train", tmp_path / "eye", prepared["fundus"], tmp_path / "run", preset="cpu", **keys)
    assert json.loads((tmp_path / "run/metrics.json").read_text())["classes"]["cup"]["dice_acli"] > 0.6


def test_a_data_set_gives_its_regions_and_channels_and_no_name_becomes_code(pflfe, tmp_path):
    write_lesions(tmp_path)
    source, labels = tmp_path / "lesions", {"background": 0, "$core": [2], "Whole tumour": [1, 2], "ignore": 3}
    with pytest.raises(SystemExit, match="--classes"):
        pflfe("new", tmp_path / "task", source=source)
    write_text(source / "dataset.json", json.dumps({"labels": labels, "channel_names": {"1": "ADC", "0": "T2w"}}))
    pflfe("new", tmp_path / "task", source=source)
    task = read_task(str(tmp_path / "task"))
    assert [(each.name, each.inside) for each in task.classes] == [("whole_tumour", None), ("core", "whole_tumour")]
    assert [each.series.weighting for each in task.channels] == ["T2", "ADC"]
    with pytest.raises(SystemExit, match="holds other files"):
        pflfe("new", tmp_path / "task", source=source)


def test_classes_keep_the_data_sets_values_whatever_order_it_lists_them_in(pflfe, tmp_path):
    write_lesions(tmp_path)
    write_text(tmp_path / "lesions/dataset.json", json.dumps({"labels": {"apex": 2, "background": 0, "base": 1}}))
    pflfe("new", tmp_path / "task", source=tmp_path / "lesions")
    assert read_task(str(tmp_path / "task")).class_names == ["base", "apex"]
