"""Each party loads its own pretrained weights, and an encoder's frozen layers never travel."""

import re

import huggingface_hub
import pytest
import torch
from safetensors.torch import load_file, save_file

from data_prep.errors import InputError
from pflfe.flare.site_plan import portable
from pflfe.networks import build_network
from pflfe.networks.encoders import PRETRAINED
from pflfe.networks.pretrained import read_pretrained
from pflfe.networks.sketch import same_weights, sketch
from tests.flare import SITES, Wired, config_of
from tests.hub import downloaded

pytestmark = pytest.mark.usefixtures("one_thread")


@pytest.fixture
def keys():
    return {"encoder": "dinov2_small", "pretrained": downloaded("facebook/dinov2-small"), "rounds": 1}


@pytest.mark.slow
def test_they_are_not_sent_and_still_reach_the_coordinators_model(data, tmp_path, keys):
    published = load_file(keys["pretrained"])["encoder.layer.11.mlp.fc2.weight"]
    wired = Wired(data, tmp_path, dict.fromkeys(SITES, keys), **keys)
    wired.conduct()
    assert sum(map(len, wired.wire)) < 5e6  # they take 88 MB
    common = [torch.load(tmp_path / party / "shared/models/model.pt") for party in ("server", SITES[0])]
    torch.testing.assert_close(*common, rtol=0, atol=0)
    assert torch.equal(common[0]["encoder.dinov2.blocks.11.frozen.fc2.weight"], published)


@pytest.mark.parametrize(
    ("encoder", "published", "tensor"),
    [
        ("dinov2_small", "facebook/dinov2-small", "embeddings.cls_token"),
        ("resnet18", "timm/resnet18.a1_in1k", "layer4.1.conv2.weight"),
    ],
)
def test_a_site_with_other_weights_is_named_before_round_one(data, tmp_path, encoder, published, tensor):
    keys = {"encoder": encoder, "pretrained": downloaded(published), "widths": [4, 8, 8, 8]}
    weights = load_file(keys["pretrained"])
    weights[tensor].view(-1)[7] += 0.01
    save_file(weights, other := tmp_path / "other.safetensors")
    own = {SITES[0]: keys | {"pretrained": str(other)}, SITES[1]: keys}
    with pytest.raises(InputError, match=f"{SITES[0]} disagrees with the coordinator on the weights to start from"):
        Wired(data, tmp_path, own, **keys).conduct()
    assert not list(tmp_path.glob("*/checkpoints"))


def test_weights_that_differ_by_rounding_count_as_the_same():
    network = build_network(in_channels=1, classes=1, widths=[16, 32])
    before = sketch(network)
    for weight in network.parameters():
        weight.data = torch.where(torch.rand_like(weight) < 0.5, weight, weight * (1 + 2**-23))
    assert sketch(network) != before and same_weights(sketch(network), before)
    assert not same_weights(sketch(build_network(in_channels=1, classes=1, widths=[16, 32])), before)


@pytest.mark.parametrize("kind", PRETRAINED.values())
def test_the_hub_is_asked_for_one_commit(kind, monkeypatch):
    asked = []
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, revision: asked.append(revision))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_, revision: asked.append(revision))
    with pytest.raises(InputError, match="could not be downloaded"):
        read_pretrained(kind.published)
    assert len(asked) == 2 and all(re.fullmatch("[0-9a-f]{40}", revision) for revision in asked)


def test_a_folder_of_weights_is_found_from_another_working_folder(tmp_path, monkeypatch):
    """NVFlare's processes work in one of their own."""
    (tmp_path / "weights/mine").mkdir(parents=True)
    save_file({"a": torch.ones(2)}, tmp_path / "weights/mine/model.safetensors")
    monkeypatch.chdir(tmp_path)
    content = portable(config_of(pretrained="weights/mine"))
    monkeypatch.chdir("weights")
    assert read_pretrained(content["pretrained"])["a"].tolist() == [1, 1]
