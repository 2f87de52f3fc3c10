import functools
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import huggingface_hub
import pytest
import torch
from safetensors.torch import load_file, save_file

from data_prep.errors import InputError
from pflfe.networks import build_network
from pflfe.networks.blocks import Layers
from pflfe.networks.encoders import ResNet18Encoder
from pflfe.networks.pretrained import load_pretrained
from tests.hub import downloaded
from tests.support import TINY

NAME = "timm/resnet18.a1_in1k"


@pytest.fixture
def weights():
    return {
        name: tensor + tensor.is_floating_point()
        for name, tensor in ResNet18Encoder(3, Layers("batch")).resnet.state_dict().items()
    }


def dinov2():
    return build_network(in_channels=3, classes=1, widths=[4, 4, 8], encoder="dinov2_small").encoder


def test_dinov2_gives_the_features_of_the_transformers_library():
    """The figures are from its Dinov2Model, version 4.46: the normalised hidden states 3, 6, 9 and 12, side by side."""
    load_pretrained(encoder := dinov2(), downloaded("facebook/dinov2-small"))
    tokens = encoder.dinov2(torch.arange(3 * 42 * 56).float().sin().reshape(1, 3, 42, 56))[0].flatten(1).T
    expected = [
        [-0.8232, 0.2993, -0.0952, 1.5621],
        [-0.8240, 0.1292, -0.1663, 1.6298],
        [-0.7653, 0.3057, -0.0849, 1.7389],
    ]
    torch.testing.assert_close(tokens[[1, 6, 11], ::400], torch.tensor(expected), rtol=0, atol=1e-3)


def test_another_encoders_weights_are_refused(tmp_path, weights):
    save_file(weights, path := tmp_path / "model.safetensors")
    with pytest.raises(InputError, match="like those of facebook/dinov2-small"):
        load_pretrained(dinov2(), str(path))


def test_every_tensor_of_the_published_model_is_loaded():
    path = downloaded(NAME)
    load_pretrained(encoder := ResNet18Encoder(3, Layers("batch")), NAME)
    published = {name: tensor for name, tensor in load_file(path).items() if not name.startswith("fc.")}
    assert len(published) == 120
    own = encoder.resnet.state_dict()
    assert own.keys() == published.keys()
    assert all(torch.equal(own[name], each) for name, each in published.items() if each.is_floating_point())


def test_a_local_file_serves_and_a_partial_one_is_refused(tmp_path, weights):
    save_file(weights, path := tmp_path / "model.safetensors")
    load_pretrained(encoder := ResNet18Encoder(3, Layers("batch")), str(path))
    torch.testing.assert_close(dict(encoder.resnet.state_dict()), weights)
    del weights["layer2.0.downsample.1.weight"]
    save_file(weights, path)
    with pytest.raises(InputError, match=r"layer2\.0\.downsample\.1\.weight"):
        load_pretrained(encoder, str(path))


def test_a_download_is_announced_and_its_failure_gives_the_offline_route(monkeypatch, capsys):
    def offline(*_, revision):
        assert "Downloading" in capsys.readouterr().err
        raise ConnectionError("no route")

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, revision: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(InputError, match=r"no route.*--pretrained FILE"):
        load_pretrained(ResNet18Encoder(3, Layers("batch")), NAME)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A hub on loopback that refuses with `status`. It is the proxy too, so that no request leaves the machine."""

    class Refusal(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_error(server.status)

        do_GET = do_CONNECT = do_HEAD

    server = HTTPServer(("127.0.0.1", 0), Refusal)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        for spelling in (name, name.upper()):
            monkeypatch.setenv(spelling, "" if name == "no_proxy" else f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("time.sleep", lambda _: None)  # between the library's attempts
    huggingface_hub.close_session()
    yield server
    huggingface_hub.close_session()
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(
    ("scheme", "status", "cause"),
    [
        ("http", 429, r"too many requests.*HTTP 429.*Try later"),
        ("http", 407, r"proxy asks for a password \(HTTP 407\)"),
        ("https", 407, r"proxy asks for a password \(HTTP 407\)"),
        ("https", 403, r"proxy refused the connection \(403"),
        ("http", 404, r"no such file.*HTTP 404"),
        ("http", 503, r"HTTP 503. Try later"),
        ("http", "down", r"Connection refused. Check the connection"),
        ("http", "offline", r"HF_HUB_OFFLINE forbids downloads"),
    ],
)
def test_a_failed_download_names_its_cause(hub, monkeypatch, scheme, status, cause):
    hub.status = status
    if status == "down":
        hub.shutdown()
        hub.server_close()
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", status == "offline")
    download = functools.partial(huggingface_hub.hf_hub_download, endpoint=f"{scheme}://127.0.0.1:{hub.server_port}")
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    with pytest.raises(InputError, match=f"{cause}.*--pretrained FILE"):
        load_pretrained(ResNet18Encoder(3, Layers("batch")), NAME)


def test_the_manuals_way_to_train_without_weights_downloads_nothing(pflfe, prepared, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("pflfe.networks.pretrained._locate", lambda source: pytest.fail(f"{source} was asked for"))
    keys = TINY | {
        "preset": "cpu_resnet18",
        "pretrained": "null",
        "widths": [4, 4, 4, 4],
        "image_size": 64,
        "rounds": 1,
    }
    pflfe("train", "polyp", prepared["polyp"], tmp_path / "run", **keys)
    assert (tmp_path / "run/metrics.json").is_file() and "stay random" not in capsys.readouterr().err
