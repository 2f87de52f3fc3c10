"""Each lesion's size and place, in result.json, the report and the structured report."""

import json
from dataclasses import replace
from pathlib import Path

import highdicom as hd
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom.uid import SecondaryCaptureImageStorage, generate_uid
from scipy import ndimage
from skimage import measure

from data_prep.errors import InputError
from data_prep.phantoms import write_dicom_series
from data_prep.readers.scans import read_scan
from data_prep.scan import Scan
from data_prep.task import TargetClass, Task
from pflfe.clinic.measures import Polyps, Regions
from pflfe.clinic.measures.lesions import place_in, voxel_of
from pflfe.clinic.report import render_report
from pflfe.clinic.result import Review
from pflfe.clinic.result_folder import write_result
from pflfe.clinic.review import reviewed
from tests.programs import call
from tests.results import result_of
from tests.support import POLYP, REAL, needs_real_data, oblique_affine, photograph

LIVER = Task("liver", "volume", [TargetClass("liver"), TargetClass("tumour", inside="liver")])
SPOTS = Task("spots", "picture", [TargetClass("spot")])
TUMOURS = Regions(lesions=[2])
SCAN = Scan(np.random.default_rng(0).uniform(1, 100, (40, 30, 12)), np.diag([0.5, 2.0, 4.0, 1.0]))  # voxels of 4 mm3
LABELS = np.zeros(SCAN.shape, np.uint8)
LABELS[2:38, 2:28, 1:11] = 1
LABELS[4:24, 5, 3] = 2  # a rod of 10 mm
LABELS[30, 10:25, 5:8] = 2  # a plate, 30 mm wide
LABELS[10, 20, 2] = LABELS[11, 21, 3] = 2  # two voxels that share a corner


def sizes(reported):
    return np.array([[each["volume_ml"], each["diameter_mm"], *each["slices"]] for each in reported["lesions"]])


def test_sizes_worked_out_on_paper():
    reported = result_of(SCAN, LABELS, LIVER, TUMOURS).as_json()
    assert sizes(reported) == pytest.approx(np.array([[0.18, 30, 6, 8], [0.08, 10, 4, 4], [0.008, 2, 3, 4]]))
    assert [(each["class"], each["number"]) for each in reported["lesions"]] == [("tumour", n) for n in (1, 2, 3)]
    assert reported["tumour_count"] == 3 and "liver_count" not in reported
    assert all(SCAN.as_viewed(LABELS)[tuple(each["at"])] == 2 for each in reported["lesions"])
    assert "lesions" not in result_of(SCAN, LABELS, LIVER, Regions()).as_json()


@pytest.mark.parametrize("axes", [(2, 0, 1), (1, 2, 0), (0, 2, 1)])
def test_the_diameter_is_axial_and_the_place_right_however_the_file_is_stored(axes):
    affine = SCAN.affine[:, [*axes, 3]] * (-1, 1, 1, 1)
    scan, labels = Scan(SCAN.voxels.transpose(axes)[::-1], affine), LABELS.transpose(axes)[::-1]
    result = result_of(scan, labels, LIVER, TUMOURS)
    assert sizes(result.as_json()) == pytest.approx(sizes(result_of(SCAN, LABELS, LIVER, TUMOURS).as_json()))
    for lesion in result.lesions:
        value = scan.as_viewed(scan.voxels)[tuple(lesion["at"])]
        assert scan.voxels[tuple(voxel_of(scan, lesion))] == value
        assert scan.as_viewed(scan.voxels, "sagittal")[tuple(place_in(scan, lesion, "sagittal"))] == value


