"""The config is the program: replacing an id replaces what runs."""

import csv
import json
import shutil
from pathlib import Path

import pytest
import torch
import yaml
from monai.bundle import ConfigParser
from monai.bundle import run as run_bundle

import pflfe
from pflfe.federation import rounds
from tests.federations import same
from tests.flare import SITES, Wired, assert_same_weights, with_their_secrets
from tests.scored import alike
from tests.support import ROOT, TINY, slow_but, snapshot

KEYS = TINY | {"algorithm": "pflfe", "sites": SITES}
TRAIN = str(ROOT / "bundles/prostate/configs/train.yaml")
BOTH = ["image", "label"]
UNET = {"_target_": "UNet", "spatial_dims": 2, "in_channels": 3, "out_channels": 2, "channels": [8, 16], "strides": [2]}


def model(run):
    return torch.load(run / "sites" / SITES[0] / "models/model.pt")


def history(run, column):
    return [float(row[column]) for row in csv.DictReader((run / "history.csv").read_text().splitlines())]


def compose(*steps):
    return {"_target_": "Compose", "transforms": list(steps)}


@pytest.fixture(scope="module")
def usual(data, tmp_path_factory):
    pflfe.train("prostate", data, folder := tmp_path_factory.mktemp("usual"), **KEYS)
    return folder


@pytest.mark.parametrize(
    "keys",
    slow_but(
        {"projector": {"_target_": "torch.nn.LazyLinear", "out_features": 9}},
        {"enhancement_loss": {"_target_": "torch.nn.MSELoss"}},
        {"aggregator": {"_target_": "tests.pflfe.parts.Median"}},
        {"schedule": {"_target_": "tests.pflfe.parts.Frozen"}},
        {"federation::tau": 0.1, "enhance_steps": 3},
    ),
    ids=lambda keys: next(iter(keys)),
)
def test_a_replaced_id_changes_the_weights_alike_under_monai_and_from_python(data, usual, tmp_path, keys):
    pflfe.train("prostate", data, tmp_path / "ours", **KEYS | keys)
    run_bundle(config_file=TRAIN, dataset_dir=str(data), output_dir=str(tmp_path / "monai"), **KEYS | keys)
    assert same(model(tmp_path / "ours"), model(tmp_path / "monai"))
    assert not same(model(tmp_path / "ours"), model(usual))


def test_the_logged_loss_is_the_declared_ones(data, tmp_path):
    pflfe.train("prostate", data, tmp_path, **KEYS, enhancement_loss={"_target_": "tests.pflfe.parts.Constant"})
    assert history(tmp_path, "enhance_loss") == [14] * 4


def test_the_federation_itself_can_be_replaced(data, tmp_path):
    own = yaml.safe_load(Path(TRAIN).read_text())["federation"]
    assert {"@projector", "@enhancement_loss", "@aggregator", "@handlers", "@network_def"} <= set(
        map(str, own.values())
    )
    federation = {"_target_": "tests.pflfe.parts.OwnWorkflow", "output_dir": "@output_dir"}
    assert pflfe.train("prostate", data, tmp_path, federation=federation) == {"ran in": str(tmp_path)}


def test_a_key_reaches_the_federation_from_monais_bare_parser():
    parser = ConfigParser(ConfigParser.load_config_file(TRAIN))
    parser.update({"algorithm": "fedprox", "mu": 0.5})
    federation = parser.get_parsed_content("federation")
    assert (federation.settings.rounds, federation.algorithm.mu) == (50, 0.5)


def test_a_bundle_holds_what_the_federation_was_given(data, tmp_path):
    flipped = compose("@preprocessing", {"_target_": "Flipd", "keys": BOTH, "spatial_axis": 1})
    scores = pflfe.train("prostate", data, tmp_path, **KEYS | {"federation::preprocessing": flipped})
    assert "Flipd" in (tmp_path / "sites" / SITES[0] / "configs/inference.yaml").read_text()
    assert alike(pflfe.evaluate(tmp_path, data)["sites"]) == alike(scores["sites"])


