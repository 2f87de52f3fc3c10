"""What release 0.4.1 stored opens whole. These tests, and `stored-0.4/`, stay for good."""

import csv
import json
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import torch

import pflfe as api
from pflfe.clinic.site_model import open_model
from tests.desk import Desk
from tests.format1.write_fixtures_0_4 import PATIENTS, RUNS
from tests.pacs import pacs
from tests.support import flags, python, snapshot

STORED = Path(__file__).with_name("stored-0.4")


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))
    for scans in ("archive", "scan"):
        shutil.copytree(STORED.with_name("stored") / scans, scans)


def read(path):
    return json.loads(Path(path).read_text())


def test_prepared_data_keeps_its_cases_and_splits_and_still_fits_its_run(pflfe, capsys):
    pflfe("prep", "prostate", "archive", "data")
    for site in ("north", "south"):
        before, now = (read(root / "data" / site / "datalist.json") for root in (STORED, Path()))
        assert all(before[split] == now[split] for split in ("training", "validation", "test"))
    pflfe("train", "prostate", "data", "finished", *RUNS["finished"].split())
    assert "is finished" in capsys.readouterr().out
    Path("finished/.lock").unlink(missing_ok=True)
    assert snapshot(Path("finished")) == snapshot(STORED / "finished")


@pytest.mark.parametrize("keys", [RUNS["interrupted"], "--preset interrupted/run.json"], ids=["command", "record"])
def test_an_interrupted_run_ends_as_it_would_have(pflfe, keys, capsys):
    pflfe("train", "prostate", "data", "interrupted", *keys.split())
    assert "after round 1" in capsys.readouterr().out
    weights = torch.load("interrupted/sites/north/models/model.pt"), torch.load("unbroken-north.pt")
    torch.testing.assert_close(*weights, rtol=0, atol=2e-3)  # bit for bit on the processor that wrote it


def test_a_finished_run_gives_its_scores_again_and_knows_what_it_learned_from():
    before = read("finished/metrics.json")["dice_acli"]
    assert api.evaluate("finished", "data")["dice_acli"] == pytest.approx(before, abs=0.005)
    cases = api.evaluate("finished/sites/north", "data", split="all")["sites"]["south"]["cases"]
    assert sum("seen_in_training" in case for case in cases) == 3
    Path("finished/metrics.json").unlink()
    again = api.train("prostate", "data", "finished", preset="finished/run.json")
    assert again["dice_acli"] == pytest.approx(before, abs=0.005)


@pytest.mark.parametrize("algorithm", ["adapt", "fine_tune"])
def test_its_shared_folder_serves_a_new_site(pflfe, algorithm):
    pflfe("adapt", "finished/shared", "data/south", "new", rounds=1, algorithm=algorithm, learning_rate=0)
    shared, own = (torch.load(f"{bundle}/models/model.pt") for bundle in ("finished/shared", "new/sites/south"))
    kernels = [name for name in shared if name.startswith("encoder") and shared[name].ndim == 4]
    assert kernels and all(torch.equal(own[name], shared[name]) for name in kernels)


@pytest.mark.parametrize(
    ("bundle", "results"), [("finished/sites/north", "results"), ("ensemble", "results-of-the-ensemble")]
)
def test_a_bundle_gives_its_mask_and_figures_by_both_commands(pflfe, bundle, results):
    as_then = {"psa": 6.5, "checks::overconfidence": 0}  # that release had no floor under its few held-out cases
    pflfe("segment", "scan", model=bundle, output_dir="one", **as_then)
    keys = {"config_file": f"{bundle}/configs/inference.yaml", "input": "scan", "output_dir": "two", **as_then}
    done = python("-m", "monai.bundle", "run", *flags(keys), cwd=Path.cwd())
    assert done.returncode == 0, done.stderr
    before, mask = read(f"{results}/scan/result.json"), nib.load(f"{results}/scan/mask.nii.gz").get_fdata()
    for folder in ("one", "two"):
        # Another processor may tip a voxel over.
        assert mask.sum() > 300 and (nib.load(f"{folder}/scan/mask.nii.gz").get_fdata() != mask).sum() <= 1
        now = read(f"{folder}/scan/result.json")
        assert before.keys() <= now.keys() and all(now[key] == before[key] for key in ("model", "flags", "notes"))
        for key in ("volume_ml", "volume_interval_ml", "psa_density", "confidence", "distance_to_training"):
            assert now[key] == pytest.approx(before[key], rel=0.005)
    pflfe("segment", "scan", model=bundle, output_dir="floored")
    (least, most), floored = before["volume_interval_ml"], read("floored/scan/result.json")["volume_interval_ml"]
    assert floored[0] < least < most < floored[1]


