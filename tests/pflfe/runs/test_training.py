import csv
import json
import shutil
import subprocess
import sys
import time

import pytest
import torch
from matplotlib.figure import Figure

from data_prep.storage import exclusive
from pflfe.federation.checkpoints import Checkpoints
from tests.federations import same
from tests.support import ROOT, TINY, flags, python, snapshot

CONFIGS = ROOT / "bundles/prostate/configs"
LONGER = TINY | {"rounds": 8}


def models(run):
    paths = sorted(run.glob("sites/*/models/model.pt"))
    assert len(paths) == 3
    return {(path.parts[-3], k): v for path in paths for k, v in torch.load(path, weights_only=True).items()}


@pytest.fixture(scope="module")
def unbroken(pflfe, data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    pflfe("train", "prostate", data, folder, **LONGER)
    return folder


def test_a_run_learns_and_leaves_history_and_scores(run):
    metrics = json.loads((run / "metrics.json").read_text())
    assert metrics["dice_acli"] > 0.7 and metrics["format_version"] == 3
    assert {"dice", "hd95_mm", "volume_error_ml"} <= set(metrics["sites"]["synthetic-b"]["cases"][0])
    rows = list(csv.DictReader((run / "history.csv").read_text().splitlines()))
    assert len(rows) == 3 * 8 and all(float(row["spread"]) > 0 for row in rows)
    assert not (run / "cache").exists()


def test_a_run_plots_its_progress(pflfe, data, tmp_path, monkeypatch):
    monkeypatch.setattr("pflfe.runs.history.Figure", Figure)
    pflfe("train", "prostate", data / "synthetic-a", tmp_path, algorithm="pflfe", **TINY)
    assert (tmp_path / "progress.png").read_bytes().startswith(b"\x89PNG")


def test_monais_command_gives_the_same_weights_in_a_folder_named_like_a_number(data, unbroken, tmp_path):
    keys = flags({"config_file": CONFIGS / "train.yaml", "dataset_dir": data, "output_dir": "2024_01"} | LONGER)
    done = python("-m", "monai.bundle", "run", *keys, "--learning_rate", "1e-2", "--overwrite", "false", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert same(models(tmp_path / "2024_01"), models(unbroken))


def test_another_seed_gives_other_weights(pflfe, data, unbroken, tmp_path):
    pflfe("train", "prostate", data, tmp_path, seed=1, **LONGER)
    assert not same(models(tmp_path), models(unbroken))


def test_after_kill_9_it_ends_with_the_same_weights(pflfe, data, unbroken, tmp_path, capsys):
    process = subprocess.Popen([sys.executable, "-m", "pflfe", "train", "prostate", data, tmp_path, *flags(LONGER)])
    while process.poll() is None and len(list(tmp_path.glob("checkpoints/*/round-*.pt"))) < 3:
        time.sleep(0.002)
    process.kill()
    assert process.wait() == -9
    pflfe("train", "prostate", data, tmp_path, **LONGER)
    assert "Resuming" in capsys.readouterr().out
    assert same(models(tmp_path), models(unbroken))
    assert (tmp_path / "metrics.json").read_text() == (unbroken / "metrics.json").read_text()


def test_a_disk_that_fills_between_two_sites_loses_nothing(
    pflfe, data, unbroken, tmp_path, monkeypatch, saving_each_round
):
    save = Checkpoints.save

    def fail(self, site):
        if (site.name, site.round) == ("synthetic-c", 5):
            raise OSError(28, "No space left on device")
        return save(self, site)

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="Free some space"):
        patch.setattr(Checkpoints, "save", fail)
        pflfe("train", "prostate", data, tmp_path, **LONGER)
    pflfe("train", "prostate", data, tmp_path, **LONGER)
    assert same(models(tmp_path), models(unbroken))


def test_a_finished_run_is_left_alone_unless_asked(pflfe, data, unbroken, tmp_path):
    folder = shutil.copytree(unbroken, tmp_path / "run")
    pflfe("train", "prostate", data, folder, **LONGER)
    with pytest.raises(SystemExit, match="'rounds' was 8, and is now 2"):
        pflfe("train", "prostate", data, folder, **TINY)
    assert snapshot(folder) == snapshot(unbroken)
    pflfe("train", "prostate", data, folder, "--overwrite", **TINY)
    assert not same(models(folder), models(unbroken))


def test_a_run_goes_on_from_its_record_after_the_bundle_has_changed(pflfe, data, unbroken, tmp_path, capsys):
    folder = shutil.copytree(unbroken, tmp_path / "run", ignore=shutil.ignore_patterns("metrics.json", "sites"))
    bundle = shutil.copytree(CONFIGS.parent, tmp_path / "bundle")
    changed = (CONFIGS / "train.yaml").read_text().replace("neighbours: 1", "neighbours: 2")
    (bundle / "configs/train.yaml").write_text(changed)
    pflfe("train", bundle, data, folder, **LONGER)
    assert "round 1/" not in capsys.readouterr().out and same(models(folder), models(unbroken))


def test_changed_data_is_refused(pflfe, data, unbroken, tmp_path):
    first, second, *_ = (shutil.copytree(data, tmp_path / "data") / "synthetic-a/labels").iterdir()
    shutil.copy(first, second)
    with pytest.raises(SystemExit, match="other data: synthetic-a changed"):
        pflfe("train", "prostate", tmp_path / "data", unbroken, **LONGER)


def test_two_processes_cannot_share_a_run(pflfe, data, tmp_path):
    with exclusive(tmp_path), pytest.raises(SystemExit, match="another process"):
        pflfe("train", "prostate", data, tmp_path, **TINY)


def test_a_loss_that_is_not_finite_names_site_and_round(pflfe, data, tmp_path):
    with pytest.raises(SystemExit, match=r"Site synthetic-a, round 1: .* not finite"):
        pflfe("train", "prostate", data, tmp_path, learning_rate=1e30, **TINY)
    assert not (tmp_path / "metrics.json").exists()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"round": 3}, "Unknown key 'round'. Did you mean 'rounds'?"),
        ({"algorithm": "fedagv"}, "Unknown algorithm 'fedagv'. Did you mean 'fedavg'?"),
        ({"preset": "cpuu"}, "Unknown preset 'cpuu'. Did you mean 'cpu'?"),
        ({"norm": "bach"}, "Unknown norm 'bach'. Did you mean 'batch'?"),
        ({"rounds": "many"}, "'rounds' must be a whole number, not 'many'."),
        ({"rounds": 0}, "'rounds' must be at least 1, not 0."),
        ({"tau": 2}, "'tau' must lie between 0 and 1, not 2.0."),
    ],
)
def test_a_slip_gets_one_line_and_writes_nothing(pflfe, data, tmp_path, keys, message):
    with pytest.raises(SystemExit) as failure:
        pflfe("train", "prostate", data, tmp_path / "run", **keys)
    assert str(failure.value) == f"error: {message}"
    assert not (tmp_path / "run").exists()


def test_a_slip_under_monais_command_gets_no_traceback(data, tmp_path):
    keys = flags({"config_file": CONFIGS / "train.yaml", "dataset_dir": data, "output_dir": tmp_path, "round": 3})
    done = python("-m", "monai.bundle", "run", *keys)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert done.stderr.splitlines()[-1] == "error: Unknown key 'round'. Did you mean 'rounds'?"