@pytest.mark.slow
def test_a_config_of_monais_parts_learns_and_gives_its_scores_again(data, tmp_path):
    stock = {
        "network_def": UNET,
        "loss": {"_target_": "DiceCELoss", "softmax": True, "to_onehot_y": True},
        "optimizer::_target_": "torch.optim.AdamW",
        "preprocessing": compose(
            {"_target_": "Orientationd", "keys": BOTH, "axcodes": "SPL", "labels": None},
            {"_target_": "Spacingd", "keys": BOTH, "pixdim": [4, 3, 3], "mode": ["bilinear", "nearest"]},
            {"_target_": "ResizeWithPadOrCropd", "keys": BOTH, "spatial_size": [-1, 32, 32]},
            {"_target_": "NormalizeIntensityd", "keys": "image"},
            {"_target_": "Flipd", "keys": BOTH, "spatial_axis": 1},
        ),
        "augmentation": compose(
            {"_target_": "RandAffined", "keys": BOTH, "prob": 0.2, "rotate_range": 0.2},
            {"_target_": "transforms.RandomFlip", "direction": "horizontal"},
        ),
        "inferer": {"_target_": "SlidingWindowInferer", "roi_size": [32, 32]},
        "postprocessing": compose({"_target_": "AsDiscreted", "keys": "pred", "argmax": True}),
    }
    scores = pflfe.train("prostate", data, tmp_path / "run", **KEYS | stock | {"rounds": 8, "steps_per_round": 30})
    assert scores["dice_acli"] > 0.65
    assert alike(pflfe.evaluate(tmp_path / "run", data)["sites"]) == alike(scores["sites"])
    pflfe.train("prostate", data, tmp_path / "lc_fed", **KEYS | stock | {"algorithm": "lc_fed"})
    assert pflfe.evaluate(tmp_path / "lc_fed", data)["algorithm"] == "lc_fed"


def test_monais_network_and_an_own_aggregator_cross_hospitals_and_reach_a_late_one(pflfe, data, tmp_path, one_thread):
    own = {"network_def": UNET, "aggregator": {"_target_": "tests.pflfe.parts.Median"}}
    Wired(data, tmp_path, dict.fromkeys(SITES, own), algorithm="pflfe", **own).conduct()
    pflfe(
        "train",
        "prostate",
        data,
        with_their_secrets(tmp_path, tmp_path / "one"),
        **KEYS | {key: json.dumps(value) for key, value in own.items()},
    )
    assert_same_weights(tmp_path / SITES[0], tmp_path / "one", SITES[0])
    pflfe("adapt", tmp_path / "server", data / "synthetic-b", tmp_path / "late")
    late, member = torch.load(tmp_path / "late/sites/synthetic-b/models/model.pt"), model(tmp_path / "one")
    assert {name for name in late if not torch.equal(late[name], member[name])} == {
        "model.2.conv.weight",
        "model.2.conv.bias",
    }


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"postprocessing": {"_target_": "AsDiscreted", "keys": "pred", "argmax": True}}, "sure prediction"),
        ({"postprocessing": {"_target_": "AsDiscreted", "keys": "mask"}}, "AsDiscreted in 'postprocessing' failed"),
        ({"inferer": {"_target_": "SlidingWindowInferer", "roi_size": [8, 8]}}, "'inferer' failed"),
        ({"preprocessing::transforms::2": {"_target_": "Flipd", "keys": "image"}}, "apart"),
        (
            {"preprocessing::transforms::2": {"_target_": "Lambdad", "keys": "label", "func": "$lambda x: x.flip(2)"}},
            "moves the label",
        ),
        (
            {"preprocessing::transforms::2": {"_target_": "CropForegroundd", "keys": BOTH, "source_key": "label"}},
            "CropForegroundd in",
        ),
        ({"loss": {"_target_": "DiceLoss", "softmax": True}}, "needs 2 channels"),
        ({"network_def": UNET | {"out_channels": 3}}, "a channel per class"),
        ({"projector": {"_target_": "torch.nn.Linear", "in_features": 3, "out_features": 3}}, "trial"),
        ({"handlers": [{"_target_": "torch.nn.Identity"}]}, "attach"),
    ],
)
def test_a_bad_config_fails_before_round_1_and_costs_no_earlier_run(data, usual, tmp_path, monkeypatch, keys, words):
    monkeypatch.setattr(rounds, "play_round", None)
    folder = shutil.copytree(usual, tmp_path / "run")
    with pytest.raises(pflfe.InputError, match=words):
        pflfe.train("prostate", data, folder, **KEYS | keys, overwrite=True)
    assert snapshot(folder) == snapshot(usual)


