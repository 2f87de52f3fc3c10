"""An encoder's frozen layers never travel, so each party loads its own."""

import pytest
import torch
from safetensors.torch import load_file, save_file

from data_prep.errors import InputError
from tests.flare import SITES, Wired
from tests.hub import downloaded

pytestmark = pytest.mark.usefixtures("one_thread")


@pytest.fixture
def keys():
    return {"encoder": "dinov2_small", "pretrained": downloaded("facebook/dinov2-small"), "rounds": 1}


def test_they_are_not_sent_and_still_reach_the_coordinators_model(data, tmp_path, keys):
    published = load_file(keys["pretrained"])["encoder.layer.11.mlp.fc2.weight"]
    wired = Wired(data, tmp_path, dict.fromkeys(SITES, keys), **keys)
    wired.conduct()
    assert sum(map(len, wired.wire)) < 5e6  # they take 88 MB
    common = [torch.load(tmp_path / party / "shared/models/model.pt") for party in ("server", SITES[0])]
    torch.testing.assert_close(*common, rtol=0, atol=0)
    assert torch.equal(common[0]["encoder.dinov2.blocks.11.frozen.fc2.weight"], published)


def test_a_site_with_other_weights_is_named_before_round_one(data, tmp_path, keys):
    weights = load_file(keys["pretrained"])
    weights["embeddings.cls_token"] += 1
    save_file(weights, other := tmp_path / "other.safetensors")
    own = {SITES[0]: keys | {"pretrained": str(other)}, SITES[1]: keys}
    with pytest.raises(InputError, match=f"{SITES[0]} disagrees with the coordinator on the key 'pretrained'"):
        Wired(data, tmp_path, own, **keys).conduct()
