"""A site's bundle under MONAI's own tools."""

import json
import shutil

import nibabel as nib
import numpy as np
import pytest
import torch
from monai import bundle

import pflfe
from pflfe.networks import SegmentationNetwork
from tests.federations import same
from tests.support import ROOT


@pytest.fixture
def site(run, tmp_path):
    return shutil.copytree(run / "sites/synthetic-b", tmp_path / "moved")


@pytest.mark.parametrize("name", ["inference.yaml", "inference.json"])
def test_it_has_the_properties_of_an_inference_bundle(site, name):
    workflow = bundle.create_workflow(config_file=str(site / "configs" / name), workflow_type="inference")
    assert workflow.check_properties() == []


def test_so_has_the_config_that_the_tasks_extend():
    files = {"config_file": "base/configs/inference.yaml", "meta_file": "prostate/configs/metadata.json"}
    paths = {name: str(ROOT / "bundles" / path) for name, path in files.items()}
    assert bundle.create_workflow(**paths, workflow_type="inference").check_properties() == []


def test_a_tasks_config_runs_a_sites_model_with_the_numbers_that_it_takes(site, phantoms, tmp_path):
    keys = {"bundle_root": str(site), "input": str(phantoms / "new-scan"), "output_dir": str(tmp_path / "out")}
    bundle.run(config_file=str(ROOT / "bundles/prostate/configs/inference.yaml"), psa=4, **keys)
    assert json.loads((tmp_path / "out/new-scan/result.json").read_text())["psa"] == 4


def test_load_returns_the_trained_network(site):
    network = bundle.load(site.name, bundle_dir=site.parent, workflow_type="inference", device="cpu")
    assert isinstance(network, SegmentationNetwork)
    assert same(network.state_dict(), torch.load(site / "models/model.pt"))


def test_every_config_follows_an_edit_of_inference_yaml(site, phantoms, data, tmp_path):
    scan, config = str(phantoms / "new-scan"), site / "configs/inference.yaml"
    before = pflfe.load(site).segment(scan).labels
    config.write_text(config.read_text().replace("level: 0.5", "level: 0.7"))
    edited = pflfe.load(site).segment(scan).labels
    assert 0 < edited.sum() < before.sum()
    task = ROOT / "bundles/prostate/configs"
    for number, (file, keys) in enumerate(
        [(config, {}), (config.with_suffix(".json"), {}), (task / config.name, {"bundle_root": str(site)})]
    ):
        bundle.run(config_file=str(file), input=scan, output_dir=str(tmp_path / str(number)), **keys)
        assert np.array_equal(nib.load(tmp_path / f"{number}/new-scan/mask.nii.gz").dataobj, edited)
    bundle.run(config_file=str(site / "configs/evaluate.yaml"), dataset_dir=str(data), output_dir=str(tmp_path))
    scores = json.loads((tmp_path / "metrics.json").read_text())
    assert scores["sites"] == pflfe.evaluate(site, data)["sites"]
    assert scores["sites"]["synthetic-b"]["dice"] != scores["model"]["test_dice"]


@pytest.mark.parametrize("name", ["inference.yaml", "inference.json", "evaluate.yaml"])
def test_a_mistyped_key_gets_one_line(site, name):
    with pytest.raises(SystemExit, match=r"Unknown key 'devise'\. Did you mean 'device'"):
        bundle.run(config_file=str(site / "configs" / name), devise="cpu")
