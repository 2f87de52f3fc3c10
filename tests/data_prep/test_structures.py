import highdicom
import numpy as np
import pydicom
import pytest
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.uid import RTStructureSetStorage, generate_uid

from data_prep.errors import InputError
from data_prep.phantoms import write_dicom_series
from data_prep.readers.masks import MaskFile, read_labels
from data_prep.scan import LPS_TO_RAS
from data_prep.sites.prepare import prepare
from data_prep.task import ReadOptions
from tests.support import PROSTATE, lopsided, volume

BLANK_TAGS = dict.fromkeys(("PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID", "StudyDate", "StudyTime"))


def write_seg(folder, names, kind="BINARY", seed=0):
    """By highdicom. The last structure is the lopsided one."""
    paths = write_dicom_series(volume(seed), folder / "mr", f"patient{seed}", **BLANK_TAGS)
    labels = lopsided() * len(names)
    labels[10:, :3, 4] = len(names) - 1
    descriptions = [
        highdicom.seg.SegmentDescription(number, name, codes.SCT.Tissue, codes.SCT.Tissue, "MANUAL")
        for number, name in enumerate(names, 1)
    ]
    sources = list(map(pydicom.dcmread, paths))
    seg = highdicom.seg.Segmentation(
        sources, labels.T, kind, descriptions, generate_uid(), 9, generate_uid(), 1, "test", "test", "1", "1"
    )
    seg.save_as(folder / "seg.dcm")
    return folder / "seg.dcm"


def write_rtstruct(path, structures):
    """Rectangles as (first corner, last corner, slice) in voxels. It refers to no image at all."""
    dataset = Dataset()
    dataset.update({"SOPClassUID": RTStructureSetStorage, "SOPInstanceUID": generate_uid(), "Modality": "RTSTRUCT"})
    dataset.StructureSetROISequence, dataset.ROIContourSequence = [], []
    for number, (name, rectangles) in enumerate(structures.items(), 1):
        described, drawn = Dataset(), Dataset()
        described.update({"ROINumber": number, "ROIName": name})
        drawn.update({"ReferencedROINumber": number, "ContourSequence": []})
        for (a, b), (c, d), k in rectangles:
            corners = np.array([(a, b, k, 1), (c, b, k, 1), (c, d, k, 1), (a, d, k, 1)])
            points = (corners @ (LPS_TO_RAS @ volume().affine).T)[:, :3].round(4).ravel().tolist()
            drawn.ContourSequence.append(Dataset())
            drawn.ContourSequence[-1].update({"ContourGeometricType": "CLOSED_PLANAR", "ContourData": points})
        dataset.StructureSetROISequence.append(described)
        dataset.ROIContourSequence.append(drawn)
    dataset.save_as(path, implicit_vr=True, enforce_file_format=True)
    return path


def read(path, **options):
    return read_labels([MaskFile(path)], volume(), PROSTATE, ReadOptions(**options))


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_a_segment_is_chosen_by_name_and_placed_by_geometry(tmp_path, kind):
    assert np.array_equal(read(write_seg(tmp_path, ["Bladder", "Whole Gland"], kind)), lopsided())


def test_unknown_structures_are_listed_and_can_be_named(tmp_path):
    path = write_seg(tmp_path, ["Bladder", "CTV 1"])
    with pytest.raises(InputError, match=r"'Bladder', 'CTV 1'.*--structures"):
        read(path)
    assert np.array_equal(read(path, structures={"ctv_1": "prostate"}), lopsided())


def test_contours_keep_their_holes(tmp_path):
    gland = [((1.5, 2.5), (9.5, 8.5), 2), ((3.5, 4.5), (5.5, 5.5), 2), ((1.5, 2.5), (3.5, 3.5), 3)]
    path = write_rtstruct(tmp_path / "rs.dcm", {"Rectum": [((0.5, 0.5), (5.5, 5.5), 0)], "PROSTATE": gland})
    expected = np.zeros((14, 12, 6))
    expected[2:10, 3:9, 2] = expected[2:4, 3:4, 3] = 1
    expected[4:6, 5:6, 2] = 0
    assert np.array_equal(read(path), expected)


def test_contours_beside_the_image_are_refused(tmp_path):
    with pytest.raises(InputError, match="does not lie on the slices"):
        read(write_rtstruct(tmp_path / "rs.dcm", {"Prostate": [((1.5, 2.5), (9.5, 8.5), 20)]}))


def test_a_site_of_studies_with_segs_needs_no_configuration(tmp_path):
    for seed in range(3):
        write_seg(tmp_path / "site" / f"study {seed}", ["Bladder", "Prostate"], seed=seed)
    (site,) = prepare(PROSTATE, tmp_path / "site", tmp_path / "out").sites
    assert [np.array_equal(case.read()[1], lopsided()) for case in site.cases] == [True] * 3
