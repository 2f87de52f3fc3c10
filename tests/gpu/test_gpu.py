"""`make test-gpu`. With PFLFE_TEST_DEVICE=cpu these tests run without a GPU, which checks the tests themselves."""

import json
import os
from itertools import islice

import numpy as np
import pytest
import torch

import pflfe as api
from benchmarks import many_classes, throughput
from pflfe.algorithms import ALGORITHMS, FedAvg
from pflfe.devices import find_device
from pflfe.federation.checkpoints import Checkpoints
from pflfe.site import site as site_module
from tests.federations import make_sites
from tests.support import TINY

pytestmark = pytest.mark.gpu
B = "synthetic-b"


@pytest.fixture(scope="module", autouse=True)
def device():
    if asked := os.environ.get("PFLFE_TEST_DEVICE"):
        return asked
    if (found := find_device("auto").type) == "cpu":
        pytest.exit(f"There is no GPU that PyTorch {torch.__version__} can use, so nothing was tested.", 1)
    return found


def scores(run):
    return json.loads((run / "metrics.json").read_text())


@pytest.mark.parametrize(
    "keys",
    [
        *({"algorithm": name} for name in (*ALGORITHMS, "fedavg_ft")),
        {"secure_aggregation": True},
        {"engine": "nvflare", "algorithm": "pflfe"},
        {"labelled_patients": 1},
        {"preset": "cpu", "patch_size": [8, 32, 32]},
    ],
    ids=str,
)
def test_each_way_to_train_ends_with_finite_weights(pflfe, data, tmp_path, device, keys):
    pflfe("train", "prostate", data, tmp_path, **TINY | keys, device=device)
    weights = torch.load(tmp_path / "sites" / B / "models/model.pt")
    assert len(scores(tmp_path)["sites"]) == 3
    assert all(tensor.is_cpu and tensor.isfinite().all() for tensor in weights.values())


def test_a_resumed_run_learns_and_outlines_as_on_the_processor(
    pflfe, data, phantoms, tmp_path, device, monkeypatch, capsys
):
    keys = TINY | {"algorithm": "pflfe", "rounds": 10, "steps_per_round": 10, "learning_rate": 0.02, "device": device}
    keys |= {"optimizer::_target_": "torch.optim.AdamW"}

    def save_until_interrupted(self, site, save=Checkpoints.save):
        if site.round > 1:
            raise KeyboardInterrupt
        return save(self, site)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Checkpoints, "save", save_until_interrupted)
        pflfe("train", "prostate", data, tmp_path, **keys)
    pflfe("train", "prostate", data, tmp_path, **keys)
    assert "after round 1" in capsys.readouterr().out and scores(tmp_path)["dice_acli"] > 0.6
    ours, theirs = (
        api.load(tmp_path / "sites" / B, device=each).segment(phantoms / "new-scan") for each in (device, "cpu")
    )
    assert np.count_nonzero(ours.labels != theirs.labels) < 0.02 * np.count_nonzero(theirs.labels)


def test_batches_that_are_fetched_ahead_are_the_same(device, monkeypatch):
    (site,) = make_sites(FedAvg(), "b", device=device)

    def batches(*, ahead):
        monkeypatch.setattr(site_module, "fetches_ahead", lambda _: ahead)
        return list(islice(site.batches("supervise"), 50))

    if device == "mps":
        pytest.skip("nothing is fetched ahead on MPS")
    for ours, plain in zip(batches(ahead=True), batches(ahead=False), strict=True):
        assert all(torch.equal(ours[key], plain[key]) for key in ("image", "label"))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_two_gpus_train_two_sites_and_then_two_runs_at_once(pflfe, data, tmp_path, capsys):
    pflfe("train", "prostate", data, tmp_path / "run", **TINY, device="cuda")
    assert f"on cuda, {min(torch.cuda.device_count(), 3)} at a time" in capsys.readouterr().out
    assert all(torch.cuda.max_memory_allocated(index) for index in (0, 1))
    pflfe("compare", "prostate", data, tmp_path / "study", **TINY, algorithms="local,fedavg", device="cuda")
    assert "2 run(s), 2 at a time" in capsys.readouterr().out and (tmp_path / "study/comparison.csv").is_file()


def test_forty_classes_train_and_segment(tmp_path, device):
    assert many_classes.cost(tmp_path, (256, 256, 60), 40, device)["segment"]["peak_megabytes"] < 8000


def test_the_benchmark_runs_all_three_loops_on_both_full_size_recipes(data, tmp_path, device, capsys):
    rates = throughput.measure(data, tmp_path, 1, device)
    with capsys.disabled():
        print(json.dumps(rates, indent=1))
    assert [rates[task]["image_size"] for task in ("prostate", "polyp")] == [384, 256]
