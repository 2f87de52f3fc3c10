"""report.html: one file that needs no network. It stays at the site, and is the one output that names the patient."""

import base64
import hashlib
import io
import math
from importlib.resources import files
from typing import Any

import numpy as np
from PIL import Image

from data_prep.class_maps import areas_of
from data_prep.scan import VIEW_AXES, Scan
from data_prep.templates import template
from data_prep.thumbnails import COLOURS
from pflfe.clinic.course import Study, render_course
from pflfe.clinic.measures.lesions import Lesion, described, place_in
from pflfe.clinic.outlines import outlines
from pflfe.clinic.patient import patient_of
from pflfe.clinic.result import PRELIMINARY, Result
from pflfe.clinic.site_bundle import RESEARCH_USE
from pflfe.clinic.windows import is_ct, window_for

_SCRIPT = files("pflfe.clinic").joinpath("report.js").read_text(encoding="utf-8")
_SCRIPT_HASH = base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()
_LABELS = {"name": "Patient", "id": "ID", "birth_date": "Born", "study_date": "Study date", "accession": "Accession"}
OPPOSITE = dict(zip("LRAPSI", "RLPAIS", strict=True))
_LONGEST_SIDE = {"volume": 640, "picture": 1600}
_SAMPLES = 10**6  # of the voxels, for the grey scale
_MOST_LESIONS = 12  # so that a report keeps to one page


def render_report(result: Result, name: str) -> str:
    return template("pflfe.clinic", "report.html").render(
        result=result,
        findings=result.findings,
        card=result.card,
        name=name,
        identity=identity(result.scan),
        course=course_of(result, on_page=False),
        view=_view(result),
        colours=[f"rgb{COLOURS[index % len(COLOURS)]}" for index in range(len(result.task.classes))],
        prominent=result.caveats(),
        preliminary=PRELIMINARY,
        notice=RESEARCH_USE,
        script=_SCRIPT,
        script_hash=_SCRIPT_HASH,
    )


def course_of(result: Result, *, on_page: bool) -> str:
    """Render the comparison with earlier studies as HTML, which is empty for a patient's first study."""
    today = Study(identity(result.scan).get(_LABELS["study_date"], ""), result.findings.values())
    return render_course(today, result.earlier, result.measures.followed(result.task), on_page=on_page)


def identity(scan: Scan) -> dict[str, str]:
    """Give the patient's and the series' details that the headers have, by their labels in the report."""

    if not scan.frames:
        return {}
    header, patient = scan.frames[0], patient_of(scan.frames[0].dataset)
    series = f"{header.get('SeriesNumber') or ''} {header.get('SeriesDescription') or ''}".strip()
    fields = {label: patient[key] for key, label in _LABELS.items()} | {"Series": series}
    return {label: value for label, value in fields.items() if value}


def _view(result: Result) -> dict[str, Any]:
    """Prepare the report's slices in the plane of acquisition, so that a scan of the wrong kind is obvious."""
    scan = result.scan
    plane = scan.plane or result.task.series.plane or "axial"
    slices = scan.as_viewed(scan.voxels, plane)
    drawn = result.segments() if result.verdict != "rejected" else ()
    paths = {target.name: list(map(_path, scan.as_viewed(region, plane))) for target, region in drawn}
    areas = areas_of(scan.as_viewed(result.labels, plane))
    _, down, across = scan.viewed_spacing(plane)
    low, high, foot, top = grey_scale(scan, result.labels)
    if is_ct(scan):  # over its whole range, a byte would leave the window few greys
        low, high = max(low, 2 * foot - top), min(high, 2 * top - foot)
    _, bottom, right = list(VIEW_AXES[plane])
    return {
        "slices": [
            {
                "image": _jpeg((np.clip((pixels - low) / (high - low), 0, 1) * 255).round(), result.task.kind),
                "paths": [own[index] for own in paths.values()],
            }
            for index, pixels in enumerate(slices)
        ],
        "classes": list(paths),
        "lesions": [_shown(scan, lesion, plane) for lesion in _largest(result.lesions)],
        "first": int(areas.argmax()) if areas.any() else len(slices) // 2,
        "rows": slices.shape[1],
        "columns": slices.shape[2],
        "aspect": slices.shape[2] * across / (slices.shape[1] * down),
        "window": (top - foot) / (high - low),
        "level": ((top + foot) / 2 - low) / (high - low),
        "plane": None if scan.affine is None else plane,
        "letters": {"top": OPPOSITE[bottom], "bottom": bottom, "left": OPPOSITE[right], "right": right},
    }


def _largest(lesions: list[Lesion]) -> list[Lesion]:
    """Choose the lesions to show. The classes take turns, so that the many of one do not push out another's few."""
    firsts = {lesion["class"]: lesion["number"] for lesion in reversed(lesions)}
    chosen = sorted(lesions, key=lambda lesion: lesion["number"] - firsts[lesion["class"]])[:_MOST_LESIONS]
    return sorted(chosen, key=lambda lesion: lesion["number"])


def _shown(scan: Scan, lesion: Lesion, plane: str) -> dict[str, Any]:
    """Place a lesion's number above the lesion, where it hides nothing."""
    index, row, column = place_in(scan, lesion, plane)
    above = (lesion.get("diameter_mm") or 0) / 2 / scan.viewed_spacing(plane)[1]
    top = lesion["box"]["top"] if "box" in lesion else max(row - above, 0)
    return lesion | {"words": described(lesion), "slice": index, "top": top, "left": column + 0.5}


def grey_scale(scan: Scan, labels: np.ndarray) -> tuple[float, float, float, float]:
    """Give the lowest and highest values worth showing, and those that are shown as black and white at first."""
    if scan.affine is None:
        return 0.0, 255.0, 0.0, 255.0
    step = max(2, math.isqrt(scan.voxels.size // _SAMPLES))
    low, shown, high = np.percentile(scan.voxels[::step, ::step], (0.1, 98.5, 99.9)).tolist()
    if is_ct(scan):
        foot, top = window_for(scan, labels)
        return min(low, foot - 1), max(high, top + 1), foot, top
    if shown <= low:
        low = float(scan.voxels.min())
        high = shown = low + (float(scan.voxels.max()) - low or 1)
    return low, high, low, max(shown, low + 0.1 * (high - low))


def _jpeg(pixels: np.ndarray, kind: str) -> str:
    picture, buffer = Image.fromarray(pixels.astype(np.uint8)), io.BytesIO()
    picture.thumbnail((_LONGEST_SIDE[kind],) * 2)
    picture.save(buffer, "JPEG", quality=93)
    return base64.b64encode(buffer.getvalue()).decode()


def _path(region: np.ndarray) -> str:
    """Write a region as an SVG path. SVG counts from a pixel's corner, and the polygons from its centre."""
    return "".join(
        "M" + " ".join(f"{x:g},{y:g}" for y, x in (polygon + 0.5).tolist()) + "Z" for polygon in outlines(region)
    )
