"""The measurements as a TID 1500 report. A review makes it final, and one under a checked name verified."""

from typing import Any

import highdicom as hd
from pydicom.sr.coding import Code

from pflfe.clinic.dicom.origin import Origin, short_text
from pflfe.clinic.measures.regions import PRIVATE_SCHEME, VOLUME_UNIT, Term
from pflfe.clinic.result import Result

_VOLUME = ("118565006", "SCT", "Volume")
_BY_VOXELS = ("126030", "DCM", "Sum of segmented voxel method for volume")
_SHARE = ("area-share", PRIVATE_SCHEME, "Share of the picture"), ("%", "UCUM", "percent"), None
_ABOVE = Code("371886008", "SCT", "+, range of upper measurement uncertainty")
_BELOW = Code("371885007", "SCT", "-, range of lower measurement uncertainty")
_COMMENT = Code("121106", "DCM", "Comment")


def measurement_report(result: Result, origin: Origin, seg: hd.seg.Segmentation | None) -> hd.sr.ComprehensiveSR:
    """A rejected result has no `seg`, and its report only says so."""
    tracking = hd.sr.TrackingIdentifier(origin.uid("tracking"), "rejected outline")
    groups: list[Any] = [_group(result, origin, seg, label) for label in seg.segment_numbers] if seg else []
    first, *others = groups or [hd.sr.MeasurementsAndQualitativeEvaluations(tracking)]
    for sentence in result.statement():
        first[0].ContentSequence.append(hd.sr.TextContentItem(_COMMENT, sentence, "CONTAINS"))
    device = hd.sr.DeviceObserverIdentifyingAttributes(uid=origin.uid("device"), name=result.model)
    observer = hd.sr.ObserverContext(hd.sr.CodedConcept("121007", "DCM", "Device"), device)
    report = hd.sr.MeasurementReport(
        observation_context=hd.sr.ObservationContext(observer_device_context=observer),
        procedure_reported=Code(*result.measures.procedure),
        imaging_measurements=[first, *others],
    )
    review = result.review
    checked = review if review and review.checked else None
    document = hd.sr.ComprehensiveSR(
        evidence=[*origin.images, *filter(None, [seg])],
        content=report[0],
        is_complete=True,
        is_final=bool(review),
        is_verified=bool(checked),
        verifying_observer_name=short_text(checked.reviewer).replace("=", " ") if checked else None,
        verifying_organization=short_text(checked.organisation) if checked else None,
        previous_versions=[origin.replaces] if origin.replaces else None,
        **origin.series("report" if origin.replaces else "measurements", 2),
    )
    if review and origin.replaces:  # the PACS may have been sent any of them
        document.PredecessorDocumentsSequence.extend(origin.replaces.get("PredecessorDocumentsSequence", []))
    return document


def _group(
    result: Result, origin: Origin, seg: hd.seg.Segmentation, label: int
) -> hd.sr.VolumetricROIMeasurementsAndQualitativeEvaluations:
    """What is said of the whole scan goes with the first segment."""
    target, _ = result.segments()[label - 1]
    size = result.size_of(target.name)
    measured = [each for each in result.findings.measurements if label == 1 and each.value is not None]
    items, coded = [], result.measures.coded
    if size is not None:
        # The interval is the whole outline's, which the first segment may be only a part of.
        keys = ("volume_ml", f"{target.name}_volume_ml")
        whole = (each.interval for each in result.findings.measurements if each.key in keys and each.value == size)
        items.append(
            _item(size, _SHARE if result.scan.affine is None else (_VOLUME, VOLUME_UNIT, _BY_VOXELS), next(whole, None))
        )
    items += [_item(each.value or 0, coded[each.key], each.interval) for each in measured if each.key in coded]
    return hd.sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
        tracking_identifier=hd.sr.TrackingIdentifier(origin.uid("tracking", label), origin.names[target.name]),
        referenced_segment=hd.sr.ReferencedSegment(
            seg.SOPClassUID,
            seg.SOPInstanceUID,
            label,
            source_series=hd.sr.SourceSeriesForSegmentation(origin.images[0].SeriesInstanceUID),
        ),
        finding_type=origin.code_of(target, label),
        measurements=items,
    )


def _item(
    value: float, coded: tuple[Term, Term, Term | None], interval: tuple[float, float] | None
) -> hd.sr.Measurement:
    """highdicom's own properties of uncertainty have no unit."""
    name, unit, method = Code(*coded[0]), Code(*coded[1]), coded[2] and Code(*coded[2])
    item = hd.sr.Measurement(name, round(value, 4), unit, method=method)
    if interval:
        ranges = (_ABOVE, interval[1] - value), (_BELOW, value - interval[0])
        properties = [
            hd.sr.NumContentItem(code, round(reach, 4), unit, None, "HAS PROPERTIES") for code, reach in ranges
        ]
        item[0].ContentSequence = hd.sr.ContentSequence([*item[0].get("ContentSequence", ()), *properties])
    return item
