import json

import numpy as np
import onnxruntime
import pytest
import torch
from monai.bundle import ckpt_export, onnx_export, verify_net_in_out

from pflfe.clinic.site_model import open_model
from tests.support import TINY

OTHERS = [
    {"algorithm": "apfl", "architecture": "fcn"},
    {"algorithm": "lc_fed", "architecture": "unetpp"},
    {"algorithm": "fedsm", "architecture": "res_unet"},
    {"algorithm": "lc_fed", "preset": "cpu", "patch_size": "[8,24,24]"},
]


@pytest.fixture(scope="module", params=[{}, *OTHERS], ids=lambda keys: "-".join(keys.values()) or "pflfe-unet")
def bundle(request, pflfe, data, run, tmp_path_factory):
    if request.param:
        run = tmp_path_factory.mktemp("run")
        pflfe("train", "prostate", data, run, **TINY | request.param, sites="[synthetic-a, synthetic-c]")
    return run / "sites/synthetic-a"


def files(bundle):
    return {"meta_file": str(bundle / "configs/metadata.json"), "config_file": str(bundle / "configs/inference.yaml")}


@torch.no_grad()
@pytest.mark.slow
def test_monai_verifies_it_and_both_exports_give_the_same_logits(bundle, tmp_path):
    verify_net_in_out("network_def", **files(bundle), device="cpu")
    network = open_model(bundle, {"device": "cpu"}).network
    stated = json.loads((bundle / "configs/metadata.json").read_text())["network_data_format"]["inputs"]["image"]
    shape = (1, stated["num_channels"], *stated["spatial_shape"])
    image = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    weights = {"ckpt_file": str(bundle / "models/model.pt"), **files(bundle)}
    ckpt_export("network_def", str(tmp_path / "model.ts"), **weights)
    onnx_export("network_def", str(tmp_path / "model.onnx"), **weights)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (from_onnx,) = session.run(None, {session.get_inputs()[0].name: image.numpy()})
    for logits in (torch.jit.load(tmp_path / "model.ts")(image), from_onnx):
        np.testing.assert_allclose(logits, network(image), atol=1e-4)
