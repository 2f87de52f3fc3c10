"""Voxels that a data set ignores are in no loss and no score, and a site of test cases alone never trains."""

import json
import shutil

import numpy as np
import pytest
import torch
from monai.losses import DiceCELoss

import pflfe as api
from data_prep.sites.datalist import load_site
from pflfe.evaluation.scoring import score_case
from pflfe.networks import DiceCrossEntropy
from pflfe.networks.outputs import loss_on_regions
from pflfe.networks.partial_labels import with_ignored
from pflfe.site.site import Site
from tests.support import FUNDUS, ONE_LOOK, PROSTATE, TINY, oblique_affine, save_volume, volume, write_site


@pytest.mark.parametrize("task", [PROSTATE, FUNDUS])
@pytest.mark.parametrize(("loss", "more"), [(DiceCrossEntropy(), 0), (DiceCELoss(softmax=True), 1)])
def test_no_gradient_reaches_them(task, loss, more):
    labels = torch.zeros(1, len(task.classes), 8, 8)
    labels[..., 2:5, 2:5], labels[..., 6:] = 1, -1
    logits = torch.randn(1, len(task.classes) + more, 8, 8, requires_grad=True)
    loss_on_regions(loss, task)(logits, with_ignored(labels.clamp_min(0), labels)).backward()
    assert not logits.grad[..., 6:].any() and logits.grad[..., :6].all()


def test_they_stay_ignored_from_the_data_set_to_the_batches_and_the_scores(pflfe, tmp_path, monkeypatch):
    mask, affine = np.zeros((14, 12, 6), np.uint8), oblique_affine(spacing=(8, 8, 3))
    mask[4:9, 4:9, :3], mask[:, :, 3:] = 1, 2
    for case in range(3):
        save_volume(volume(case).voxels, tmp_path / f"set/imagesTr/c{case}_0000.nii", affine)
        save_volume(mask, tmp_path / f"set/labelsTr/c{case}.nii", affine)
    (tmp_path / "set/dataset.json").write_text(json.dumps({"labels": {"prostate": 1, "ignore": 2}}))
    pflfe("prep", "prostate", tmp_path / "set", tmp_path / "data")
    case = load_site(tmp_path / "data/set").cases[0]
    assert score_case(lambda _: (mask > 0).astype(np.uint8), case, PROSTATE)["dice"] == 1
    seen, augment = [], Site.augment
    monkeypatch.setattr(Site, "augment", lambda *words: seen.append(batch := augment(*words)) or batch)
    pflfe("train", "prostate", tmp_path / "data", tmp_path / "run", **TINY)
    labels = torch.cat([batch["label"].flatten() for batch in seen if "label" in batch])
    assert labels[labels < 0].unique().tolist() == [-3] and labels.max() > 0.9


def test_a_site_of_test_cases_is_prepared_takes_no_part_and_is_scored(pflfe, data, tmp_path, capsys):
    write_site(tmp_path / "external", range(4))
    rows = [f"case{seed}.nii.gz,case{seed}_segmentation.nii.gz,test" for seed in range(4)]
    (tmp_path / "external/cases.csv").write_text("\n".join(["image,mask,split", *rows]))
    shutil.copytree(data / "synthetic-a", tmp_path / "data/synthetic-a")
    pflfe("prep", "prostate", tmp_path / "external", tmp_path / "data")
    pflfe("train", ONE_LOOK, tmp_path / "data", tmp_path / "run", **TINY)
    assert [path.name for path in (tmp_path / "run/sites").iterdir()] == ["synthetic-a"]
    assert "external has only test cases" in capsys.readouterr().out
    assert len(api.evaluate(tmp_path / "run/shared", tmp_path / "data/external")["sites"]["external"]["cases"]) == 4
