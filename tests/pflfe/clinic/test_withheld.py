"""A number that the product cannot stand behind is in no output, and the result says why."""

import dataclasses
import json
import shutil

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

import pflfe as api
from data_prep.errors import InputError
from data_prep.scan import Scan
from data_prep.schema import from_yaml
from pflfe.clinic.measures import Fundus, ProstateZones, Regions
from pflfe.clinic.result import Review
from pflfe.clinic.review import reviewed
from tests.results import predicted, result_of
from tests.support import FUNDUS, TINY, ZONES, disc, flags, python

SCAN = Scan(np.ones((60, 60, 12)), np.diag([1.0, 2.0, 4.0, 1.0]))


def numbers_in(report):
    found = []
    report.walk(lambda _, element: found.append(element.value) if element.keyword == "NumericValue" else None)
    return found


def sizes_in(reported):
    own = {key: value for key, value in reported.items() if key.endswith(("_ml", "_mm", "density", "interval"))}
    return {*own.values(), *(each["volume_ml"] for each in reported["classes"].values())}


@pytest.mark.parametrize(("kept", "cause"), [(np.s_[::2], "Some may be missing"), (np.s_[7:], "ends inside the gland")])
def test_a_series_with_slices_missing(pflfe, run, phantoms, tmp_path, kept, cause):
    (tmp_path / "scan").mkdir()
    for path in sorted((phantoms / "new-scan").iterdir())[kept]:
        shutil.copy(path, tmp_path / "scan")
    pflfe("segment", tmp_path / "scan", model=run / "sites/synthetic-b", output_dir=tmp_path / "out", psa=6)
    reported = json.loads((tmp_path / "out/scan/result.json").read_text())
    (said,) = (flag for flag in reported["flags"] if flag.startswith("The measurements are withheld."))
    assert cause in said and said.endswith("Export the whole series again.") and reported["psa"] == 6
    assert sizes_in(reported) == {None} and not numbers_in(pydicom.dcmread(tmp_path / "out/scan/sr.dcm"))


@pytest.mark.parametrize(
    "change",
    [
        lambda voxels, affine: (voxels[:, :, ::2], affine * (1, 1, 2, 1)),
        lambda voxels, affine: (voxels, affine[[2, 1, 0, 3]]),
        lambda voxels, affine: (voxels - 1500.0, affine),
    ],
    ids=["every second slice", "another plane", "CT"],
)
def test_a_file_of_the_wrong_kind_until_a_person_has_drawn(model, scan, change):
    result = model.examine(odd := Scan(*change(scan.voxels, scan.affine)), {"psa": 6})
    earlier = result.as_json()
    assert sizes_in(earlier) == {None}
    drawn = np.zeros(odd.shape, np.uint8)
    drawn[40:70, 40:70, 2:6] = 1

    def signed(verdict, labels):
        return reviewed(
            odd, labels, model.task, model.measures, {"psa": 6}, Review(verdict, "A", "2024", "x"), earlier
        ).as_json()

    assert sizes_in(signed("accepted", result.labels)) == {None}
    assert signed("corrected", drawn)["volume_ml"] == pytest.approx(3600 * odd.voxel_ml)


def test_a_file_without_spacing(run, scan, tmp_path):
    sitk.WriteImage(sitk.GetImageFromArray(scan.voxels.T.copy()), path := tmp_path / "scan.mha")
    path.write_bytes(b"\n".join(line for line in path.read_bytes().split(b"\n") if b"ElementSpacing" not in line))
    result = api.load(run / "sites/synthetic-b", measurements={"_target_": "pflfe.clinic.measures.Regions"}).segment(
        path
    )
    assert result.measurements == {"prostate_volume_ml": None}
    assert any("withheld. The header gives no spacing" in flag for flag in result.flags)


