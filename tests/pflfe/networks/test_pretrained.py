import huggingface_hub
import pytest
import torch
from safetensors.torch import load_file, save_file

from data_prep.errors import InputError
from pflfe.networks.encoders import ResNet18Encoder
from pflfe.networks.pretrained import load_pretrained

NAME = "timm/resnet18.a1_in1k"


@pytest.fixture
def weights():
    return {name: tensor + 1 for name, tensor in ResNet18Encoder(3, "batch").resnet.state_dict().items()}


def test_every_tensor_of_the_published_model_is_loaded():
    try:
        path = huggingface_hub.hf_hub_download(NAME, "model.safetensors")
    except Exception as error:
        pytest.skip(f"the Hugging Face hub cannot be reached: {type(error).__name__}")
    load_pretrained(encoder := ResNet18Encoder(3, "batch"), NAME)
    published = {name: tensor for name, tensor in load_file(path).items() if not name.startswith("fc.")}
    assert len(published) == 120
    torch.testing.assert_close(dict(encoder.resnet.state_dict()), published, rtol=0, atol=0)


def test_a_local_file_serves_and_a_partial_one_is_refused(tmp_path, weights):
    save_file(weights, path := tmp_path / "model.safetensors")
    load_pretrained(encoder := ResNet18Encoder(3, "batch"), str(path))
    torch.testing.assert_close(dict(encoder.resnet.state_dict()), weights)
    del weights["layer2.0.downsample.1.weight"]
    save_file(weights, path)
    with pytest.raises(InputError, match=r"layer2\.0\.downsample\.1\.weight"):
        load_pretrained(encoder, str(path))


def test_a_download_is_announced_and_its_failure_gives_the_offline_route(monkeypatch, capsys):
    def offline(*_):
        assert "Downloading" in capsys.readouterr().err
        raise ConnectionError("no route")

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(InputError, match=r"no route.*--pretrained FILE"):
        load_pretrained(ResNet18Encoder(3, "batch"), NAME)
