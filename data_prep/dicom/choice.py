"""Choose one series of a study from geometry and timings. Descriptions are free text, so they decide nothing."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from data_prep.dicom.series import Frame, Series
from data_prep.errors import InputError
from data_prep.scan import PLANES
from data_prep.task import SeriesRule

_TIMING = "MRTimingAndRelatedParametersSequence"


@dataclass
class Choice:
    series: Series
    reason: str
    flags: list[str]


@dataclass
class _Traits:
    """None stands for what the files do not say."""

    series: Series
    modality: str | None
    plane: str | None
    weighting: str | None
    derived: bool
    is_stack: bool

    def __str__(self) -> str:
        words = (self.plane, self.weighting, self.modality, "derived" if self.derived else "original")
        count = len(self.series.frames)
        return f"{' '.join(filter(None, words))}, {count} images" + ("" if self.is_stack else ", localiser or no stack")

    def _pairs(self, rule: SeriesRule) -> list[tuple[str | None, str]]:
        pairs = ((self.modality, rule.modality), (self.plane, rule.plane), (self.weighting, rule.weighting))
        return [(found, wanted) for found, wanted in pairs if wanted]

    def fits(self, rule: SeriesRule) -> bool:
        return self.is_stack and all(found in (None, wanted) for found, wanted in self._pairs(rule))

    def rank(self, rule: SeriesRule) -> tuple[int, bool]:
        return sum(found == wanted for found, wanted in self._pairs(rule)), not self.derived


def choose_series(
    path: Path, study: list[Series], rule: SeriesRule, asked: str | None, drawn_on: Collection[str]
) -> Choice:
    found = [_traits(series) for series in study]
    fitting = [traits for traits in found if traits.fits(rule)]
    if asked is not None:
        equals, why = [t for t in found if asked in (t.series.number, t.series.uid)], "it was asked for"
    elif masked := [t for t in found if t.series.uid in drawn_on]:
        equals, why = [t for t in masked if t.fits(rule)] or masked, "the mask was drawn on it"
    elif fitting:
        best = max(traits.rank(rule) for traits in fitting)
        equals, why = [t for t in fitting if t.rank(rule) == best], f"it fits the rule ({rule})"
    else:
        lone = len(found) == 1 and (rule.modality is None or found[0].modality in (None, rule.modality))
        equals, why = found if lone else [], "it is the only one"
    if not equals:
        problem = f"has no series {asked}" if asked is not None else f"has no series that is {rule}"
        listing = "".join(f"\n  series {traits.series.number}: {traits}" for traits in found)
        raise InputError(f"{path}: {problem}. Choose one with --series NUMBER. Found:{listing}")
    # The sort is stable and the study is in order of series number, which settles equal times.
    chosen = sorted(equals, key=lambda traits: traits.series.frames[0].acquired)[-1]
    flags = []
    if len(equals) > 1:
        numbers = ", ".join(traits.series.number for traits in equals)
        flags.append(f"Series {numbers} fit equally; {chosen.series.number}, the last acquired, was taken.")
    if not chosen.fits(rule):
        flags.append(f"The series is not {rule}: it is {chosen}.")
    return Choice(chosen.series, f"Series {chosen.series.number} ({chosen}) was chosen because {why}.", flags)


def _traits(series: Series) -> _Traits:
    frame = (series.parallel or series.frames)[0]
    image_type = _words(frame.get("ImageType"))
    plane = None if frame.affine is None else PLANES[int(np.abs(frame.affine[:3, 2]).argmax())]
    # A localiser looks in several planes; a stack may carry one or two such images.
    is_stack = len(series.parallel) > max(1, 0.7 * len(series.frames)) and "LOCALIZER" not in image_type
    modality = frame.get("Modality")
    weighting = _weighting(frame, image_type) if modality == "MR" else None
    return _Traits(series, modality, plane, weighting, "DERIVED" in image_type, is_stack)


def _weighting(frame: Frame, image_type: set[str]) -> str | None:
    sequence = _words(frame.get("ScanningSequence"))
    if image_type & {"DIFFUSION", "ADC", "TRACEW"} or frame.number("DiffusionBValue", "MRDiffusionSequence"):
        return "diffusion"
    if "EP" in sequence or frame.get("EchoPlanarPulseSequence") == "YES":
        return "echo-planar"
    if (contrast := frame.get("AcquisitionContrast", "MRImageFrameTypeSequence")) in ("T1", "T2"):
        return str(contrast)
    echo, repetition = frame.echo_time, frame.number("RepetitionTime", _TIMING)
    if not echo:
        return None
    if echo >= 60:
        return "inversion-recovery" if "IR" in sequence and frame.number("InversionTime") else "T2"
    return "T1" if "GR" in sequence or (repetition or 0) < 1000 else "proton-density"


def _words(value: str | list[str] | None) -> set[str]:
    return {str(word).upper() for word in ([value] if isinstance(value, str) else value or [])}
