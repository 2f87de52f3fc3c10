import pytest
import torch

from data_prep.errors import InputError
from pflfe import devices
from pflfe.networks import DiceCrossEntropy
from tests.support import TINY

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="pretends to have a GPU that fails")


@pytest.fixture
def a_card_without_kernels(monkeypatch):
    monkeypatch.setattr(devices, "_count", lambda kind: int(kind == "cuda"))
    devices._best_device.cache_clear()
    yield
    devices._best_device.cache_clear()


def test_a_gpu_that_cannot_compute_is_passed_over_with_a_note(a_card_without_kernels, capsys):
    assert devices.find_device("auto") == torch.device("cpu")
    assert "so the CPU is used" in capsys.readouterr().err
    with pytest.raises(InputError, match="The device 'cuda' fails"):
        devices.find_device("cuda")


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB"), MemoryError()]
)
def test_running_out_of_memory_names_the_batch_size(pflfe, data, tmp_path, monkeypatch, error):
    def fail(*_):
        raise error

    monkeypatch.setattr(DiceCrossEntropy, "forward", fail)
    with pytest.raises(SystemExit, match="does not suffice for a 'batch_size' of 4"):
        pflfe("train", "prostate", data, tmp_path, **TINY)
