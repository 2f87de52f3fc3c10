"""3D networks and two looks, through the loops that 2D ones take."""

import pytest
import torch

import pflfe as api
from pflfe.algorithms import ALGORITHMS
from pflfe.networks import build_network
from tests.flare import SITES, Wired, assert_same_weights, with_their_secrets
from tests.scored import alike
from tests.support import TINY

SMALL = TINY | {"preset": "cpu", "patch_size": [8, 32, 32], "batch_size": 2}
ONE_STEP = SMALL | {"rounds": 1, "steps_per_round": 1, "sites": ["synthetic-a", "synthetic-b"]}
COMMON = {"spatial_dims": 3, "in_channels": 1, "out_channels": 1}
OF_MONAI = {
    "UNet": {"channels": [4, 8, 8], "strides": [2, 2], "num_res_units": 1},
    "SegResNet": {"init_filters": 8, "blocks_down": [1, 1], "blocks_up": [1]},
    "DynUNet": {
        "kernel_size": [[1, 3, 3], 3, 3, 3],
        "strides": [1, [1, 2, 2], 2, 2],
        "upsample_kernel_size": [[1, 2, 2], 2, 2],
        "filters": [4, 4, 8, 8],
        "deep_supervision": True,
    },
}


@pytest.mark.parametrize("architecture", ["unet", "fcn", "res_unet", "unetpp"])
def test_flat_levels_keep_slices_apart_and_deeper_ones_mix_and_halve_them(architecture):
    network = build_network(
        in_channels=1, classes=2, widths=[4] * 4, architecture=architecture, spatial_dims=3, flat_levels=2
    )
    image = torch.rand(1, 1, 7, 20, 18, generator=torch.Generator().manual_seed(0))
    changed = image.index_fill(2, torch.tensor(3), 5)
    before, after = network.eval().encoder(image), network.encoder(changed)
    assert [feature.shape[2] for feature in before] == [7, 7, 7, 4]
    assert [torch.equal(old[:, :, 2], new[:, :, 2]) for old, new in zip(before, after, strict=True)][:3] == [
        True,
        True,
        False,
    ]
    assert torch.jit.script(network)(image).shape == (1, 2, 7, 20, 18)


def assert_its_bundle_gives_the_runs_score(data, run, **keys):
    scores = api.train("prostate", data, run, **ONE_STEP | keys | {"postprocessing::transforms::0::level": 0.1})
    again = api.evaluate(run / "sites/synthetic-b", data / "synthetic-b")
    assert alike(again["sites"]["synthetic-b"]) == alike(scores["sites"]["synthetic-b"]) and again["dice_acli"] > 0


@pytest.mark.parametrize("algorithm", [*ALGORITHMS, "fedavg_ft"])
def test_every_algorithm(data, tmp_path, algorithm):
    assert_its_bundle_gives_the_runs_score(data, tmp_path, algorithm=algorithm, finetune_epochs=int("_ft" in algorithm))


@pytest.mark.parametrize(("name", "algorithm"), [("UNet", "pflfe"), ("SegResNet", "lc_fed"), ("DynUNet", "pflfe")])
def test_monais_networks(data, tmp_path, name, algorithm):
    network = {"_target_": name, **COMMON, **OF_MONAI[name]}
    assert_its_bundle_gives_the_runs_score(data, tmp_path, algorithm=algorithm, network_def=network)


@pytest.mark.slow
def test_across_hospitals_it_ends_as_in_one_process(data, tmp_path, one_thread):
    keys = TINY | {"patch_size": [8, 24, 24], "algorithm": "pflfe"}
    Wired(data, tmp_path, own=dict.fromkeys(SITES, keys), **keys).conduct()
    api.train("prostate", data, with_their_secrets(tmp_path, tmp_path / "one"), sites=SITES, **keys)
    for site in SITES:
        assert_same_weights(tmp_path / site, tmp_path / "one", site)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"patch_size": None, "spatial_dims": 3}, "needs a 'patch_size'"),
        ({"patch_size": [32, 32]}, "slices, rows, columns"),
        ({"inferer": {"_target_": "pflfe.networks.NeighbourInferer"}}, "SlidingWindowInferer"),
    ],
)
def test_what_does_not_fit_3d_is_refused_before_round_1(data, tmp_path, keys, words):
    with pytest.raises(api.InputError, match=words):
        api.train("prostate", data, tmp_path, **ONE_STEP | keys)
    assert not (tmp_path / "checkpoints").exists()
