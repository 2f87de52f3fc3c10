"""No scan, however odd, costs the others their results, and no result is ever replaced."""

import csv
import json
import os
import shutil

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

from data_prep.errors import InputError
from data_prep.readers.scans import read_scan
from data_prep.sites.prepare import prepare
from data_prep.storage import atomic
from pflfe.clinic import batch
from pflfe.clinic.site_model import open_model
from pflfe.clinic.walk import scans_under
from tests.support import PROSTATE, save_volume, snapshot


def edit(mask):
    image = nib.load(mask)
    save_volume(np.roll(np.asarray(image.dataobj), 2, 0), mask, image.affine)


@pytest.mark.parametrize("edited", [True, False])
def test_an_edited_mask_and_a_result_with_a_psa_are_kept(model, phantoms, tmp_path, edited):
    batch.segment_path(model, phantoms / "new-scan", tmp_path, given={} if edited else {"psa": 4})
    if edited:
        edit(tmp_path / "new-scan/mask.nii.gz")
    before = snapshot(tmp_path / "new-scan")
    for _ in range(2):
        assert [each.name for each in batch.segment_path(model, phantoms / "new-scan", tmp_path)] == ["new-scan-2"]
    assert snapshot(tmp_path / "new-scan") == before


@pytest.mark.parametrize("zipped", [False, True])
def test_scans_of_one_name_are_told_apart_by_their_patients_folders(tmp_path, zipped):
    for place in ("Pat5/mr/t2", "Pat6/mr/t2", "Pat6/mr/earlier"):
        (path := tmp_path / f"cohort/{place}.nii.gz").parent.mkdir(parents=True, exist_ok=True)
        save_volume(np.zeros((4, 4, 4), np.int16), path, np.eye(4))
    given = shutil.make_archive(tmp_path / "all", "zip", tmp_path / "cohort") if zipped else "cohort"
    found = {each.name: each.source.path.parts[-3] for each in scans_under(tmp_path / given, PROSTATE)}
    assert found == {"Pat5-t2": "Pat5", "Pat6-t2": "Pat6", "earlier": "Pat6"}


def test_a_kill_between_the_two_steps_of_replacing_a_folder_leaves_the_old_one(tmp_path):
    (tmp_path / ".replaced-bundle").mkdir()
    (tmp_path / ".replaced-bundle/weights").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic(tmp_path / "bundle"):
        raise KeyboardInterrupt
    assert list(snapshot(tmp_path).items()) == [((tmp_path / "bundle/weights").relative_to(tmp_path), b"old")]


def write_odd_scans(scan, folder):
    """Returns the names of those that cannot be used."""
    for spacing in (0.001, 0.015, 0.03):
        save_volume(scan.voxels, folder / f"fine{spacing}.nii", scan.affine * (spacing / 1.5, spacing / 1.6, 1, 1))
    save_volume((scan.voxels / scan.voxels.max() * 3e38).astype(np.float32), folder / "bright.nii", scan.affine)
    for offset, name in enumerate((os.fsdecode(b"M\xfcller.nii"), "summary.csv.nii.gz", "usual.nii")):
        save_volume(np.roll(scan.voxels, 9 * offset, 0), folder / name, scan.affine)
    return {"fine0.001", "fine0.015", "fine0.03", "bright"}


def test_odd_scans_are_listed_and_the_rest_go_on(pflfe, run, scan, tmp_path):
    bad = write_odd_scans(scan, tmp_path / "in")
    with pytest.raises(SystemExit, match=r"4 scan\(s\) could not be segmented; 3 were"):
        pflfe("segment", tmp_path / "in", model=run / "sites/synthetic-b", output_dir=tmp_path / "out")
    rows = list(csv.DictReader((tmp_path / "out/summary-2.csv").read_text().splitlines()))
    assert {row["scan"] for row in rows if "past the limit" in row["error"]} == bad
    assert len(list(tmp_path.glob("out/*/mask.nii.gz"))) == 3