@pytest.mark.parametrize("algorithm", slow_but("fedavg_ft", "pflfe"))
def test_keys_of_inference_change_without_training_again(data, tmp_path, monkeypatch, algorithm):
    keys = (
        KEYS | {"algorithm": algorithm, "steps_per_round": 20} | ({"finetune_epochs": 1} if "_ft" in algorithm else {})
    )
    before, weights = pflfe.train("prostate", data, tmp_path, **keys), model(tmp_path)
    monkeypatch.setattr(rounds, "play_round", None)
    monkeypatch.setattr("pflfe.runs.site_steps.fine_tune", None)
    changed = {"mirror": "none", "level": 0.2, "postprocessing::transforms::0::level": "@level"}
    after = pflfe.train("prostate", data, tmp_path, **keys | changed)
    assert same(model(tmp_path), weights) and after["dice_acli"] != before["dice_acli"]
    assert alike(pflfe.evaluate(tmp_path, data)["sites"]) == alike(after["sites"])
    with pytest.raises(pflfe.InputError, match="'neighbours' was 1, and is now 0"):
        pflfe.train("prostate", data, tmp_path, **keys, neighbours=0)
    shutil.rmtree(tmp_path / "checkpoints")
    with pytest.raises(pflfe.InputError, match="another config"):
        pflfe.train("prostate", data, tmp_path, **keys, mirror="both")


def test_a_deleted_bundle_is_exported_again(data, usual, tmp_path):
    shutil.rmtree(shutil.copytree(usual, tmp_path / "run") / "sites" / SITES[0])
    pflfe.train("prostate", data, tmp_path / "run", **KEYS)
    assert snapshot(tmp_path / "run/sites") == snapshot(usual / "sites")


def test_one_sites_lost_checkpoints_restart_nobody(data, usual, tmp_path):
    folder = shutil.copytree(usual, tmp_path / "run", ignore=shutil.ignore_patterns("metrics.json", SITES[0]))
    with pytest.raises(pflfe.InputError, match=f"at 2, and {SITES[0]} is not"):
        pflfe.train("prostate", data, folder, **KEYS)
    assert snapshot(folder / "checkpoints" / SITES[1]) == snapshot(usual / "checkpoints" / SITES[1])


@pytest.mark.parametrize("engine", slow_but("local", "nvflare"))
def test_each_rounds_figures_reach_tensorboard_and_mlflow(data, tmp_path, monkeypatch, engine):
    from mlflow import MlflowClient
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    database = f"sqlite:///{tmp_path}/mlflow.db"
    handlers = [
        {"_target_": "monai.handlers.TensorBoardStatsHandler", "log_dir": "boards"},
        {"_target_": "monai.handlers.MLFlowHandler", "tracking_uri": database, "experiment_name": "x"},
    ]
    pflfe.train("prostate", data, "run", **KEYS, handlers=handlers, engine=engine)
    name, losses = f"supervise_loss/{SITES[0]}", history(tmp_path / "run", "supervise_loss")[:2]
    board = EventAccumulator("boards").Reload().Scalars(name)
    client = MlflowClient(database)
    (tracked,) = client.search_runs([client.get_experiment_by_name("x").experiment_id])
    for points in (board, client.get_metric_history(tracked.info.run_id, name)):
        assert [point.step for point in points] == [1, 2]
        assert [point.value for point in points] == pytest.approx(losses)


@pytest.mark.parametrize(
    ("algorithm", "said"),
    [
        ("pflfe", "Only the encoder was shared."),
        ("pflfe_plus", "The whole model was shared. So were tensors of these parts: contrast."),
        ("lg_fedavg", "The whole model was shared."),
        ("local", "Nothing of the model was shared."),
        ("centralized", "The sites' images were pooled."),
        ("fedsm", "The other sites received personal weights of this one."),
    ],
)
def test_the_metadata_says_what_left_the_site(data, tmp_path, algorithm, said):
    pflfe.train("prostate", data, tmp_path, **KEYS | {"algorithm": algorithm})
    description = json.loads((tmp_path / "sites" / SITES[0] / "configs/metadata.json").read_text())["description"]
    assert description.startswith(f"The whole prostate on axial T2 MRI. Trained with {algorithm}. ")
    assert description.endswith(said)
