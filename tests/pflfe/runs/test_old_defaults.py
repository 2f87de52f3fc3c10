import json

import pytest
import torch

from pflfe.catalog import training_configs
from pflfe.config import Config
from pflfe.runs.folder import DEFAULTS, Record, RunFolder
from pflfe.runs.keys import check_training, recorded_keys
from pflfe.runs.old_defaults import keep_old_defaults

RESNET, DINO = "timm/resnet18.a1_in1k", "facebook/dinov2-small"


def kept(run=None, task="polyp", **keys):
    config = Config.load(training_configs(str(task), "cpu"), keys)
    keep_old_defaults(config, run)
    return config.content


def finished(run, **record):
    """A run of the polyp bundle's cpu preset, from before DINOv2 and the projector."""
    old = Config.load(training_configs("polyp", "cpu_resnet18"), {"projector_weight": 0, "correction_memory": 0})
    (run / "run.json").write_text(json.dumps({"config": recorded_keys(old.content), **record}))
    (run / "metrics.json").touch()
    return recorded_keys(old.content)


def test_an_earlier_run_keeps_all_its_keys_but_those_that_are_given(tmp_path, capsys):
    stored = finished(tmp_path)
    assert recorded_keys(kept(tmp_path)) == stored and "earlier defaults" in capsys.readouterr().out
    assert kept(tmp_path, rounds=20)["rounds"] == 20 != stored["rounds"]
    assert kept(tmp_path, overwrite=True)["pretrained"] == DINO


def test_so_does_a_run_of_a_bundle_that_extends_ours(tmp_path):
    stored = finished(tmp_path)
    (tmp_path / "own/configs").mkdir(parents=True)
    (tmp_path / "own/configs/train.yaml").write_text("extends: polyp/configs/train.yaml")
    assert recorded_keys(kept(tmp_path, tmp_path / "own")) == stored


def test_so_does_a_coordinators_unfinished_run_until_it_is_overwritten(tmp_path):
    old = recorded_keys(Config.load(training_configs("prostate"), {"rounds": 200}).content)
    (tmp_path / "run.json").write_text(json.dumps({"config": old, "defaults": 1}))
    (tmp_path / "rounds.jsonl").touch()
    for overwrite, rounds in ((False, 200), (True, 50)):
        RunFolder(tmp_path).claim(Record(old, {}), overwrite=overwrite)
        keep_old_defaults(config := Config.load(training_configs("prostate")), tmp_path)
        assert config.content["rounds"] == rounds


def test_a_run_under_todays_defaults_lends_none(tmp_path):
    finished(tmp_path, defaults=DEFAULTS)
    assert kept(tmp_path) == kept()


@pytest.mark.parametrize(
    ("keys", "encoder", "weights"),
    [
        ({}, "dinov2_small", DINO),
        ({"encoder": "resnet18"}, "resnet18", RESNET),
        ({"encoder": "ResNet-18"}, "ResNet-18", RESNET),
        ({"pretrained": RESNET}, "resnet18", RESNET),
        ({"pretrained": None}, "resnet18", None),
        ({"pretrained": None, "encoder": "dinov2_small"}, "dinov2_small", None),
        ({"pretrained": None, "encoder": "plain"}, "plain", None),
        ({"pretrained": "resnet.pt"}, "resnet18", "resnet.pt"),
        ({"pretrained": "dino.pt"}, "dinov2_small", "dino.pt"),
        ({"start_from": "old"}, "resnet18", RESNET),
    ],
)
def test_what_used_to_mean_resnet18_still_does(tmp_path, monkeypatch, keys, encoder, weights):
    monkeypatch.chdir(tmp_path)
    for name, tensor in (("resnet.pt", "conv1.weight"), ("dino.pt", "embeddings.cls_token")):
        torch.save({tensor: torch.zeros(1)}, name)
    (tmp_path / "old/sites/north/configs").mkdir(parents=True)
    (tmp_path / "old/sites/north/configs/inference.yaml").write_text("encoder: resnet18\nimage_size: 128")
    content = kept(**keys)
    assert (content["encoder"], content["pretrained"]) == (encoder, weights)
    assert content["image_size"] == (128 if "start_from" in keys else 224)


def test_a_key_counts_as_given_when_a_part_of_it_is():
    assert kept(encoder="resnet18")["checks"]["min_confidence"] == 0.8
    assert kept(encoder="resnet18", **{"checks::min_confidence": 0.88})["checks"]["min_confidence"] == 0.88


def test_so_does_a_key_of_the_users_own_preset(tmp_path):
    (tmp_path / "own.yaml").write_text("encoder: resnet18\nfirst_stride: 2")
    config = Config.load(training_configs("polyp", str(tmp_path / "own.yaml")))
    keep_old_defaults(config, None)
    assert (config.content["pretrained"], config.content["first_stride"]) == (RESNET, 2)


@pytest.mark.parametrize(("written", "name"), [("ResNet-18", "resnet18"), ("DINOv2-small", "dinov2_small")])
def test_an_encoder_is_recorded_under_one_spelling(written, name):
    config = Config.load(training_configs("polyp"), {"encoder": written})
    check_training(config)
    assert config.content["encoder"] == name