def test_prep_refuses_the_same_scans_and_writes_the_rest(scan, tmp_path):
    bad = write_odd_scans(scan, tmp_path / "site")
    outcome = prepare(PROSTATE, tmp_path / "site", tmp_path / "out")
    assert [sum(f"{name}.nii: " in fault for fault in outcome.faults) for name in bad] == [1] * 4


def test_an_error_that_nobody_foresaw_costs_one_scan_and_quotes_nothing(model, scan, tmp_path, monkeypatch):
    for name in "ab":
        save_volume(scan.voxels, tmp_path / f"in/{name}.nii", scan.affine)

    def read(source, *rest):
        return {}["Surname"] if source.path.name == "a.nii" else read_scan(source, *rest)

    monkeypatch.setattr("pflfe.clinic.walk.read_scan", read)
    bad, good = batch.segment_path(model, tmp_path / "in", tmp_path / "out")
    assert "KeyError" in bad.error and "Surname" not in bad.error and good.values["volume_ml"] > 10


def test_our_own_mask_is_no_label_until_someone_has_edited_it(model, phantoms, tmp_path):
    rows = ["image,mask"]
    for number in range(4):
        image = shutil.copy(phantoms / f"sites/synthetic-a/synthetic0{number}.nii.gz", tmp_path / f"{number}.nii.gz")
        batch.segment_path(model, image, tmp_path / "site")
        rows.append(f"{image},{number}/mask.nii.gz")
        if number:
            edit(tmp_path / f"site/{number}/mask.nii.gz")
    (tmp_path / "site/cases.csv").write_text("\n".join(rows))
    outcome = prepare(PROSTATE, tmp_path / "site", tmp_path / "out")
    assert sorted(str(case.origin) for case in outcome.sites[0].cases) == ["None", *["corrected"] * 3]
    assert "a program predicted" in " ".join(outcome.warnings)
    assert "1/mask.nii.gz,corrected" in (tmp_path / "out-private/site/cases.csv").read_text()


def forms_apart(scan, folder):
    image = nib.Nifti1Image(scan.voxels, scan.affine)
    image.set_qform(scan.affine + np.outer((1, 0, 0, 0), (0, 0, 0, 12)), code="scanner")
    nib.save(image, folder / "scan.nii")
    return folder / "scan.nii"


def in_centimetres(scan, folder):
    image = sitk.ReadImage(save_volume(scan.voxels, folder / "mm.nii", np.diag([0.1, 0.1, 0.1, 1]) @ scan.affine))
    sitk.WriteImage(image, folder / "scan.nrrd")
    content = (folder / "scan.nrrd").read_bytes()
    (folder / "scan.nrrd").write_bytes(content.replace(b"\nencoding:", b'\nspace units: "cm" "cm" "cm"\nencoding:', 1))
    return folder / "scan.nrrd"


def without_geometry(scan, folder):
    header = "NRRD0004\ntype: ushort\ndimension: 3\nsizes: {} {} {}\nendian: little\nencoding: raw\n\n"
    (folder / "scan.nrrd").write_bytes(header.format(*scan.shape).encode() + scan.voxels.tobytes("F"))
    return folder / "scan.nrrd"


@pytest.mark.parametrize(
    ("write", "words", "voxel_ml"),
    [(forms_apart, "12.0 mm apart", 0.0096), (in_centimetres, "in cm", 0.0096), (without_geometry, "1 mm", 0.001)],
)
def test_geometry_in_doubt_is_flagged_and_each_reader_finds_the_mask_on_the_scan(
    run, scan, tmp_path, write, words, voxel_ml
):
    # Plain volumes: on a wrong grid the outline can reach the end slice, and the prostate's is then withheld.
    model = open_model(run / "sites/synthetic-b", {"measurements": {"_target_": "pflfe.clinic.measures.Regions"}})
    path, mask = write(scan, tmp_path), tmp_path / "out/scan/mask.nii.gz"
    (outcome,) = batch.segment_path(model, path, tmp_path / "out")
    assert any(words in flag for flag in outcome.flags)
    ours, theirs = sitk.ReadImage(mask), sitk.ReadImage(path)
    for corner in ((0, 0, 0), (100, 90, 10)):
        assert ours.TransformIndexToPhysicalPoint(corner) == pytest.approx(
            theirs.TransformIndexToPhysicalPoint(corner), abs=1e-3
        )
    if path.suffix == ".nii":
        np.testing.assert_allclose(nib.load(mask).affine, nib.load(path).affine, atol=1e-3)
    voxels = sitk.GetArrayFromImage(ours).sum()
    expected = None if outcome.flags[0].code == "no_spacing" else pytest.approx(voxels * voxel_ml, rel=1e-4)
    assert outcome.values["prostate_volume_ml"] == expected