def test_volumes_are_those_of_itk_and_diameters_those_of_scikit_image():
    scan = Scan(SCAN.voxels, np.diag([0.7, 0.7, 3.0, 1.0]))
    region = ndimage.gaussian_filter(np.random.default_rng(1).normal(size=scan.shape), 1.2) > 0.18
    image = sitk.GetImageFromArray(region.T.astype(np.uint8))
    image.SetSpacing(scan.spacing)
    (shapes := sitk.LabelShapeStatisticsImageFilter()).Execute(parts := sitk.ConnectedComponent(image, True))
    expected = [
        (
            shapes.GetPhysicalSize(label) / 1000,
            0.7 * max(
                island.feret_diameter_max
                for plane in sitk.GetArrayFromImage(parts) == label
                for island in measure.regionprops(measure.label(plane))
            ),
        )
        for label in shapes.GetLabels()
    ]  # fmt: skip
    found = sizes(result_of(scan, 2 * region.astype(np.uint8), LIVER, TUMOURS).as_json())[:, :2]
    ours, theirs = (np.array(sorted(np.round(each, 6).tolist())) for each in (found, expected))
    assert len(ours) > 10 and ours[:, 0] == pytest.approx(theirs[:, 0])
    assert ours[:, 1] == pytest.approx(theirs[:, 1], abs=0.35)


def test_a_diameter_does_not_span_the_gap_between_two_arms():
    labels = np.zeros(SCAN.shape, np.uint8)
    labels[5, 5, 3:8] = labels[5, 11, 3:8] = 2
    labels[5, 6, 8] = labels[5, 7, 9] = labels[5, 8, 10] = labels[5, 9, 9] = labels[5, 10, 8] = 2
    assert sizes(result_of(SCAN, labels, LIVER, TUMOURS).as_json())[:, 1].tolist() == [2]


def test_a_pictures_lesions_are_in_pixels():
    labels = np.zeros((40, 50), np.uint8)
    labels[3, 10:30] = 1
    result = result_of(Scan(np.full((40, 50, 3), 90, np.uint8)), labels, SPOTS, Regions(lesions=[1]))
    (spot,) = result.lesions
    assert (spot["area_pixels"], spot["area_percent"], spot["diameter_pixels"]) == (20, 1, 20)
    assert "20 px across" in render_report(result, "picture")


def test_no_lesion_is_a_result_and_rules_nothing_out():
    result = result_of(SCAN, LABELS.clip(max=1), LIVER, TUMOURS)
    reported = result.as_json()
    assert reported["tumour_count"] == reported["tumour_volume_ml"] == reported["classes"]["tumour"]["volume_ml"] == 0
    page = render_report(result, "scan")
    assert reported["lesions"] == [] and "rules nothing out" in page and "withheld" not in page


def test_a_review_lists_the_corrected_lesions_and_a_rejected_report_draws_nothing():
    earlier, corrected = result_of(SCAN, LABELS, LIVER, TUMOURS).as_json(), LABELS.copy()
    corrected[30, 17] = 1  # cuts the plate in two

    def after(verdict, labels):
        return reviewed(SCAN, labels, LIVER, TUMOURS, {}, Review(verdict, "A", "2024", "x"), earlier)

    assert after("accepted", LABELS).lesions == earlier["lesions"]
    assert sizes(after("corrected", corrected).as_json())[:, 1].tolist() == [14, 14, 10, 2]
    rejected = after("rejected", LABELS)
    assert rejected.lesions == [] and rejected.as_json()["tumour_count"] is None
    assert "<path" in render_report(after("accepted", LABELS), "scan") and "<path" not in render_report(
        rejected, "scan"
    )


def test_the_lesions_of_a_withheld_class_have_no_size():
    result = result_of(SCAN, LABELS, LIVER, TUMOURS)
    result = replace(result, findings=replace(result.findings, withheld={"tumour"}))
    assert {(each["volume_ml"], each["diameter_mm"]) for each in result.lesions} == {(None, None)}
    assert "mm across" not in render_report(result, "scan")


@pytest.mark.parametrize("lesions", [[0], [3], ["tumour"], 2, [[2]]])
def test_what_names_no_class_is_refused_with_the_numbers(lesions):
    with pytest.raises(InputError, match="2 for tumour"):
        Regions(lesions=lesions).check(LIVER)


