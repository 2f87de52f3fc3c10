"""One 384 x 384 x 20 DICOM series to all its written results."""

import dataclasses
import importlib.util
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from benchmarks import ONE_LOOK
from benchmarks.common import python, seconds, spread
from benchmarks.service import crowd
from data_prep.phantoms import SCANNERS, make_phantom, write_dicom_series
from data_prep.readers.scans import read_scan
from data_prep.writers import write_image
from pflfe.api import train
from pflfe.catalog import training_configs
from pflfe.clinic.batch import segment_path
from pflfe.clinic.site_model import SiteModel, open_model
from pflfe.config.load import load_files


def measure(data: Path, scratch: Path, repeats: int) -> dict[str, Any]:
    scanner = dataclasses.replace(SCANNERS["synthetic-b"], size=(384, 384, 20), spacing=(0.5, 0.5, 3.6))
    series = scratch / "series"
    scan, _ = make_phantom(scanner, np.random.default_rng(0))
    write_dicom_series(scan, series, "synthetic")
    results: dict[str, Any] = {"help": spread([python("-m", "pflfe", "--help")[0] for _ in range(repeats)])}
    for preset in ("cpu", "train"):
        size = load_files(training_configs(ONE_LOOK, preset)).content["image_size"]
        # Trained small and briefly, so that there is a gland to outline; then run at the preset's own size.
        keys: dict[str, Any] = {
            "sites": ["synthetic-b"],
            "algorithm": "local",
            "rounds": 1,
            "steps_per_round": 60,
            "image_size": 64,
        }
        run = scratch / f"model-{preset}"
        train(ONE_LOOK, data, run, preset=preset, learning_rate=0.01, **keys)
        bundle = run / "sites/synthetic-b"
        model = open_model(bundle, {"image_size": size, "device": "cpu"})
        everything = partial(segment_path, model, series, scratch / f"results-{preset}")
        everything()
        cold = (
            "-m",
            "pflfe",
            "segment",
            series,
            "--model",
            bundle,
            "--output_dir",
            scratch / "cold",
            "--image_size",
            size,
        )
        results[preset] = {
            "mask": spread([seconds(partial(_mask_only, model, series)) for _ in range(repeats)]),
            "all_results": spread([seconds(everything) for _ in range(repeats)]),
            "cold": spread([python(*cold)[0] for _ in range(repeats)]),
        }
    results["forward_20_slices_384"] = _back_ends(model.network, scratch, repeats)
    results["crowd"] = crowd(scratch / "model-cpu/sites/synthetic-b", scan, scratch)
    return results


def _mask_only(model: SiteModel, series: Path) -> None:
    scan = read_scan(series, model.task)
    with tempfile.TemporaryDirectory() as folder:
        write_image(model.segment(scan), scan.affine, Path(folder), "mask")


@torch.no_grad()
def _back_ends(network: nn.Module, scratch: Path, repeats: int) -> dict[str, Any]:
    """OpenVINO is measured where it is installed."""
    import onnxruntime

    batch, path = torch.randn(4, 3, 384, 384), scratch / "model.onnx"
    torch.onnx.export(network, (batch,), path, input_names=["image"], verbose=False)
    session = onnxruntime.InferenceSession(path)
    runs: dict[str, Callable[[], object]] = {
        "pytorch": partial(network, batch.contiguous(memory_format=torch.channels_last)),
        "onnxruntime": partial(session.run, None, {"image": batch.numpy()}),
    }
    if importlib.util.find_spec("openvino"):
        import openvino

        runs["openvino"] = partial(
            openvino.compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}), batch.numpy()
        )
    return {
        name: spread([sum(seconds(run) for _ in range(5)) for _ in range(repeats + 1)][1:])
        for name, run in runs.items()
    }
