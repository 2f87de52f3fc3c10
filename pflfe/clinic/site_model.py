"""A site's bundle, loaded once and applied to scans."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from data_prep.errors import InputError, explained
from data_prep.readers.channels import missed_by_channels
from data_prep.scan import Scan
from data_prep.schema import build, convert
from data_prep.storage import read_json
from data_prep.task import ReadOptions, Task
from pflfe import __version__
from pflfe.catalog import read_config, read_task
from pflfe.clinic.features import noting
from pflfe.clinic.held_out import KEY
from pflfe.clinic.large_volumes import coarsened
from pflfe.clinic.measures import INPUTS, Regions
from pflfe.clinic.measures.findings import SPOIL_ANY_OUTLINE, SPOIL_THE_MODELS, Findings
from pflfe.clinic.measures.inputs import Given
from pflfe.clinic.padding import PADDED
from pflfe.clinic.planned_series import as_planned
from pflfe.clinic.result import EMPTY, NO_WEIGHTS, Result
from pflfe.clinic.segmenter import Segmenter
from pflfe.clinic.site_bundle import CARD, CONFIG, COPY_AGAIN, REFERENCE, load_config, load_weights, model_notes
from pflfe.clinic.trust import Checks
from pflfe.devices import find_device
from pflfe.looks.viewer import Points
from pflfe.memory import keep_memory
from pflfe.networks.layout import laid_out
from pflfe.recipe.resolve import load_task


class Examiner:
    """Reads and measures a task's scans. It outlines nothing itself, and leaves that to a person."""

    looks_closely = False

    def __init__(self, task: Task, measurements: Regions | None, site: str = "", rtstruct: object = False) -> None:
        self.task, self.measures = task, clinical_parts(task, measurements, None)[0]
        self.rtstruct, self.options = convert(rtstruct, bool, "rtstruct"), ReadOptions()
        self.card: dict[str, Any] = {
            "site": site,
            "task": task.name,
            "weights": NO_WEIGHTS,
            "pflfe_version": __version__,
        }

    def reading(self, choices: Mapping[str, Any]) -> ReadOptions:
        """Give the options for reading a scan, with the user's choice of series, acquisition or channel."""
        return build(ReadOptions, vars(self.options) | dict(choices))

    def read_inputs(self, fields: Mapping[str, object]) -> dict[str, float]:
        """Parse the `fields` that are numbers for the measurements, such as the PSA, and skip blank ones."""
        texts = {key: str(value).strip() for key, value in fields.items() if key in INPUTS and value is not None}
        for key in (key for key, text in texts.items() if text and INPUTS[key] not in self.measures.inputs):
            raise InputError(f"The {self.task.name} model has no use for a {INPUTS[key].name}. Leave it out.")
        return {key: INPUTS[key].read(text) for key, text in texts.items() if text}

    def examine(self, scan: Scan, given: Given | None = None, at: Points = ()) -> Result:
        findings = Findings([], list(scan.flags), list(scan.notes))
        return Result(scan, np.zeros(scan.shape, np.uint8), findings, self.task, self.measures, self.card)