def zero_some_weights(bundle):
    content = bytearray((bundle / "models/model.pt").read_bytes())
    at = content.index(b"/data/40") + 80
    content[at : at + 16] = bytes(16) if any(content[at : at + 16]) else b"\1" * 16
    (bundle / "models/model.pt").write_bytes(content)


def cut_the_config(bundle):
    text = (bundle / "configs/inference.yaml").read_text()
    (bundle / "configs/inference.yaml").write_text(text[: text.index("\nevaluator:")])


def pretend_a_later_release(bundle):
    card = json.loads((bundle / "models/model.json").read_text())
    (bundle / "models/model.json").write_text(json.dumps(card | {"pflfe_version": "10.0.0"}))
    with (bundle / "configs/inference.yaml").open("a") as config:
        config.write("new_feature: 1\n")


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (zero_some_weights, r"model\.pt.*damaged.*Copy"),
        (cut_the_config, r"inference\.yaml.*cut short"),
        (pretend_a_later_release, r"10\.0\.0.*Upgrade"),
    ],
)
def test_a_damaged_or_later_bundle_is_refused(pflfe, run, phantoms, tmp_path, spoil, words):
    spoil(bundle := shutil.copytree(run / "sites/synthetic-b", tmp_path / "bundle"))
    with pytest.raises(SystemExit, match=words):
        pflfe("segment", phantoms / "new-scan", model=bundle, output_dir=tmp_path / "out")


def test_a_bundle_that_its_owner_edited_still_runs(run, scan, tmp_path):
    config = shutil.copytree(run / "sites/synthetic-b", tmp_path / "bundle") / "configs/inference.yaml"
    config.write_text("# Stricter here.\n" + config.read_text().replace("min_confidence: null", "min_confidence: 1.0"))
    assert "limit 1)" in " ".join(open_model(tmp_path / "bundle").examine(scan).findings.flags)


def test_a_prepared_site_gives_its_images_and_results_give_nothing(pflfe, run, data, tmp_path):
    model, site = run / "sites/synthetic-a", data / "synthetic-a"
    pflfe("segment", site, model=model, output_dir=tmp_path, probabilities="true")
    images = {path.name.removesuffix(".nii.gz") for path in (site / "images").iterdir()}
    assert {path.parent.name for path in tmp_path.glob("*/probabilities.nii.gz")} == images
    with pytest.raises(SystemExit, match="holds masks and no scan"):
        pflfe("segment", tmp_path, model=model, output_dir=tmp_path)


def test_a_file_that_looks_like_a_scan_is_listed_and_fails_the_batch(model, scan, tmp_path):
    save_volume(scan.voxels, tmp_path / "zipped/a.nii", scan.affine)
    (tmp_path / "zipped/cine.mp4").write_bytes(b"video")
    shutil.make_archive(tmp_path / "in/study", "zip", tmp_path / "zipped")
    (tmp_path / "in/b.mgz").write_bytes(b"volume")
    with pytest.raises(InputError, match=r"2 scan\(s\) could not be segmented; 1 were"):
        batch.segment_all(model, [tmp_path / "in"], tmp_path / "out", {})
    rows = list(csv.DictReader((tmp_path / "out/summary.csv").read_text().splitlines()))
    assert [row["scan"] for row in rows if row["status"] == "failed"] == ["b.mgz", "cine.mp4"]
    assert "study.zip/cine.mp4: was not read" in rows[-1]["error"]
