"""The mask as a DICOM SEG: binary, uncompressed, and with a frame for every class and source image.

Many classes on a large scan leave out their empty frames, which would be most of the file and of the time to write it.
"""

import highdicom as hd
import numpy as np
from pydicom.sr.coding import Code

from data_prep.class_maps import are_many
from data_prep.thumbnails import COLOURS
from pflfe import __version__
from pflfe.clinic.dicom.origin import Origin, full_name, short_text
from pflfe.clinic.result import Result

_ANATOMICAL = Code("91723000", "SCT", "Anatomical Structure")
_ABNORMAL = Code("49755003", "SCT", "Morphologically Abnormal Structure")
_ARTIFICIAL_INTELLIGENCE = Code("123110", "DCM", "Artificial Intelligence")


def segmentation(result: Result, origin: Origin) -> hd.seg.Segmentation:
    algorithm = hd.AlgorithmIdentificationSequence("pFLFE", _ARTIFICIAL_INTELLIGENCE, __version__)
    segments = [
        hd.seg.SegmentDescription(
            segment_number=label,
            segment_label=origin.names[target.name],
            segmented_property_category=_ABNORMAL if target.name in result.lesion_classes else _ANATOMICAL,
            segmented_property_type=origin.code_of(target, label),
            algorithm_type=result.drawn_by,
            algorithm_identification=None if result.unaided else algorithm,
            tracking_uid=origin.uid("tracking", label),
            tracking_id=origin.names[target.name],
            display_color=hd.color.CIELabColor.from_rgb(*COLOURS[(label - 1) % len(COLOURS)]),
        )
        for label, target in enumerate(result.classes, 1)
    ]
    for segment, target in zip(segments, result.classes, strict=True):
        segment.SegmentDescription = full_name(target)
    seg = hd.seg.Segmentation(
        source_images=origin.images,
        pixel_array=_frames(result, origin),
        segmentation_type="BINARY",
        segment_descriptions=segments,
        content_label="PFLFE",
        content_description=short_text(f"For research use; site {result.card['site']}"),
        omit_empty_frames=are_many(len(result.classes), result.labels.shape),
        **origin.series("outline", 1),
    )
    if result.scan.affine is None:
        seg.PatientOrientation = origin.images[0].get("PatientOrientation")
    seg.ImageComments = "\r\n".join(result.statement())
    return seg


def _frames(result: Result, origin: Origin) -> np.ndarray:
    """Arrange the masks as (frames, rows, columns, classes), in the source's order. Slice k is frame k, transposed.

    Many classes that do not overlap are given as the segments' numbers, without that last axis.
    """
    if are_many(len(result.classes), result.labels.shape) and not any(target.inside for target in result.task.classes):
        numbers = np.zeros(256, np.uint8)
        numbers[[result.task.label_of(target.name) for target in result.classes]] = range(1, len(result.classes) + 1)
        regions = result.labels if result.classes == list(result.task.classes) else numbers[result.labels]
    else:
        regions = np.array([region for _, region in result.segments()], np.uint8)
    if result.scan.affine is None:
        return (regions.transpose(1, 2, 0) if regions.ndim == 3 else regions)[None]
    frames = result.scan.on_frames(regions).T
    if len(origin.images) > 1:
        return frames
    stored = np.zeros((int(origin.images[0].NumberOfFrames), *frames.shape[1:]), np.uint8)
    stored[[frame.index for frame in result.scan.frames]] = frames
    return stored
