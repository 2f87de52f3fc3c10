"""MONAI's networks, as they are, under every algorithm that splits a network."""

import re

import pytest
import torch
from monai.networks import nets

from data_prep.errors import InputError
from pflfe.algorithms import ALGORITHMS, PFLFE, FedPer, FedRep
from pflfe.networks.outputs import use_main_output
from tests.federations import federate, make_sites, same, weights

SMALL = {"spatial_dims": 2, "in_channels": 1, "out_channels": 1}
DYNAMIC = SMALL | {"kernel_size": [3] * 4, "strides": [1, 2, 2, 1], "upsample_kernel_size": [2, 2, 1]}
BASIC = SMALL | {"features": (4, 4, 4, 4, 6, 4), "norm": "batch"}
# Each with its personal tensors, and the width of its deepest feature, written out apart from the code's own rule.
NETWORKS = {
    "UNet": (
        lambda: nets.UNet(**SMALL, channels=(4, 5, 6), strides=(2, 2), num_res_units=1),
        r"model\.(1\.submodule\.)?2\.",
        5 + 6,
    ),
    "SegResNet": (lambda: nets.SegResNet(**SMALL, blocks_down=(1, 1), blocks_up=(1,)), r"up_|conv_final", 16),
    "DynUNet": (lambda: nets.DynUNet(**DYNAMIC, filters=(4, 5, 6, 7)), r".*upsample|output_block", 7),
    "deep DynUNet": (
        lambda: nets.DynUNet(**DYNAMIC, filters=(4, 5, 6, 7), deep_supervision=True),
        r".*upsample|output_block|.*super",
        7,
    ),
    "BasicUNet": (lambda: nets.BasicUNet(**BASIC), r"upcat|final", 6),
    "BasicUNetPlusPlus": (lambda: nets.BasicUNetPlusPlus(**BASIC), r"upcat|final", 6),
    "deep BasicUNetPlusPlus": (lambda: nets.BasicUNetPlusPlus(**BASIC, deep_supervision=True), r"upcat|final", 6),
}
SPLITTING = {name: kind() for name, kind in ALGORITHMS.items() if kind.splits_network}
SPLITTING["fedrep, last layer"] = FedRep(head="last_layer")


def options(name, **settings):
    torch.manual_seed(0)
    return {"network": use_main_output(NETWORKS[name][0]()), "data": {"size": 32}, "rounds": 2} | settings


@pytest.mark.parametrize("name", NETWORKS)
def test_the_encoder_is_shared_and_enhanced_and_the_decoder_is_neither(name):
    _, personal, width = NETWORKS[name]
    algorithm = PFLFE(enhance_steps=2)
    (site,) = make_sites(algorithm, "a", **options(name))
    before = weights(site.model)
    encoder = {key for key in before if not re.match(personal, key)}
    assert algorithm.shared(site) == {f"model.{key}" for key in encoder} and encoder < before.keys()
    assert site.encoder(site.example())[-1].shape[1] == width
    site.begin_round()
    algorithm.enhance(site)
    assert {key for key, tensor in weights(site.model).items() if not torch.equal(tensor, before[key])} == encoder


@pytest.mark.parametrize("algorithm", SPLITTING.values(), ids=SPLITTING)
@pytest.mark.parametrize("name", NETWORKS)
def test_sites_end_with_what_is_shared_in_common_and_a_part_of_their_own(name, algorithm):
    first, second = federate(algorithm, "ab", **options(name))
    shared = algorithm.shared(first) - first.names("calibrated.coarse")
    assert shared and same(first.tensors(shared), second.tensors(shared))
    logits = [algorithm.deployed(site).eval()(first.example()) for site in (first, second)]
    assert logits[0].shape == (1, 1, 32, 32) and not torch.equal(*logits)


@pytest.mark.parametrize("name", ["UNet", "DynUNet"])
def test_the_encoders_rate_holds_for_them_too(name):
    start, (site,) = weights(options(name)["network"]), federate(FedPer(), "a", **options(name, encoder_rate_factor=0))
    moved = {key for key, tensor in weights(site.model).items() if not torch.equal(tensor, start[key])}
    assert moved == {key for key in start if re.match(NETWORKS[name][1], key)}


def test_a_key_names_the_personal_layers_of_any_other_network():
    def layers(*personal):
        network = torch.nn.Sequential(*(torch.nn.Conv2d(a, b, 3, padding=1) for a, b in ((1, 4), (4, 5), (5, 1))))
        return federate(PFLFE(), "ab", network=network, personal_layers=list(personal) or None)

    first, second = (site.model for site in layers("[2-9]"))
    assert [same(one, other) for one, other in zip(first, second, strict=True)] == [True, True, False]
    for personal, words in ((), "--personal_layers"), (["head"], "no layer 'head'"), (["*"], "leave some to share"):
        with pytest.raises(InputError, match=words):
            layers(*personal)
