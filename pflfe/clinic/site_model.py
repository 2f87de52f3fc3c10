"""A site's bundle, loaded once and applied to scans."""

import copy
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from data_prep.errors import InputError, explained
from data_prep.scan import Scan
from data_prep.schema import build, convert
from data_prep.storage import read_json
from data_prep.task import ReadOptions, Task
from pflfe.clinic.held_out import HeldOut
from pflfe.clinic.large_volumes import coarsened
from pflfe.clinic.measures import SPOIL_ANY_OUTLINE, SPOIL_THE_MODELS, Findings, Regions
from pflfe.clinic.result import EMPTY, INTERVAL_NOTE, Result
from pflfe.clinic.segmenter import Segmenter
from pflfe.clinic.site_bundle import COPY_AGAIN, REFERENCE, load_config, load_weights, model_notes
from pflfe.clinic.trust import Checks
from pflfe.devices import find_device
from pflfe.memory import keep_memory
from pflfe.networks.layout import laid_out

_MOST_PSA = 50_000
_PSA_UNIT = re.compile(r"(ng\s*/\s*ml|[u\u00b5\u03bc]g\s*/\s*l)\s*$", re.IGNORECASE)  # the two are equal


class SiteModel:
    def __init__(
        self,
        *,
        bundle_root: str,
        task: Mapping[str, Any],
        network: nn.Module,
        device: str = "auto",
        measurements: Regions | None = None,
        checks: Checks | None = None,
        series: str | None = None,
        acquisition: int | None = None,
        channel: int | None = None,
        rtstruct: bool = False,
        probabilities: bool = False,
        **segmenter: Any,
    ) -> None:
        """`network` gets the bundle's weights. `segmenter` holds Segmenter's arguments."""
        self.root, self.task = Path(bundle_root), build(Task, task, "task")
        self.rtstruct = convert(rtstruct, bool, "rtstruct")
        self.keeps_probabilities = convert(probabilities, bool, "probabilities")
        self.options = build(ReadOptions, {"series": series, "acquisition": acquisition, "channel": channel})
        with explained("'evaluator' has a wrong argument", "Mend the config."):
            self.segmenter = Segmenter(self.task, **segmenter)
        self.measures, self.checks = clinical_parts(self.task, measurements, checks)
        keep_memory()
        self.card = load_weights(self.root, network)
        self.segmenter = self.segmenter.without(self.card.get("missing_classes", ()))
        self.network = laid_out(network, find_device(str(device))).eval()
        self.reference = read_json(self.root / REFERENCE, COPY_AGAIN)

    def reading(self, choices: Mapping[str, Any]) -> "SiteModel":
        """The same model, with another series, acquisition or channel."""
        other = copy.copy(self)
        other.options = build(ReadOptions, vars(self.options) | dict(choices))
        return other

    def read_psa(self, given: object) -> float | None:
        """In ng/mL, with a decimal point or comma, and with or without its unit."""
        if given is None or not str(given).strip():
            return None
        if not self.measures.takes_psa:
            raise InputError(f"The {self.task.name} model has no use for a PSA. Leave it out.")
        number = _PSA_UNIT.sub("", str(given)).strip()
        if re.fullmatch(r"[1-9]\d{0,2},\d{3}", number):
            either = number.replace(",", ""), number.replace(",", ".")
            raise InputError("The PSA {} could mean {} or {}. Write one of those.".format(number, *either))
        try:
            psa = float(number.replace(",", "."))
        except ValueError:
            raise InputError("The PSA must be a number in ng/mL, such as 6.5.") from None
        if not 0 <= psa <= _MOST_PSA:
            raise InputError(f"The PSA must lie between 0 and {_MOST_PSA:,} ng/mL. Check the number and its unit.")
        return float(psa)

    def segment(self, scan: Scan) -> np.ndarray:
        """The labels alone, with no measurement or check."""
        return self.segmenter.segment(self.network, scan)

    def examine(self, original: Scan, psa: float | None = None) -> Result:
        scan = (working := coarsened(original)).scan
        prediction = self.segmenter.predict(self.network, scan)
        measured = self.measures(scan, prediction, self.task, psa)
        # Half a gland does not change from slice to slice as a whole one does.
        reference = self.reference | ({"trend": None} if measured.cut_off else {})
        checked = self.checks(scan, prediction, self.task, self.network, reference)
        empty = [] if prediction.labels.any() else [EMPTY]
        findings = Findings(
            measured.measurements,
            [*empty, *scan.flags, *checked.flags, *measured.flags],
            [*model_notes(self.card), *scan.notes, *measured.notes],
            checked.details | measured.details,
            measured.cut_off,
            measured.withheld,
        )
        findings.withhold_on(SPOIL_ANY_OUTLINE | SPOIL_THE_MODELS, self.task)
        self._add_interval(findings)
        chances = Scan(np.moveaxis(prediction.probabilities, 0, -1), scan.affine) if self.keeps_probabilities else None
        labels = working.restored(prediction.labels)
        return Result(original, labels, findings, self.task, self.measures, self.card, probabilities=chances)

    def _add_interval(self, findings: Findings) -> None:
        if not (volume := findings.value("volume_ml")):
            return
        if held_out := HeldOut.stored(self.reference):
            findings.bound(*held_out.volume_interval(volume, findings.details["confidence"]))
            findings.notes.append(INTERVAL_NOTE.format(held_out.cases))
        else:
            findings.notes.append("The volume has no interval, as this bundle knows no held-out case with a mask.")


def open_model(folder: Path, keys: Mapping[str, Any] | None = None) -> SiteModel:
    """As the bundle's inference.yaml builds it."""
    return load_config(folder, keys).get("evaluator").load()


def clinical_parts(task: Task, measurements: object, checks: object) -> tuple[Regions, Checks]:
    measures, checks = measurements or Regions(), checks or Checks()
    if not (isinstance(measures, Regions) and isinstance(checks, Checks)):
        raise InputError("'measurements' and 'checks' each need a _target_ from pflfe.clinic. See the prostate bundle.")
    measures.check(task)
    return measures, checks
