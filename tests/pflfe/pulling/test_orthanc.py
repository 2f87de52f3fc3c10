import os
from pathlib import Path

import nibabel as nib
import pydicom
import pytest
from pydicom.uid import RLELossless

from pflfe.cli import main
from tests.archive import ADC, SAGITTAL, T1, encoded, series, single, structure_set
from tests.data_prep.test_structures import write_seg
from tests.pacs import orthanc
from tests.programs import free_port
from tests.support import flags, lopsided, read_table

pytestmark = pytest.mark.slow
PLUG_IN = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """Returns the objects that the task needs, and the others."""
    folder, needed, others = tmp_path_factory.mktemp("cohort"), [], []
    for index in range(5):
        tags = {"StudyDate": f"2024030{1 + index // 4}", "StudyTime": f"1{index}0000", "seed": index + 1}
        images = series(folder / f"{index}", f"p{index}", **tags)
        for each in images if index == 1 else ():
            each.compress(RLELossless, generate_instance_uid=False)
        needed += [*images, structure_set(images, ApprovalStatus="APPROVED"), structure_set(images, 91, width=8)]
        for number, kind in enumerate([SAGITTAL, T1, ADC] if index < 2 else [], 2):
            others += series(folder / f"{index}", f"p{index}", number, **tags | kind)
    write_seg(folder / "seg", ["Bladder", "Prostate"])
    for path in (folder / "seg").rglob("*.dcm"):
        needed.append(pydicom.dcmread(path))
        needed[-1].StudyDate = "20240505"
    return needed, [*others, single(needed[0], "p0", Modality="CT"), single(needed[0], "x", StudyDate="20230101")]


@pytest.fixture(scope="module", params=[0, 3], ids=["uncapped", "capped"])
def ways(cohort, tmp_path_factory, request):
    if not PLUG_IN.is_file():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Debian's orthanc-dicomweb is not installed")
    dicom, ours, web = free_port(), free_port(), free_port()
    settings = {"Plugins": [str(PLUG_IN)], "LimitFindResults": request.param, "LimitFindInstances": 4 * request.param}
    with orthanc(tmp_path_factory.mktemp("orthanc"), dicom, ours, web, **settings) as ask:
        for each in (*cohort[0], *cohort[1]):
            ask("/instances", encoded(each))
        address = f"ORTHANC@127.0.0.1:{dicom}"
        yield {"get": (address, {}), "move": (address, {"move_port": ours})} | {
            "web": (f"http://127.0.0.1:{web}/dicom-web", {})
        }


@pytest.mark.parametrize("way", ["get", "move", "web"])
def test_a_cohort_is_pulled_from_orthanc_and_prepared(cohort, ways, tmp_path, way):
    (address, more), out = ways[way], tmp_path / "cohort"
    main(["pull", "prostate", address, str(out), "--dates", "20240101-20241231", *flags(more)])
    pulled = {each.SOPInstanceUID: each.get("PixelData") for each in map(pydicom.dcmread, out.rglob("*.dcm"))}
    assert pulled == {each.SOPInstanceUID: each.get("PixelData") for each in cohort[0]}
    main(["prep", "prostate", str(out), str(tmp_path / "data")])
    voxels = [nib.load(path).get_fdata().sum() for path in tmp_path.glob("data/cohort/labels/*")]
    assert sorted(voxels) == sorted([6 * 5 * 3] * 5 + [lopsided().sum()])


@pytest.mark.parametrize("way", ["get", "web"])
def test_a_table_finds_only_its_own_patients_in_orthanc(ways, tmp_path, way):
    (tmp_path / "table.csv").write_text("patient_id,accession\np2,\n,Ap3\np*,\np,\nP4,\n")
    main(["pull", "prostate", ways[way][0], str(tmp_path / "out"), "--patients", str(tmp_path / "table.csv")])
    assert {pydicom.dcmread(path).PatientID for path in tmp_path.rglob("*.dcm")} == {"p2", "p3"}
    assert [row["line"] for row in read_table(tmp_path / "out/missing.csv")] == ["4", "5", "6"]