@pytest.mark.parametrize("angles", [(0, 0, 0), (9, 175, 4), (80, 0, 95)], ids=["axial", "flipped", "sagittal"])
def test_the_structured_report_has_a_valid_group_that_points_into_each_lesion(tmp_path, angles):
    marked = Scan((SCAN.voxels + 1000.0 * (LABELS == 2)).astype(np.uint16), oblique_affine(angles, (0.5, 2.0, 4.0)))
    images = {
        each.SOPInstanceUID: each for each in map(pydicom.dcmread, write_dicom_series(marked, tmp_path / "in", "p"))
    }
    scan = read_scan(tmp_path / "in", LIVER)
    write_result(result_of(scan, 2 * (scan.voxels > 1000).astype(np.uint8), LIVER, TUMOURS), out := tmp_path / "out")
    groups = hd.sr.srread(out / "sr.dcm").content.get_planar_roi_measurement_groups()
    told = np.array([[each.value for each in group.get_measurements()] for group in groups])
    assert told == pytest.approx(sizes(json.loads((out / "result.json").read_text()))[:, :2], abs=1e-4)
    assert told[:, 0] == pytest.approx([0.18, 0.08, 0.008]) and len({group.tracking_uid for group in groups}) == 3
    for group in groups:
        ((column, row),), source = group.roi.value.astype(int), group.roi.ContentSequence[0]
        assert images[source.referenced_sop_instance_uid].pixel_array[row, column] > 1000
    status, text = call("dsrdump", "+Pc", out / "sr.dcm")
    assert status == 0 and '(246206008,SCT,"Number of lesions")="3' in text
    assert "Error" not in call("dciodvfy", out / "sr.dcm")[1] + call("dciodvfy", out / "seg.dcm")[1]
    segments = pydicom.dcmread(out / "seg.dcm").SegmentSequence
    assert [each.SegmentedPropertyCategoryCodeSequence[0].CodeValue for each in segments] == ["91723000", "49755003"]


def test_a_dicom_photographs_lesion_is_pointed_to_by_column_and_row(tmp_path):
    dataset, labels = pydicom.Dataset(), np.zeros((40, 56), np.uint8)
    dataset.set_pixel_data(photograph() | 64, "RGB", 8)
    uids = {f"{level}InstanceUID": generate_uid() for level in ("Study", "Series", "SOP")}
    dataset.update({"SOPClassUID": SecondaryCaptureImageStorage, "Modality": "ES", **uids})
    dataset.save_as(tmp_path / "frame.dcm", enforce_file_format=True)
    labels[4:7, 44:47] = 1
    write_result(result_of(read_scan(tmp_path / "frame.dcm", POLYP), labels, POLYP, Polyps()), out := tmp_path / "out")
    (group,) = hd.sr.srread(out / "sr.dcm").content.get_planar_roi_measurement_groups()
    assert group.roi.value.tolist() == [[45.5, 5.5]] and "Error" not in call("dciodvfy", out / "sr.dcm")[1]


@needs_real_data
def test_a_lesion_in_an_enhanced_file_names_its_frame(tmp_path):
    scan = read_scan(source := REAL / "scans/vendors/philips-enhanced/dicom", LIVER)
    labels = np.zeros(scan.shape, np.uint8)
    labels[20:24, 31:33, 2] = 2
    result = result_of(scan, labels, LIVER, TUMOURS)
    write_result(result, out := tmp_path / "out")
    (group,) = hd.sr.srread(out / "sr.dcm").content.get_planar_roi_measurement_groups()
    ((column, row),), (frame,) = group.roi.value.astype(int), group.roi.ContentSequence[0].referenced_frame_numbers
    seg = hd.seg.segread(out / "seg.dcm")
    (image,) = map(pydicom.dcmread, filter(Path.is_file, source.rglob("*")))
    assert seg.get_pixels_by_source_frame(image.SOPInstanceUID, [frame], ignore_spatial_locations=True)[
        0, row, column, 1
    ]
    assert "Error" not in call("dciodvfy", out / "sr.dcm")[1]
