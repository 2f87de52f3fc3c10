"""Segment every scan under a path. A bad one is reported and the rest go on."""

import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from data_prep.errors import InputError
from data_prep.readers.archives import is_zip, unpacked
from data_prep.readers.scans import read_scan, refuse_nested_zip
from data_prep.readers.sources import Source, find_sources, stem
from data_prep.scan import Scan
from data_prep.storage import atomic, read_json, write_json
from data_prep.task import ReadOptions, Task
from data_prep.writers import write_image
from pflfe.clinic.segmenter import Segmenter
from pflfe.clinic.site_bundle import INFERENCE_KEYS, RESEARCH_USE, load_model
from pflfe.config import Config, keys_of
from pflfe.console import print_problems
from pflfe.devices import find_device

RESULT = "result.json"


@dataclass(frozen=True)
class _Keys:
    task: Task
    device: str = "auto"
    series: str | None = None
    acquisition: int | None = None
    channel: int | None = None


class SiteModel:
    """A site's bundle, loaded once."""

    def __init__(self, config: Config) -> None:
        config.check({*INFERENCE_KEYS, *keys_of(_Keys), "input", "output_dir"})
        keys = config.section(_Keys)
        self.task = keys.task
        self.options = ReadOptions(series=keys.series, acquisition=keys.acquisition, channel=keys.channel)
        self.segmenter = Segmenter.from_config(config, keys.task)
        self.network, self.card = load_model(config, find_device(keys.device))

    def write_results(
        self, source: Source, output_dir: Path, name: str, taken: set[Path]
    ) -> tuple[Path, dict[str, Any]]:
        scan = read_scan(source, self.task, self.options)
        labels = self.segmenter.segment(self.network, scan)
        result = self._result(scan, labels)
        folder = _free_folder(output_dir, name, result, taken)
        with atomic(folder) as scratch:
            # A picture's mask is spread over the grey levels, so that a viewer shows it.
            shown = (
                labels if scan.affine is not None else np.ceil(labels * (255 / len(self.task.classes))).astype(np.uint8)
            )
            write_image(shown, scan.affine, scratch, "mask")
            write_json(scratch / RESULT, result)
        return folder, result

    def _result(self, scan: Scan, labels: np.ndarray) -> dict[str, Any]:
        unit = "area_percent" if scan.affine is None else "volume_ml"
        regions = zip(self.task.class_names, self.task.regions(labels), strict=True)
        return {
            unit: scan.size_of(labels),
            "classes": {name: {unit: scan.size_of(region)} for name, region in regions},
            "flags": scan.flags + ([] if labels.any() else ["No region segmented."]),
            "notes": scan.notes,
            "scan": {"digest": scan.digest(), "shape": scan.shape, "spacing_mm": scan.spacing},
            "model": self.card,
            "notice": RESEARCH_USE,
        }


def segment_all(config: Config, path: Path, output_dir: Path) -> None:
    model = SiteModel(config)
    written: set[Path] = set()
    faults = _segment_under(path, stem(path.resolve()), model, output_dir, written)
    if len(faults) == 1 and not written:
        raise InputError(faults[0])
    print_problems("error", faults)
    if faults:
        raise InputError(f"{len(faults)} scan(s) could not be segmented; {len(written)} were.")


def _segment_under(
    path: Path, name: str, model: SiteModel, output_dir: Path, written: set[Path], zipped: bool = False
) -> list[str]:
    """Returns the faults. A lone DICOM study, and the lone scan of a zip, take the `name` of what was given."""
    sources = [source for source in find_sources(path, model.task.kind) if not _is_earlier_result(source, path)]
    faults = []
    for number, source in enumerate(sources, 1):
        own_name = name if len(sources) == 1 and (source.dicom or zipped) else stem(source.path)
        try:
            if zipped:
                refuse_nested_zip(source)
            if is_zip(source.path):
                with unpacked(source.path) as folder:
                    inner = _segment_under(folder, own_name, model, output_dir, written, zipped=True)
                faults += [fault.replace(str(folder), str(source.path)) for fault in inner]
                continue
            folder, result = model.write_results(source, output_dir, own_name, written)
        except InputError as error:
            faults.append(str(error))
            continue
        written.add(folder)
        print(f"[{number}/{len(sources)}] {folder}: {_measurements(result)}", flush=True)
        for remark in (*result["notes"], *(f"FLAG: {flag}" for flag in result["flags"])):
            print(f"  {remark}")
    return faults


def _is_earlier_result(source: Source, given: Path) -> bool:
    return source.path != given and stem(source.path) == "mask" and source.path.with_name(RESULT).is_file()


def _measurements(result: dict[str, Any]) -> str:
    key, unit = ("volume_ml", " mL") if "volume_ml" in result else ("area_percent", "% of the picture")
    return ", ".join(f"{name} {sizes[key]:.1f}{unit}" for name, sizes in result["classes"].items())


def _free_folder(output_dir: Path, name: str, result: dict[str, Any], written: set[Path]) -> Path:
    """A folder is reused only for the same scan and model, and only if it holds nothing but that result."""

    def is_free(folder: Path) -> bool:
        if folder in written or not (folder / RESULT).is_file():
            return not folder.exists()
        earlier = read_json(folder / RESULT)
        same = (earlier.get("scan", {}).get("digest"), earlier.get("model")) == (
            result["scan"]["digest"],
            result["model"],
        )
        return same and {stem(path) for path in folder.iterdir()} <= {"mask", RESULT}

    name = name.lstrip(".") or "scan"
    return next(filter(is_free, (output_dir / (f"{name}-{n}" if n > 1 else name) for n in itertools.count(1))))
