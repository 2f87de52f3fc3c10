"""Without such a GPU: whole runs on the `meta` device, whose operations are looked up in PyTorch's list of kernels."""

import sys
from importlib.resources import files

import pytest
import torch
import yaml
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import pflfe as api
from pflfe import devices
from pflfe.federation.engine import LocalEngine
from pflfe.networks.pooling import axis_by_axis
from pflfe.runs import export
from tests.hub import downloaded

aten = torch.ops.aten
READ_VALUES = (aten._local_scalar_dense, aten._to_copy, aten.copy_, aten.index, aten.nonzero, aten.equal)


@pytest.fixture(scope="module")
def has_kernel():
    listed = yaml.load((files("torchgen") / "packaged/ATen/native/native_functions.yaml").read_text(), yaml.CSafeLoader)
    entries = {entry["func"].partition("(")[0]: entry for entry in listed}

    def has(name):
        entry = entries[name]
        if "structured_delegate" in entry and has(entry["structured_delegate"]):
            return True
        backends = {each.strip() for key in entry.get("dispatch", ()) for each in key.split(",")}
        composite = not backends and "structured_delegate" not in entry
        return composite or any(each == "MPS" or each.startswith("Composite") for each in backends)

    return has


class Watch(TorchDispatchMode):
    """Notes what runs on the device. That holds no values, so ones stand in where they are read."""

    def __init__(self, used, faults):
        super().__init__()
        self.used, self.faults = used, faults

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, operation.name().removeprefix("aten::")
        given = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor) and each.is_meta]
        try:
            result = operation(*args, **kwargs)
        except (NotImplementedError, RuntimeError):
            if not given or operation.overloadpacket not in READ_VALUES:
                raise
            args = tree_map_only(torch.Tensor, lambda t: torch.ones(t.shape, dtype=t.dtype) if t.is_meta else t, args)
            result = operation(*args, **kwargs)
            if operation not in (aten._to_copy.default, aten.copy_.default):
                result = tree_map_only(torch.Tensor, lambda tensor: tensor.to("meta"), result)
        made = [each for each in tree_leaves(result) if isinstance(each, torch.Tensor) and each.is_meta]
        if given or made:
            self.used.add(name)
        if any(tensor.dtype == torch.float64 for tensor in made):
            self.faults.add(f"{name} in double precision")
        if given and name == "_adaptive_avg_pool2d" and any(map(int.__mod__, args[0].shape[-2:], args[1])):
            self.faults.add("pooling of sizes that do not divide")
        return result


@pytest.fixture
def lacking(has_kernel, monkeypatch):
    """Runs something with `meta` as the best device, and returns what MPS could not have done."""
    used, faults, each = set(), set(), LocalEngine.each

    def watched(task):
        def run(*given):
            with Watch(used, faults):
                return task(*given)

        return run

    monkeypatch.setattr(devices, "_best_device", lambda: torch.device("meta"))
    monkeypatch.setattr(LocalEngine, "each", lambda self, task: each(self, watched(task)))
    monkeypatch.setattr(sys.modules["torch.optim.adam"], "_device_dtype_check_for_fused", lambda *_, **__: None)
    monkeypatch.setattr(torch, "Generator", lambda _=None, kind=torch.Generator: kind())
    for many in ("_REFERENCE_SLICES", "_REFERENCE_PICTURES", "_REFERENCE_PATCHES"):
        monkeypatch.setattr(export, many, 4)

    def search(task):
        watched(task)()
        return faults | {name for name in used if not has_kernel(name)} | {"convolution_backward"} - used

    return search


@pytest.mark.parametrize(
    ("task", "keys"),
    [
        ("prostate", {}),
        pytest.param("prostate", {"preset": "cpu", "algorithm": "fedsm"}, marks=pytest.mark.slow),
        ("prostate_zones", {}),
        ("polyp", {}),
        ("fundus", {}),
    ],
    ids=str,
)
def test_a_default_recipe_needs_nothing_that_mps_lacks(lacking, prepared, tmp_path, task, keys):
    if task == "polyp":
        downloaded("facebook/dinov2-small")
    assert not lacking(lambda: api.train(task, prepared[task], tmp_path, rounds=1, steps_per_round=1, **keys))


def test_the_search_finds_what_mps_lacks(lacking):
    def pool():
        functional.interpolate(torch.ones(1, 1, 4, 4, 4, device="meta"), 2, mode="area")
        return [functional.interpolate(torch.ones(1, 1, 5, 5, device="meta"), 2, mode="area").double()]

    assert lacking(pool) >= {"_adaptive_avg_pool3d", "pooling of sizes that do not divide"}
    assert any("double precision" in fault for fault in lacking(pool))


@pytest.mark.parametrize(("shape", "size"), [((17, 23), (5, 8)), ((3, 9, 10), (8, 4, 5)), ((16, 16), (4, 16))])
def test_pooling_axis_by_axis_is_pytorchs(shape, size):
    batch = torch.rand(2, 3, *shape, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(axis_by_axis(batch, size), functional.interpolate(batch, size, mode="area"))
