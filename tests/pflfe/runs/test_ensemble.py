import json
import shutil

import nibabel as nib
import numpy as np
import onnxruntime
import pytest
import torch
from monai.bundle import ckpt_export, onnx_export

from data_prep.sites.datalist import load_site
from pflfe import evaluate, load
from pflfe.clinic.held_out import confidence
from pflfe.clinic.site_model import open_model
from pflfe.networks import Ensemble
from tests.support import ROOT, TINY, flags, python, snapshot

SITE = "sites/synthetic-b"
VIEW = torch.randn(1, 1, 16, 32, 32, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def members(pflfe, two_sites, data, tmp_path_factory):
    """Of other folds, networks and algorithms."""
    other = tmp_path_factory.mktemp("other")
    keys = {"algorithm": "apfl", "architecture": "fcn", "fold": 2, "rounds": 4, "steps_per_round": 10}
    pflfe("train", "prostate", data / "synthetic-b", other, **TINY | keys)
    return [two_sites / SITE, other / SITE]


@pytest.fixture(scope="module")
def joined(pflfe, members, tmp_path_factory):
    pflfe("ensemble", out := tmp_path_factory.mktemp("joined"), *members)
    return out


def test_its_probabilities_are_the_mean_of_its_members(members, joined, phantoms, tmp_path):
    keys = {"config_file": joined / "configs/inference.yaml", "input": phantoms / "new-scan", "output_dir": tmp_path}
    done = python("-m", "monai.bundle", "run", *flags(keys), "--probabilities", "true")
    assert done.returncode == 0, done.stderr
    saved, mask = (nib.load(tmp_path / f"new-scan/{name}.nii.gz") for name in ("probabilities", "mask"))
    np.testing.assert_allclose(
        saved.get_fdata(),
        load(joined, probabilities=True).segment(phantoms / "new-scan").probabilities[..., 0],
        atol=1e-5,
    )
    with torch.no_grad():  # in each look, since each member alone would choose a window of its own
        together, *alone = (open_model(each).network(VIEW).sigmoid() for each in (joined, *members))
    torch.testing.assert_close(together, sum(alone) / 2)
    assert np.array_equal(saved.affine, mask.affine) and mask.get_fdata().any()
    card = json.loads((tmp_path / "new-scan/result.json").read_text())["model"]
    assert [each["fold"] for each in card["descends_from"]] == [0, 2] and card["test_dice"] is None


class Fixed(torch.nn.Module):
    def __init__(self, *probabilities):
        super().__init__()
        self.logits = torch.tensor(probabilities)[None]

    def forward(self, image):
        return self.logits.log() if self.logits.shape[1] > 1 else self.logits.logit()


def test_disagreement_lowers_the_confidence_by_hand():
    def sureness(*members):
        chances = Ensemble([Fixed(each) for each in members], 1)(None).sigmoid()[0].numpy()
        return confidence(chances, chances > 0.5)

    assert sureness([1, 1, 0, 0], [1, 1, 0, 0]) == pytest.approx(1, abs=1e-5)
    assert sureness([1, 1, 0, 0], [1, 1, 0, 0], [1, 0, 1, 0]) == pytest.approx(2 * (5 / 3) / (2 + 2), abs=1e-5)
    softmax = Ensemble([Fixed([0.2], [0.8]), Fixed([0.6], [0.4])], 1)(None).softmax(1)
    assert softmax.flatten().tolist() == pytest.approx([0.4, 0.6])


@torch.no_grad()
def test_it_is_exported(joined, tmp_path):
    files = {
        "meta_file": "configs/metadata.json",
        "config_file": "configs/inference.yaml",
        "ckpt_file": "models/model.pt",
    }
    files = {key: str(joined / name) for key, name in files.items()}
    ckpt_export("network_def", str(tmp_path / "model.ts"), **files)
    onnx_export("network_def", str(tmp_path / "model.onnx"), **files)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (from_onnx,) = session.run(None, {session.get_inputs()[0].name: VIEW.numpy()})
    for logits in (torch.jit.load(tmp_path / "model.ts")(VIEW), torch.from_numpy(from_onnx)):
        np.testing.assert_allclose(logits.sigmoid(), open_model(joined).network(VIEW).sigmoid(), atol=1e-4)


def test_it_knows_the_cases_of_every_member(joined, data):
    site = load_site(data / "synthetic-b")
    cases = evaluate(joined, site.folder, split="all")["sites"][site.name]["cases"]
    trained = {case.id for fold in (0, 2) for case in site.section("training", fold)}
    assert {case["id"] for case in cases if case.get("seen_in_training")} == trained


def test_the_common_model_and_a_bundle_of_the_first_release_can_be_members(pflfe, two_sites, phantoms, tmp_path):
    pflfe("ensemble", tmp_path / "new", two_sites / "shared", two_sites / SITE)
    assert load(tmp_path / "new").segment(phantoms / "new-scan").labels.any()
    pflfe("ensemble", tmp_path / "old", *ROOT.glob("tests/format1/stored/finished/sites/*"))
    assert evaluate(tmp_path / "old", ROOT / "tests/format1/stored/data")["dice_acli"] > 0.7


def test_what_cannot_be_joined_is_named_and_nothing_is_written(pflfe, members, joined, data, tmp_path):
    finer = shutil.copytree(members[1], tmp_path / "finer")
    config = finer / "configs/inference.yaml"
    config.write_text(config.read_text().replace("image_size: 32", "image_size: 48"))
    before = snapshot(members[0])
    for words, message in (
        ((tmp_path / "out", members[0], finer), "differ in 'image_size'"),
        ((tmp_path / "out", members[0], members[0]), "the same weights"),
        ((tmp_path / "out", members[0]), "at least two"),
        ((*members, joined), "is not empty"),
        ((tmp_path / "out", joined, members[0]), "an ensemble already"),
    ):
        with pytest.raises(SystemExit, match=message):
            pflfe("ensemble", *words)
    assert not (tmp_path / "out").exists() and snapshot(members[0]) == before
    with pytest.raises(SystemExit, match="is an ensemble"):
        pflfe("train", "prostate", data, tmp_path / "out", start_from=joined, **TINY)
