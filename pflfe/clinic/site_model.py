"""A site's bundle, loaded once and applied to scans."""

from dataclasses import dataclass

from data_prep.errors import InputError
from data_prep.scan import Scan
from data_prep.schema import convert
from data_prep.storage import read_json
from data_prep.task import ReadOptions, Task
from pflfe.clinic.measures import Findings, Regions
from pflfe.clinic.result import EMPTY, Result
from pflfe.clinic.segmenter import Segmenter
from pflfe.clinic.site_bundle import INFERENCE_KEYS, REFERENCE, load_model
from pflfe.clinic.trust import Checks
from pflfe.config import Config, keys_of
from pflfe.devices import find_device
from pflfe.memory import keep_memory

_MOST_PSA = 50_000


@dataclass(frozen=True)
class _Keys:
    task: Task
    device: str = "auto"
    series: str | None = None
    acquisition: int | None = None
    channel: int | None = None
    rtstruct: bool = False


class SiteModel:
    def __init__(self, config: Config) -> None:
        config.check({*INFERENCE_KEYS, *keys_of(_Keys), "input", "output_dir", "psa"})
        keys = config.section(_Keys)
        self.task, self.rtstruct = keys.task, keys.rtstruct
        self.options = ReadOptions(series=keys.series, acquisition=keys.acquisition, channel=keys.channel)
        self.segmenter = Segmenter.from_config(config, keys.task)
        self.measures, self.checks = read_clinical_keys(config, keys.task)
        keep_memory()
        self.network, self.card = load_model(config, find_device(keys.device))
        self.reference = read_json(config.root / REFERENCE)

    def read_psa(self, given: object) -> float | None:
        """In ng/mL, with a decimal point or comma."""
        if given is None or not str(given).strip():
            return None
        if not self.measures.takes_psa:
            raise InputError(f"The {self.task.name} model has no use for a PSA. Leave it out.")
        psa = convert(str(given).replace(",", "."), float, "psa")
        if not 0 <= psa <= _MOST_PSA:
            raise InputError(f"The PSA must lie between 0 and {_MOST_PSA:,} ng/mL. Check the number and its unit.")
        return float(psa)

    def examine(self, scan: Scan, psa: float | None = None) -> Result:
        prediction = self.segmenter.predict(self.network, scan)
        measured = self.measures(scan, prediction, self.task, psa)
        checked = self.checks(scan, prediction, self.task, self.network, self.reference)
        empty = [] if prediction.labels.any() else [EMPTY]
        findings = Findings(
            measured.measurements,
            [*empty, *scan.flags, *checked.flags, *measured.flags],
            [*scan.notes, *measured.notes],
            checked.details | measured.details,
        )
        return Result(scan, prediction.labels, findings, self.task, self.measures, self.card)


def read_clinical_keys(config: Config, task: Task) -> tuple[Regions, Checks]:
    measures = config.get("measurements", required=False) or Regions()
    checks = config.get("checks", required=False) or Checks()
    if not (isinstance(measures, Regions) and isinstance(checks, Checks)):
        raise InputError("'measurements' and 'checks' each need a _target_ from pflfe.clinic. See the prostate bundle.")
    measures.check(task)
    return measures, checks