def zones(*missing):
    labels = np.zeros(SCAN.shape, np.uint8)
    labels[10:50, 20:35, 2:7], labels[20:40, 25:30, 3:6] = 2, 3
    return labels, dataclasses.replace(predicted(SCAN, labels, ZONES), missing=missing)


@pytest.mark.parametrize(
    ("missing", "given"),
    [
        ((), {"prostate": 24, "peripheral_zone": 21.6, "transition_zone": 2.4}),
        (("transition_zone",), {"prostate": 24}),
        (("prostate",), {}),
    ],
)
@pytest.mark.parametrize("measures", [ProstateZones([10, 350]), Regions()], ids=["zones", "any task"])
def test_all_that_rests_on_a_class_that_the_model_lacks(measures, missing, given):
    labels, prediction = zones(*missing)
    findings = measures(SCAN, prediction, ZONES, {"psa": 6})
    reported = dataclasses.replace(result_of(SCAN, labels, ZONES, measures), findings=findings).as_json()
    by_class = {name: own["volume_ml"] for name, own in reported["classes"].items() if own["volume_ml"] is not None}
    assert by_class == pytest.approx(given) and reported["volume_ml"] == pytest.approx(given.get("prostate"))
    assert (reported["peripheral_zone_volume_ml"] is None) == bool(missing)
    if not given:
        assert sizes_in(reported) == {None}


def test_sites_that_drew_one_zone_each_report_no_gland(pflfe, phantoms, tmp_path):
    for site, zone in (("a", "pz"), ("b", "tz")):
        folder = shutil.copytree(phantoms / f"sites/synthetic-{site}", tmp_path / "archive" / zone)
        (folder / "site.yaml").write_text(f"drawn: [{zone}]")
    pflfe("prep", "prostate_zones", tmp_path / "archive", tmp_path / "data")
    api.train("prostate_zones", tmp_path / "data", tmp_path / "run", **TINY | {"rounds": 6, "steps_per_round": 10})
    result = api.load(tmp_path / "run/sites/pz").segment(phantoms / "new-scan", psa=6)
    assert {key for key, value in result.measurements.items() if value is not None} == {"psa"}
    assert any("withheld. The model never learned the prostate" in flag for flag in result.flags)


def test_a_cup_without_its_disc_has_no_ratio():
    picture, labels = Scan(np.full((40, 56, 3), 150, np.uint8)), 2 * disc(6).astype(np.uint8)
    prediction = dataclasses.replace(predicted(picture, labels, FUNDUS), missing=["disc"])
    assert [each.value for each in Fundus()(picture, prediction, FUNDUS, None).measurements] == [None, None, 11]


@pytest.mark.parametrize(("typed", "psa"), [("012", 12), ("6,5", 6.5), ("0,125", 0.125), ("1250", 1250)])
def test_numbers_are_read_as_typed(pflfe, run, phantoms, tmp_path, typed, psa):
    pflfe(
        "segment", phantoms / "new-scan", model=run / "sites/synthetic-b", output_dir=tmp_path, psa=typed, series="01"
    )
    assert json.loads((tmp_path / "new-scan/result.json").read_text())["psa"] == psa


def test_a_psa_that_could_be_two_is_refused_by_every_way_in(model, run, phantoms, tmp_path):
    with pytest.raises(InputError, match=r"could mean 1250 or 1\.250"):
        model.read_inputs({"psa": "1,250 ng/mL"})
    keys = {"config_file": run / "sites/synthetic-b/configs/inference.yaml", "input": phantoms / "new-scan"}
    done = python("-m", "monai.bundle", "run", *flags(keys), "--output_dir", tmp_path, "--psa", "1,250")
    assert done.returncode and "could mean 1250" in done.stderr


def test_leading_zeros_are_no_octal():
    assert from_yaml("{a: 011, b: 0xFF, c: 1:30, d: -07, e: 1_000}") == {
        "a": 11,
        "b": 255,
        "c": "1:30",
        "d": -7,
        "e": 1000,
    }
