"""Masks held as DICOM SEG or RTSTRUCT. They are placed by geometry, so broken references do no harm."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from pydicom import Dataset
from scipy import ndimage
from skimage.draw import polygon

from data_prep.dicom.files import open_dataset
from data_prep.dicom.pixels import stored_values
from data_prep.dicom.series import frames_of
from data_prep.errors import InputError, reading
from data_prep.scan import LPS_TO_RAS, Scan

_OFF_SLICE = 0.25  # of the distance between slices


@dataclass
class Structure:
    name: str
    draw: Callable[[Scan, bool], np.ndarray]  # (scan, resample) to a boolean mask on the scan's grid


def referenced_series(path: Path) -> set[str]:
    dataset = open_dataset(path)
    with reading(path, "a DICOM mask"):
        holders = list(dataset.get("ReferencedSeriesSequence") or [])
        for frame in dataset.get("ReferencedFrameOfReferenceSequence") or []:
            for study in frame.get("RTReferencedStudySequence") or []:
                holders += study.get("RTReferencedSeriesSequence") or []
        return {str(holder.get("SeriesInstanceUID")) for holder in holders}


def read_structures(path: Path) -> list[Structure]:
    dataset = open_dataset(path)
    with reading(path, "a DICOM SEG or RTSTRUCT"):
        if dataset.get("Modality") == "SEG":
            return [
                Structure(str(item.get("SegmentLabel", "")), partial(_draw_segment, path, dataset, item.SegmentNumber))
                for item in dataset.SegmentSequence
                if item.SegmentNumber
            ]
        if dataset.get("Modality") != "RTSTRUCT":
            raise InputError(f"{path}: is not a mask. Give a SEG, an RTSTRUCT, NIfTI, MetaImage or NRRD.")
        contours = {item.ReferencedROINumber: item.get("ContourSequence") for item in dataset.ROIContourSequence}
        return [
            Structure(str(item.get("ROIName", "")), partial(_draw_contours, path, contours[item.ROINumber]))
            for item in dataset.StructureSetROISequence
            if contours.get(item.ROINumber)
        ]


def _to_voxels(scan: Scan) -> np.ndarray:
    assert scan.affine is not None
    return np.linalg.inv(scan.affine) @ LPS_TO_RAS


def _misplaced(path: Path, scan: Scan, remedy: str) -> InputError:
    return InputError(f"{path}: does not lie on the slices of its image ({scan.describe_grid()}). {remedy}")


def _draw_contours(path: Path, contours: list[Dataset], scan: Scan, resample: bool) -> np.ndarray:
    to_voxels = _to_voxels(scan)
    region = np.zeros(scan.shape, bool)
    with reading(path, "an RTSTRUCT"):
        closed = [item for item in contours if str(item.ContourGeometricType).startswith("CLOSED")]
        outlines = [np.reshape(item.ContourData, (-1, 3)).astype(float) for item in closed]
    if not outlines:
        raise InputError(f"{path}: the structure has no closed contour. Export it with its outlines.")
    outlines = [points @ to_voxels[:3, :3].T + to_voxels[:3, 3] for points in outlines]
    axis = int(np.max([np.ptp(points, axis=0) for points in outlines], axis=0).argmin())
    slices = np.moveaxis(region, axis, 0)
    depths = np.array([points[:, axis].mean() for points in outlines]).round(2)
    tilted = max(np.ptp(points[:, axis]) for points in outlines) > 2 * _OFF_SLICE
    if tilted or depths.min() < -0.5 or depths.max() > len(slices) - 0.5:
        raise _misplaced(path, scan, "Pair it with the series that it was drawn on.")
    if not resample and np.abs(depths - depths.round()).max() > _OFF_SLICE:
        raise _misplaced(path, scan, "Pair it with the series that it was drawn on, or pass --resample_masks.")
    reach = max(0.5, min(np.diff(np.unique(depths)), default=0) / 2) if resample else _OFF_SLICE
    for index, plane in enumerate(slices):
        nearest = depths[np.abs(depths - index).argmin()]
        for points, depth in zip(outlines, depths, strict=True):
            if abs(nearest - index) <= reach and abs(depth - nearest) < 0.05:
                # Even-odd filling: a contour inside another is a hole.
                rows, columns = np.delete(points, axis, axis=1).T
                plane[polygon(rows, columns, plane.shape)] ^= True
    if not region.any():
        raise _misplaced(path, scan, "Pair it with the series that it was drawn on.")
    return region


def _draw_segment(path: Path, dataset: Dataset, number: int, scan: Scan, resample: bool) -> np.ndarray:
    with reading(path, "a DICOM SEG"):
        frames = frames_of(path, dataset)
        values = stored_values(path, dataset)
        if dataset.SegmentationType == "LABELMAP":
            drawn = [(frame, values[frame.index] == number) for frame in frames]
        else:
            half = dataset.MaximumFractionalValue / 2 if dataset.SegmentationType == "FRACTIONAL" else 0
            own = [f for f in frames if f.get("ReferencedSegmentNumber", "SegmentIdentificationSequence") == number]
            drawn = [(frame, values[frame.index] > half) for frame in own]
    region = np.zeros(scan.shape, bool)
    for frame, pixels in drawn:
        if not pixels.any():
            continue
        if frame.affine is None:
            raise InputError(f"{path}: its frames have no position. Export the SEG again, or as NIfTI.")
        to_voxels = _to_voxels(scan) @ frame.affine
        if resample:
            spacing = frame.number("SpacingBetweenSlices", "PixelMeasuresSequence")
            thickness = spacing or frame.number("SliceThickness", "PixelMeasuresSequence") or 1.0
            to_frame = np.linalg.inv(to_voxels @ np.diag([1, 1, thickness, 1]))
            region |= ndimage.affine_transform(
                pixels.T[..., None], to_frame, output_shape=scan.shape, order=0, mode="grid-constant"
            )
            continue
        places = np.argwhere(pixels.T) @ to_voxels[:3, :2].T + to_voxels[:3, 3]
        voxels = places.round().astype(int)
        same_pixel_size = np.allclose(np.linalg.norm(to_voxels[:3, :2], axis=0), 1, atol=0.01)
        if (
            not same_pixel_size
            or np.abs(places - voxels).max() > _OFF_SLICE
            or (voxels < 0).any()
            or (voxels >= scan.shape).any()
        ):
            raise _misplaced(path, scan, "Pair it with the series that it was drawn on, or pass --resample_masks.")
        region[tuple(voxels.T)] = True
    if not region.any() and any(pixels.any() for _, pixels in drawn):
        raise _misplaced(path, scan, "Pair it with the series that it was drawn on.")
    return region
