"""A patient never names a site, never lies in two splits, and never changes split."""

import os
import shutil

import numpy as np
import pytest

from data_prep.errors import InputError
from data_prep.phantoms import write_dicom_series
from data_prep.scan import Scan
from data_prep.sites.prepare import prepare
from tests.support import PROSTATE, lopsided, oblique_affine, save_volume, snapshot, volume, write_site

NAMES = ["Surname_A", "Surname^B", "Surname C", "Surname_D"]


def places(outcome):
    return {case.id: case.place for site in outcome.sites for case in site.cases}


@pytest.mark.parametrize(("scans", "mask"), [(1, None), (2, "scan{}_mask"), (3, "visit{}/t2_mask")])
def test_a_folder_per_patient_is_one_site_that_names_nobody(tmp_path, scans, mask):
    for number, name in enumerate(NAMES):
        seeds = range(10 * number, 10 * number + scans)
        write_site(tmp_path / "archive" / name, seeds, mask.removesuffix("_mask") if mask else "t2", mask)
    (site,) = prepare(PROSTATE, tmp_path / "archive", tmp_path / "out").sites
    assert site.name == "archive" and len({case.group for case in site.cases}) == 4 == len(site.cases) / scans
    assert not any(b"Surname" in bytes(path) + content for path, content in snapshot(tmp_path / "out").items())


def test_where_the_files_cannot_decide_it_asks_before_anything_is_written(pflfe, tmp_path):
    for number, name in enumerate(["Anna Surname", "Bert Surname", "Cleo Surname"]):
        write_site(tmp_path / "archive" / name, range(10 * number, 10 * number + 3), "{}", "{}_mask")
    with pytest.raises(SystemExit, match="--folders patients") as question:
        pflfe("prep", "prostate", tmp_path / "archive", tmp_path / "out")
    assert "Surname" not in str(question.value) and not (tmp_path / "out").exists()
    for answer, groups in (("patients", [3]), ("sites", [3, 3, 3])):
        outcome = prepare(PROSTATE, tmp_path / "archive", tmp_path / answer, folders=answer)
        assert [len({case.group for case in site.cases}) for site in outcome.sites] == groups


@pytest.mark.parametrize(("identifier", "words"), [("ANONYMOUS", "placeholder"), ("4711", "share one PatientID")])
def test_one_patient_id_for_everyone_is_named(tmp_path, identifier, words):
    for seed in range(3):
        uids = {"StudyInstanceUID": f"1.{seed}", "SeriesInstanceUID": f"2.{seed}"}
        write_dicom_series(volume(seed), tmp_path / f"site/x{seed}", identifier, **uids)
        write_site(tmp_path / "site", [seed], None, "x{}_mask")
    outcome = prepare(PROSTATE, tmp_path / "site", tmp_path / "out")
    assert words in " ".join(outcome.warnings + outcome.faults) and bool(outcome.sites) == (words == "placeholder")


def test_a_mask_finds_the_series_on_its_grid(tmp_path):
    later = Scan(volume(9).voxels, oblique_affine((0, 3, 0)))
    for seed in range(3):
        write_dicom_series(volume(seed), tmp_path / f"site/x{seed}/3", f"id{seed}", SeriesNumber=3)
        write_dicom_series(later, tmp_path / f"site/x{seed}/7", f"id{seed}", SeriesNumber=7)
        write_site(tmp_path / "site", [seed], None, "x{}_mask")
    assert places(prepare(PROSTATE, tmp_path / "site", tmp_path / "out")).keys() == {
        volume(n).digest() for n in range(3)
    }


def test_another_raters_masks_of_equal_size_and_date_are_taken_up_and_said(tmp_path):
    source = write_site(tmp_path / "site", range(3), "{}", None)
    for rater, mask in (("rater1", lopsided()), ("rater2", lopsided()[::-1])):
        for number in range(3):
            os.utime(save_volume(mask, source / f"{rater}/{number}.nii"), (1e9, 1e9))
        (source / "cases.csv").write_text("image,mask\n" + "".join(f"{n}.nii.gz,{rater}/{n}.nii\n" for n in range(3)))
        outcome = prepare(PROSTATE, source, tmp_path / "out")
        assert all(np.array_equal(case.read()[1], mask) for case in outcome.sites[0].cases)
    assert outcome.warnings == ["site: the masks of 3 case(s) have changed: 0.nii.gz, 1.nii.gz, 2.nii.gz"]


@pytest.mark.parametrize("private_folder_lost", [False, True])
def test_a_renamed_site_or_one_prepared_later_keeps_the_splits_of_all_that_is_there(tmp_path, private_folder_lost):
    before = places(prepare(PROSTATE, write_site(tmp_path / "north", range(8)), tmp_path / "out"))
    if private_folder_lost:
        shutil.rmtree(tmp_path / "out-private")
    outcome = prepare(PROSTATE, write_site(tmp_path / "south", range(12)), tmp_path / "out", seed=7)
    assert before.items() <= places(outcome).items() and "north: is no longer in the archive" in outcome.faults[0]


def test_a_damaged_ledger_gets_a_remedy_that_works(tmp_path):
    before = places(prepare(PROSTATE, source := write_site(tmp_path / "site", range(5)), tmp_path / "out"))
    (ledger := tmp_path / "out-private/site/ledger.json").write_text('{"records": [')
    with pytest.raises(InputError, match=r"ledger\.json.*delete it"):
        prepare(PROSTATE, source, tmp_path / "out")
    ledger.unlink()
    assert places(prepare(PROSTATE, source, tmp_path / "out", seed=3)) == before


@pytest.mark.parametrize("seed", range(5))
def test_adding_removing_renaming_and_replacing_scans_never_moves_a_patient(tmp_path, seed):
    rng, source = np.random.default_rng(seed), tmp_path / "site"
    scans = {number: (number, f"patient{number}_a") for number in range(12)}  # by their seeds: patient and name
    first_place = {}
    for step in range(5):
        shutil.rmtree(source, ignore_errors=True)
        for number, (_, name) in scans.items():
            write_site(source, [number], name, f"{name}_mask")
        outcome = prepare(PROSTATE, source, tmp_path / "out", seed=int(rng.integers(99)))
        found = places(outcome)
        for number, (patient, _) in scans.items() if outcome.sites else ():
            place = found[volume(number).digest()]
            assert first_place.setdefault(patient, place) == place
        removed, renamed, replaced = rng.choice(list(scans), 3, replace=False).tolist()
        del scans[removed]
        scans[renamed] = scans[renamed][0], f"patient{scans[renamed][0]}_renamed{step}"
        scans[100 + step] = scans.pop(replaced)
        for number, patient in enumerate(rng.integers(0, 16, 2).tolist(), 200 + 2 * step):
            scans[number] = patient, f"patient{patient}_visit{number}"
    assert len(first_place) >= 12
