import json
import shutil

import pytest
import torch

from tests.federations import same
from tests.support import TINY, flags, python, snapshot


def test_a_new_site_needs_the_shared_folder_alone_and_both_commands_agree(pflfe, run, data, tmp_path):
    shared = shutil.copytree(run / "shared", tmp_path / "received")
    assert not any(b"synthetic" in content for content in snapshot(shared).values())
    newcomer = shutil.copytree(data / "synthetic-c", tmp_path / "newcomer")
    pflfe("adapt", run, newcomer, tmp_path / "one")
    keys = {"config_file": shared / "configs/adapt.yaml", "dataset_dir": newcomer, "output_dir": tmp_path / "two"}
    done = python("-m", "monai.bundle", "run", *flags(keys), cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    one, two = (torch.load(tmp_path / name / "sites/newcomer/models/model.pt") for name in ("one", "two"))
    member = torch.load(run / "sites/synthetic-a/models/model.pt")
    assert same(one, two)
    assert {name for name in one if torch.equal(one[name], member[name])} >= {
        n for n in one if n.startswith("encoder.")
    }
    assert not torch.equal(one["decoder.head.weight"], member["decoder.head.weight"])
    assert json.loads((tmp_path / "one/metrics.json").read_text())["dice_acli"] > 0.7


def test_a_run_without_a_common_encoder_says_so(pflfe, data, tmp_path):
    pflfe("train", "prostate", data, tmp_path / "run", algorithm="fedbn", **TINY)
    with pytest.raises(SystemExit, match="shares no whole encoder"):
        pflfe("adapt", tmp_path / "run", data / "synthetic-a", tmp_path / "out")