@pytest.fixture
def service():
    with pacs() as archive:
        desk = Desk(Path("store"), open_model(Path("finished/sites/north")), pacs=archive.address)
        yield desk, archive, {row["patient"]["id"]: row for row in desk.rows()}


def test_the_store_shows_each_decision_with_its_files(service):
    desk, _, rows = service
    web = desk.web
    assert {fate: (rows[fate]["review"] or {}).get("verdict", rows[fate]["pacs"]) for fate in PATIENTS} == {
        fate: fate for fate in PATIENTS
    }
    assert rows["rejected"]["review"]["reason"] == "Wrong organ"
    for fate in PATIENTS:
        job = STORED / "store/jobs" / rows[fate]["job"]
        (folder,) = job.glob("results/study" if fate == "held" else "reviews/*")
        for name in rows[fate]["files"]:
            assert web.get(f"/api/jobs/{job.name}/results/study/{name}").data == (folder / name).read_bytes()
        assert web.get(f"/api/jobs/{job.name}/scans/study/view").status_code == 200


def test_the_store_sends_what_was_signed_and_the_held_scan_once_it_is(service):
    desk, archive, rows = service
    desk.deliver()
    assert sorted(each.PatientID for each in archive.offers) == ["accepted"] * 2 + ["corrected"] * 2
    before = desk.file(job := rows["held"]["job"], "result.json").json["volume_ml"]
    assert desk.review(job, "accepted").status_code == 200
    desk.restarted().deliver()
    assert [each.PatientID for each in archive.offers[4:]] == ["held"] * 2
    assert desk.file(job, "result.json").json["volume_ml"] == pytest.approx(before)
    assert desk.dicom(job, "sr.dcm").PredecessorDocumentsSequence


def test_the_store_keeps_the_models_outline_beside_each_decision_and_all_files_as_they_are(service):
    desk, _, rows = service
    for fate in PATIENTS[:3]:
        decision, own = desk.scan(job := rows[fate]["job"])["history"]
        assert decision["stands"] and (decision["outline"] == own["id"]) == (fate != "corrected")
        assert desk.web.post(f"{desk.path(job)}/show", data={"entry": own["id"]}).status_code == 200
        assert desk.review(job, "accepted", reviewer="B").json["scans"][0]["review"]["verdict"] == "accepted"
        assert len(desk.restarted().scan(job)["history"]) == 3
    stored = {path: content for path, content in snapshot(STORED / "store").items() if path.name != "job.json"}
    assert stored.items() <= snapshot(Path("store")).items()


@pytest.mark.parametrize("scans", ["unreviewed", "none"])
def test_a_correction_that_the_release_had_dropped_from_its_list_comes_back(scans):
    """That was its state after another series had been tried, or after a failure."""
    (path,) = (path for path in Path("store").glob("jobs/*/job.json") if "corrected" in read(path)["name"])
    job = read(path)
    del job["scans"][0]["review"]
    path.write_text(
        json.dumps(job | ({"scans": [], "error": "No scan.", "state": "failed"} if scans == "none" else {}))
    )
    desk = Desk(Path("store"), open_model(Path("finished/sites/north")))
    assert desk.scan(job["id"])["review"]["verdict"] == "corrected"
    assert desk.review(job["id"], "accepted", reviewer="B").json["scans"][0]["values"]["volume_ml"] == pytest.approx(
        33.1, abs=0.05
    )


def test_the_stores_reviews_become_an_archive(pflfe):
    pflfe("reviewed", "store", "reviewed")
    with Path("reviewed/cases.csv").open() as stream:
        rows = {row["group"]: row for row in csv.DictReader(stream)}
    assert {fate: row["label_origin"] for fate, row in rows.items()} == {fate: fate for fate in PATIENTS[:2]}
    volume = np.count_nonzero(nib.load(Path("reviewed", rows["corrected"]["mask"])).dataobj) * 3.6 * 4 * 8 / 1000
    assert volume == pytest.approx(33.1, abs=0.05)
