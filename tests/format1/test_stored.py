"""What release 0.2.0 stored opens whole. These tests, and `stored/`, stay for good."""

import json
import pydoc
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import torch

from pflfe.clinic.site_model import open_model
from pflfe.flare.kits import open_kit
from tests.desk import Desk
from tests.format1.write_fixtures import RUNS
from tests.support import flags, python, snapshot

STORED = Path(__file__).with_name("stored")


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))


def read(path):
    return json.loads(Path(path).read_text())


def assert_same_mask(folder):
    ours, theirs = (nib.load(Path(each, "scan/mask.nii.gz")) for each in (folder, "results"))
    np.testing.assert_array_equal(ours.affine, theirs.affine)
    # Another processor may tip a voxel over.
    assert theirs.get_fdata().sum() > 300 and (ours.get_fdata() != theirs.get_fdata()).sum() <= 1


def test_prepared_data_keeps_its_cases_and_splits_when_one_is_added(pflfe):
    before = read("data/north/datalist.json")
    for suffix in ("", "_segmentation"):
        image = nib.load(f"archive/north/case0{suffix}.nii.gz")
        nib.save(nib.Nifti1Image(np.asarray(image.dataobj)[::-1], image.affine), f"archive/north/new{suffix}.nii.gz")
    pflfe("prep", "prostate", "archive", "data")
    after = read("data/north/datalist.json")
    splits = ("training", "validation", "test")
    assert all(any(case.items() <= now.items() for now in after[split]) for split in splits for case in before[split])
    assert sum(len(after[split]) for split in splits) == 6
    tables = [(root / "data-private/north/cases.csv").read_text().splitlines() for root in (STORED, Path())]
    rows = [{tuple(line.split(",")[:4]) for line in table} for table in tables]
    assert rows[0] < rows[1]


@pytest.mark.parametrize(
    "command",
    [
        f"prostate data interrupted {RUNS['interrupted']}",
        "prostate data interrupted --preset interrupted/run.json",
    ],
    ids=["the same command", "its record"],
)
def test_an_interrupted_run_ends_as_it_would_have(pflfe, command, capsys):
    pflfe("train", *command.split())
    assert "after round 2" in capsys.readouterr().out
    weights = torch.load("interrupted/sites/north/models/model.pt"), torch.load("unbroken-north.pt")
    torch.testing.assert_close(*weights, rtol=0, atol=2e-3)  # bit for bit on the processor that wrote it


def test_a_finished_run_is_left_as_it_is(pflfe, capsys):
    pflfe("train", "prostate", "data", "finished", *RUNS["finished"].split())
    assert "Dice_ACli 0.8256" in capsys.readouterr().out
    Path("finished/.lock").unlink(missing_ok=True)
    assert snapshot(Path("finished")) == snapshot(STORED / "finished")


def test_its_last_checkpoint_gives_its_scores_again(pflfe):
    Path("finished/metrics.json").unlink()
    pflfe("train", "prostate", "data", "finished", *RUNS["finished"].split())
    for site, scores in read(STORED / "finished/metrics.json")["sites"].items():
        (before,), (now,) = scores["cases"], read("finished/metrics.json")["sites"][site]["cases"]
        figures = before["classes"]["prostate"]
        assert {key: now["classes"]["prostate"][key] for key in figures} == pytest.approx(figures, rel=0.02)


def test_its_shared_folder_serves_a_new_site_by_both_commands(pflfe):
    pflfe("adapt", "finished", "data/south", "one", rounds=2)
    keys = {"config_file": "finished/shared/configs/adapt.yaml", "dataset_dir": "data/south", "output_dir": "two"}
    done = python("-m", "monai.bundle", "run", *flags(keys), "--rounds", 2, cwd=Path.cwd())
    assert done.returncode == 0, done.stderr
    encoder = torch.load("finished/shared/models/encoder.pt")
    for run in ("one", "two"):
        model = torch.load(f"{run}/sites/south/models/model.pt")
        assert all(torch.equal(model[f"encoder.{name}"], tensor) for name, tensor in encoder.items())


def test_a_sites_bundle_gives_its_mask_and_figures_by_both_commands(pflfe):
    pflfe("segment", "scan", model="finished/sites/north", output_dir="one", psa=6.5)
    keys = {"config_file": "finished/sites/north/configs/inference.yaml", "input": "scan", "output_dir": "two"}
    done = python("-m", "monai.bundle", "run", *flags(keys), "--psa", 6.5, cwd=Path.cwd())
    assert done.returncode == 0, done.stderr
    before = read("results/scan/result.json")
    for folder in ("one", "two"):
        assert_same_mask(folder)
        now = read(f"{folder}/scan/result.json")
        assert before.keys() <= now.keys() and now["model"] == before["model"]
        for key in ("volume_ml", "psa_density", "confidence", "distance_to_training"):
            assert now[key] == pytest.approx(before[key], rel=0.005)


def test_the_services_store_serves_what_is_done_and_goes_on_with_what_waits():
    desk = Desk(Path("store"), open_model(Path("finished/sites/north")))
    (upload, study), web = sorted(desk.store.jobs(), key=lambda job: job.door, reverse=True), desk.web
    desk.work()
    jobs = {job["id"]: job for job in web.get("/api/jobs").json["jobs"]}
    assert [jobs[job.id]["state"] for job in (upload, study)] == ["done", "done"]
    volumes = [jobs[job.id]["scans"][0]["values"]["volume_ml"] for job in (upload, study)]
    assert volumes == pytest.approx([38.5, 38.5], abs=0.2)
    stored = STORED / "store/jobs" / upload.id / "results/scan/seg.dcm"
    assert web.get(f"/api/jobs/{upload.id}/results/scan/seg.dcm").data == stored.read_bytes()


def test_kits_keep_their_layout_and_the_classes_that_they_allow(pflfe):
    """Kits hold keys and expire, so a new one stands in for an old one, under the old one's cards."""

    layout = read("kit-layout.json")
    pflfe("provision", "federation.yaml", "kits")
    assert set(layout["files"]) <= set(map(str, snapshot(Path("kits"))))
    for path, card in layout["cards"].items():
        Path("kits", path).write_text(json.dumps(card))
        assert open_kit(Path("kits", path).parent, of_a_site=bool(card["site"])).address == "localhost:8002"
    for path, (name,) in layout["allowed_classes"].items():
        assert read(f"kits/{path}")["class_allow_list"] == [name] and isinstance(pydoc.locate(name), type)


@pytest.mark.parametrize(("keys", "limit"), [({}, 0.8), ({"checks::min_confidence": "null"}, None)])
def test_a_run_keeps_its_fixed_confidence_limit_unless_it_is_asked_for_the_other(pflfe, keys, limit):
    pflfe("train", "prostate", "data", "interrupted", *RUNS["interrupted"].split(), **keys)
    assert open_model(Path("interrupted/sites/north")).checks.min_confidence == limit
