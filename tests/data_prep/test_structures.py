import struct
import zlib

import highdicom
import numpy as np
import pydicom
import pytest
from pydicom import Dataset
from pydicom.encaps import encapsulate
from pydicom.sr.codedict import codes
from pydicom.uid import RLELossless, RTStructureSetStorage, generate_uid

from data_prep.errors import InputError
from data_prep.phantoms import write_dicom_series
from data_prep.readers.doubts import unsettled
from data_prep.readers.masks import MaskFile, read_labels
from data_prep.scan import LPS_TO_RAS
from data_prep.sites.prepare import prepare
from data_prep.task import ReadOptions
from tests.support import PROSTATE, lopsided, save_volume, volume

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
    return read_labels([MaskFile(path)], volume(), PROSTATE, ReadOptions(**options)).values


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


def test_contours_that_repeat_or_cross_add_up(tmp_path):
    square = ((1.5, 2.5), (5.5, 6.5))
    gland = [(*square, 2), (*square, 2), (*square, 3), ((3.5, 4.5), (8.5, 9.5), 3)]
    expected = np.zeros((14, 12, 6))
    expected[2:6, 3:7, 2:4] = expected[4:9, 5:10, 3] = 1
    assert np.array_equal(read(write_rtstruct(tmp_path / "rs.dcm", {"Prostate": gland})), expected)


@pytest.mark.parametrize(("slices", "words"), [((1, 3), "skip 1 slice"), ((4, 5, 6, 7), "beyond the scan's end")])
def test_contours_that_skip_slices_or_pass_the_end_are_said(tmp_path, slices, words):
    path = write_rtstruct(tmp_path / "rs.dcm", {"Prostate": [((1.5, 2.5), (5.5, 6.5), k) for k in slices]})
    labels = read_labels([MaskFile(path)], scan := volume(), PROSTATE, ReadOptions()).values
    assert words in scan.flags[0] and np.flatnonzero(labels.any((0, 1))).tolist() == list(slices[:2])


def test_contours_on_every_second_slice_are_interpolated_and_separate_parts_are_not(tmp_path):
    wide, narrow, aside = ((0.5, 0.5), (9.5, 9.5)), ((2.5, 2.5), (7.5, 7.5)), ((10.5, 0.5), (12.5, 2.5))
    labels = read(write_rtstruct(tmp_path / "rs.dcm", {"Prostate": [(*wide, 0), (*narrow, 2), (*narrow, 4)]}))
    assert labels[5].sum(0).tolist() == [9, 7, 5, 5, 5, 0]
    path = write_rtstruct(tmp_path / "rs.dcm", {"Prostate": [(*narrow, 1), (*aside, 3)]})
    labels = read_labels([MaskFile(path)], scan := volume(), PROSTATE, ReadOptions()).values
    assert labels.sum((0, 1)).tolist() == [0, 25, 0, 4, 0, 0] and not scan.flags


def edited(path, change):
    change(dataset := pydicom.dcmread(path))
    dataset.save_as(path, force_encoding=True, implicit_vr=False, little_endian=True)
    return path


def test_a_seg_half_a_pixel_off_is_paired_by_index(tmp_path):
    def shift(seg):
        for groups in seg.PerFrameFunctionalGroupsSequence:
            place = groups.PlanePositionSequence[0]
            moved = place.ImagePositionPatient + (LPS_TO_RAS @ volume().affine)[:3] @ (0.5, -0.5, 0, 0)
            place.ImagePositionPatient = moved.round(5).tolist()

    path = edited(write_seg(tmp_path, ["Bladder", "Prostate"]), shift)
    labels = read_labels([MaskFile(path)], scan := volume(), PROSTATE, ReadOptions())
    assert np.array_equal(labels.values, lopsided()) and "paired by index" in " ".join(scan.flags)


def deflated(bits):
    return zlib.compress(bits, wbits=-15)


def run_length_coded(bits):
    return struct.pack("<16I", 1, 64, *[0] * 14) + bytes([len(bits) - 1]) + bits


@pytest.mark.parametrize(("syntax", "pack"), [("1.2.840.10008.1.2.8.1", deflated), (RLELossless, run_length_coded)])
def test_a_seg_with_compressed_frames(tmp_path, syntax, pack):
    def compress(seg):
        seg.PixelData = encapsulate(
            [pack(np.packbits(frame, bitorder="little").tobytes()) for frame in seg.pixel_array]
        )
        seg["PixelData"].is_undefined_length, seg.file_meta.TransferSyntaxUID = True, syntax

    assert np.array_equal(read(edited(write_seg(tmp_path, ["Bladder", "Prostate"]), compress)), lopsided())


@pytest.mark.parametrize(
    ("algorithm", "told", "origin"),
    [
        ("MANUAL", False, "drawn"),
        ("SEMIAUTOMATIC", False, "corrected"),
        ("AUTOMATIC", False, None),
        ("AUTOMATIC", True, "predicted"),
    ],
)
def test_a_label_knows_who_drew_it_and_a_programs_counts_only_on_request(tmp_path, algorithm, told, origin):
    path = write_seg(tmp_path, ["Bladder", "Prostate"])
    edited(path, lambda seg: seg.SegmentSequence[1].update({"SegmentAlgorithmType": algorithm}))
    labels = read_labels([MaskFile(path)], scan := volume(), PROSTATE, ReadOptions(automatic_masks=told))
    assert (labels and (labels.origin, labels.files)) == (origin and (origin, [path]))
    assert ("predict" in " ".join(scan.flags)) == (algorithm == "AUTOMATIC")


def test_two_sources_of_one_mask_are_said(tmp_path):
    seg, contours = write_seg(tmp_path, ["Bladder", "Prostate"]), {"Prostate": [((1.5, 2.5), (5.5, 6.5), 2)]}
    masks = [MaskFile(seg), MaskFile(save_volume(lopsided(), tmp_path / "mask.nii"))]
    labels = read_labels(masks, scan := volume(), PROSTATE, ReadOptions())
    assert labels.files == [tmp_path / "mask.nii"] and not scan.flags and "agree" in scan.notes[0]
    save_volume(lopsided()[::-1], tmp_path / "mask.nii")
    read_labels(masks, scan, PROSTATE, ReadOptions())
    assert "two sources" in unsettled(scan.flags, ReadOptions())[0]
    with pytest.raises(InputError, match=r"drawn again in .*rs\.dcm"):
        read_labels([masks[0], MaskFile(write_rtstruct(tmp_path / "rs.dcm", contours))], scan, PROSTATE, ReadOptions())


def test_contours_beside_the_image_are_refused(tmp_path):
    with pytest.raises(InputError, match="does not lie on the slices"):
        read(write_rtstruct(tmp_path / "rs.dcm", {"Prostate": [((1.5, 2.5), (9.5, 8.5), 20)]}))


def test_a_site_of_studies_with_segs_needs_no_configuration(tmp_path):
    for seed in range(3):
        write_seg(tmp_path / "site" / f"study {seed}", ["Bladder", "Prostate"], seed=seed)
    (site,) = prepare(PROSTATE, tmp_path / "site", tmp_path / "out").sites
    assert [np.array_equal(case.read()[1], lopsided()) for case in site.cases] == [True] * 3