class SiteModel(Examiner):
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
        """Load the bundle's weights into `network`. `segmenter` holds Segmenter's arguments."""
        super().__init__(build(Task, task, "task"), measurements, rtstruct=rtstruct)
        self.root = Path(bundle_root)
        self.keeps_probabilities = convert(probabilities, bool, "probabilities")
        self.options = build(ReadOptions, {"series": series, "acquisition": acquisition, "channel": channel})
        with explained("'evaluator' has a wrong argument", "Mend the config."):
            self.segmenter = Segmenter(self.task, **segmenter)
        self.checks = clinical_parts(self.task, measurements, checks)[1]
        self.looks_closely = bool((look := self.segmenter.closer_look) and look.looks_twice)
        keep_memory()
        self.card = load_weights(self.root, network)
        self.task = as_planned(self.task, read_config(self.root / CONFIG))
        if self.task.kind == "picture" and read_json(self.root / CARD).get("format_version", 1) <= 2:
            self.card["unstretched"] = True  # earlier releases did not stretch a picture's contrast
        self.segmenter = self.segmenter.without(self.card.get("missing_classes", ()))
        self.network = laid_out(network, find_device(str(device))).eval()
        self.reference = read_json(self.root / REFERENCE, COPY_AGAIN)
        try:
            self.checks.calibration(self.reference, self.task)
        except (InputError, AttributeError, TypeError) as error:
            raise InputError(f"{self.root / REFERENCE}: its '{KEY}' is damaged. {COPY_AGAIN}") from error
        # Padding stays for a model that may have been trained on padded scans, as on brains without their skulls.
        known = self.reference.get("members") or [self.reference]
        self.segmenter.drops_padding = not any(own.get(PADDED, True) for own in known)
        # That key came with release 0.6. An earlier calibration, like the recipe's own, is of blurred probabilities.
        self.segmenter.undoes_blur = all(PADDED in own for own in known)

    def segment(self, scan: Scan) -> np.ndarray:
        """Give a scan's labels alone, with no measurement or check."""
        return self.segmenter.segment(self.network, self._as_in_training(scan))

    def _as_in_training(self, scan: Scan) -> Scan:
        return scan.without_stretching() if self.card.get("unstretched") else scan

    def examine(self, scan: Scan, given: Given | None = None, at: Points = ()) -> Result:
        """Segment, measure and check a scan. The model also looks closely `at` voxels that a person pointed to."""
        original, scan = scan, (working := coarsened(self._as_in_training(scan))).scan
        points = [np.divide(each, working.factors).tolist() for each in at]
        held_out = self.checks.calibration(self.reference, self.task)
        with noting(self.network) as noted:
            prediction = replace(self.segmenter.predict(self.network, scan, points), noted=noted, held_out=held_out)
        measured = self.measures(scan, prediction, self.task, given or {})
        # Half a gland does not change from slice to slice as a whole one does.
        reference = self.reference | ({"trend": None} if measured.cut_off else {})
        checked = self.checks(scan, prediction, self.task, self.network, reference)
        empty = [] if prediction.labels.any() else [EMPTY]
        findings = Findings(
            measured.measurements,
            [*empty, *scan.flags, *checked.flags, *measured.flags],
            [*model_notes(self.card), *checked.notes, *scan.notes, *measured.notes],
            checked.details | measured.details,
            measured.cut_off,
            measured.withheld,
            checked.unbounded | measured.unbounded,
            checked.spoiled,
        )
        findings.withhold_on(SPOIL_ANY_OUTLINE | SPOIL_THE_MODELS, self.task)
        self.measures.add_intervals(findings, self.task, held_out)
        chances = None
        if self.keeps_probabilities:
            chances = Scan(np.moveaxis(np.asarray(prediction.probabilities), 0, -1), scan.affine)
        labels = working.restored(prediction.labels)
        findings.flags += missed_by_channels(original, labels > 0)
        return Result(original, labels, findings, self.task, self.measures, self.card, probabilities=chances)


def open_model(folder: Path, keys: Mapping[str, Any] | None = None) -> SiteModel:
    """Load a model from its folder or zip, as its inference.yaml declares it."""
    return load_config(folder, keys).get("evaluator").load()


def open_task(task: str, site: str, rtstruct: object = False) -> Examiner:
    """Load a task's bundle by its name or path, without any weights."""
    return Examiner(read_task(task), load_task(task).get("measurements"), site, rtstruct)


def clinical_parts(task: Task, measurements: object, checks: object) -> tuple[Regions, Checks]:
    measures, checks = measurements or Regions(), checks or Checks()
    if not (isinstance(measures, Regions) and isinstance(checks, Checks)):
        raise InputError("'measurements' and 'checks' each need a _target_ from pflfe.clinic. See the prostate bundle.")
    measures.check(task)
    return measures, checks
