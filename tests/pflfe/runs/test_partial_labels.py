"""One site drew the zones, and another only the gland."""

import json
import shutil

import nibabel as nib
import numpy as np
import pydicom
import pytest
import torch

import pflfe as api
from data_prep.sites.prepare import prepare
from pflfe.algorithms import ALGORITHMS
from pflfe.evaluation.metrics import dice
from tests.federations import make_sites, same
from tests.flare import Wired, with_their_secrets
from tests.programs import call
from tests.support import BELIEVED, ROOT, TINY, ZONES, flags, python

LEARN = TINY | BELIEVED | {"rounds": 20, "steps_per_round": 8, "batch_size": 3, "learning_rate": 0.03}
LEARN |= {"widths": [8, 16, 16], "image_size": 96}
INNER = ["peripheral_zone", "transition_zone"]


@pytest.fixture(scope="module")
def zoned(phantoms, tmp_path_factory):
    folder = tmp_path_factory.mktemp("zones")
    shutil.copytree(phantoms / "sites/synthetic-a", folder / "archive/zones")
    (shutil.copytree(phantoms / "sites/synthetic-b", folder / "archive/gland") / "site.yaml").write_text(
        "drawn: [prostate]"
    )
    assert not prepare(ZONES, folder / "archive", folder / "data").faults
    return folder / "data"


def test_a_site_that_drew_the_gland_gets_zones_and_is_told_that_they_are_unchecked(zoned, phantoms, tmp_path, capsys):
    scores = api.train("prostate_zones", zoned, tmp_path / "run", **LEARN)
    assert "gland did not draw peripheral_zone or transition_zone" in capsys.readouterr().out
    assert list(scores["sites"]["gland"]["classes"]) == ["prostate"]
    assert scores["sites"]["gland"]["dice"] == scores["sites"]["gland"]["classes"]["prostate"] > 0.75
    assert scores["classes"]["transition_zone"]["dice_acli"] == scores["sites"]["zones"]["classes"]["transition_zone"]
    result = api.load(tmp_path / "run/sites/gland").segment(phantoms / "new-scan", psa=6)
    truth = np.asarray(nib.load(phantoms / "new-scan-truth.nii.gz").dataobj)
    assert dice(result.labels == 2, truth == 1) > 0.6 and dice(result.labels == 3, truth == 2) > 0.4
    values = result.measurements
    assert values["volume_ml"] == pytest.approx(sum(values[f"{name}_volume_ml"] for name in INNER))
    assert values["transition_zone_psa_density"] == pytest.approx(6 / values["transition_zone_volume_ml"])
    out = result.save(tmp_path / "result")
    codes = [
        each.SegmentedPropertyTypeCodeSequence[0].CodeValue for each in pydicom.dcmread(out / "seg.dcm").SegmentSequence
    ]
    assert codes == ["41216001", "279706003", "399384005"]
    report = call("dsrdump", "+Pl", out / "sr.dcm")[1]
    assert all(
        "not checked at this one: peripheral zone" in text for text in (report, (out / "report.html").read_text())
    )
    assert not [
        line
        for name in ("seg", "sr")
        for line in call("dciodvfy", out / f"{name}.dcm")[1].splitlines()
        if line.startswith("Error")
    ]


def test_an_algorithm_that_shares_too_little_says_so_first_and_reports_no_zones(zoned, phantoms, tmp_path):
    config = ROOT / "bundles/prostate_zones/configs/train.yaml"
    keys = TINY | {"config_file": config, "dataset_dir": zoned, "output_dir": tmp_path, "algorithm": "pflfe"}
    done = python("-m", "monai.bundle", "run", *flags(keys | {"steps_per_round": 60}))
    assert done.returncode == 0, done.stderr
    assert "Site gland: it did not draw peripheral_zone or transition_zone, and will get no model" in done.stderr
    result = api.load(tmp_path / "sites/gland").segment(phantoms / "new-scan", psa=6)
    assert result.labels.max() == 1 and result.measurements["transition_zone_volume_ml"] is None
    out = result.save(tmp_path / "result")
    assert len(pydicom.dcmread(out / "seg.dcm").SegmentSequence) == 1
    assert list(json.loads((out / "result.json").read_text())["classes"]) == ["prostate"]
    assert "model of gland lacks peripheral_zone" in api.evaluate(tmp_path, zoned)["warnings"][0]


def test_a_class_that_no_site_drew_is_in_no_model(zoned, tmp_path, capsys):
    api.train("prostate_zones", zoned, tmp_path, sites=["gland"], **TINY)
    assert "no site drew peripheral_zone or transition_zone" in capsys.readouterr().err
    assert json.loads((tmp_path / "sites/gland/models/model.json").read_text())["missing_classes"] == INNER


@pytest.mark.slow
def test_validation_and_the_comparison_leave_out_what_was_not_drawn(pflfe, zoned, tmp_path):
    pflfe("compare", "prostate_zones", zoned, tmp_path, algorithms="local", workers=1, **LEARN | {"rounds": 8})
    assert "gland on prostate; zones on prostate, peripheral" in (tmp_path / "comparison.md").read_text()
    (history,) = tmp_path.glob("runs/*/history.csv")
    rows = np.genfromtxt(history, delimiter=",", names=True, dtype=None, encoding="utf-8")
    assert rows[rows["site"] == "gland"]["validation_dice"][-1] > 0.7  # undrawn zones would hold it to a third, or two


def test_each_algorithm_knows_whether_it_shares_enough():
    algorithms = {name: kind() for name, kind in ALGORITHMS.items()}
    too_little = {
        name for name, each in algorithms.items() if not each.teaches_undrawn_classes(make_sites(each, "a")[0])
    }
    assert too_little == {"local", "fedper", "fedrep", "lc_fed", "pflfe", "fc_pflfe"}


@pytest.mark.parametrize("sites", [["gland", "zones"], ["gland"]])
@pytest.mark.slow
def test_across_hospitals_it_ends_as_in_one_process(pflfe, zoned, tmp_path, sites, one_thread):
    Wired(zoned, tmp_path, task="prostate_zones", names=sites).conduct()
    pflfe("train", "prostate_zones", zoned, with_their_secrets(tmp_path, tmp_path / "local"), sites=sites, **TINY)
    local, remote = (tmp_path / f"{run}/sites/gland/models" for run in ("local", "gland"))
    assert same(torch.load(local / "model.pt"), torch.load(remote / "model.pt"))
    assert (local / "model.json").read_text() == (remote / "model.json").read_text()
