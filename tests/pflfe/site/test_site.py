import threading

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

from pflfe.algorithms import ALGORITHMS, PFLFE, FedAvg
from pflfe.catalog import training_configs
from pflfe.networks import build_network
from pflfe.networks.inferer import neighbourhoods
from pflfe.recipe.resolve import load_files
from pflfe.site.site import Site
from pflfe.site.slices import shuffled
from tests.federations import federate, make_sites, play, same, same_models


def test_sites_side_by_side_compute_what_they_do_in_turn(monkeypatch):
    """Each site waits for the others before every step, which only sites that run at once get past."""
    in_turn, meeting, augment = federate(PFLFE()), threading.Barrier(3, timeout=60), Site.augment

    def together(site, batch):
        meeting.wait()
        return augment(site, batch)

    monkeypatch.setattr(Site, "augment", together)
    assert same_models(play(PFLFE(), make_sites(PFLFE()), threads=3), in_turn)


def test_the_encoder_learns_at_its_own_share_of_the_rate():
    start, (site,) = make_sites(FedAvg(), "a")[0].model, federate(FedAvg(), "a", encoder_rate_factor=0)
    assert all(map(torch.equal, start.encoder.parameters(), site.model.encoder.parameters()))
    assert not any(map(torch.equal, start.decoder.parameters(), site.model.decoder.parameters()))


def test_a_stream_replays_and_differs_by_round_and_stage():
    (site,) = make_sites(FedAvg(), "a")
    first, again, other = (next(site.batches(stream))["image"] for stream in ("one", "one", "two"))
    site.begin_round()
    assert torch.equal(first, again)
    assert not torch.equal(first, other) and not torch.equal(first, next(site.batches("one"))["image"])


@pytest.mark.parametrize("count", [1, 5, 8, 13])
def test_every_slice_is_drawn_before_any_returns(count):
    batches = shuffled(count, 8, np.random.default_rng(0))
    drawn = np.concatenate([next(batches) for _ in range(count)]).reshape(8, count)
    assert (np.sort(drawn) == np.arange(count)).all()


def test_neighbouring_slices_stop_at_the_ends_of_a_scan():
    assert neighbourhoods(3, 1).tolist() == [[0, 0, 1], [0, 1, 2], [1, 2, 2]]


def flat(network):
    return torch.cat([parameter.detach().flatten() for parameter in network.parameters()])


def first_step(algorithm, **settings):
    """The types that the convolutions computed in, and how plain descent moved the weights."""
    (site,) = make_sites(algorithm, "a", recipe={"optimizer": torch.optim.SGD}, steps_per_round=1, **settings)
    kinds, before = set(), flat(site.model)
    convolution = next(layer for layer in site.model.modules() if isinstance(layer, torch.nn.Conv2d))
    convolution.register_forward_hook(lambda _, inputs, output: kinds.add(output.dtype))
    site.begin_round()
    algorithm.supervise(site)
    return kinds, flat(site.model) - before


@pytest.mark.parametrize(
    ("capable", "settings", "kind"),
    [
        (True, {"cpu_bfloat16": True}, torch.bfloat16),
        (False, {"cpu_bfloat16": True}, torch.float32),
        (True, {"cpu_bfloat16": True, "mixed_precision": False}, torch.float32),
        (True, {}, torch.float32),
    ],
)
def test_bfloat16_is_used_where_asked_and_able_and_takes_the_plain_step(monkeypatch, capable, settings, kind):
    monkeypatch.setattr("pflfe.devices.has_bfloat16", lambda _: capable)
    (kinds, step), (_, plain) = first_step(FedAvg(), **settings), first_step(FedAvg())
    assert kinds == {kind}
    assert 0.95 < step.norm() / plain.norm() < 1.05
    assert torch.cosine_similarity(step, plain, 0) > 0.98  # rounding tips a few ReLUs over


@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_algorithm_trains_in_bfloat16(monkeypatch, name):
    monkeypatch.setattr("pflfe.devices.has_bfloat16", lambda _: True)
    mixed, plain = (federate(ALGORITHMS[name](), "ab", rounds=1, cpu_bfloat16=on)[0] for on in (True, False))
    assert mixed.history[0]["supervise_loss"] == pytest.approx(plain.history[0]["supervise_loss"], rel=0.02)
    assert not same(mixed.parts, plain.parts)


def test_no_step_reads_a_value_back_from_the_device(monkeypatch):
    """The meta device holds no values, so any read, which would stall a GPU, raises."""
    recorded = []
    monkeypatch.setattr(Site, "_record", lambda _, name, total, steps: recorded.append(total.device.type))
    (site,) = make_sites(FedAvg(), "a", device="meta")
    monkeypatch.setattr(torch, "Generator", lambda _: torch.default_generator)  # that device has none
    site.begin_round()
    FedAvg().supervise(site)
    assert recorded == ["meta"]


def test_enhancement_heeds_the_encoders_share_of_the_rate():
    algorithm = PFLFE(enhance_steps=2)
    (start,), (site,) = (make_sites(algorithm, "a", encoder_rate_factor=0) for _ in range(2))
    site.begin_round()
    algorithm.enhance(site)
    assert torch.equal(flat(start.model.encoder), flat(site.model.encoder))
    assert not torch.equal(flat(start.parts["projector"]), flat(site.parts["projector"]))


class AsOnCuda(TorchFunctionMode):
    """Autocast promotes the arguments of index_copy on a CPU, and not on CUDA."""

    copies = 0

    def __torch_function__(self, function, types, arguments=(), options=None):
        if function.__name__.startswith("index_copy"):
            assert arguments[0].dtype == arguments[3].dtype
            self.copies += 1
        return function(*arguments, **options or {})


@pytest.mark.parametrize("preset", ["train", "paper"])
@pytest.mark.parametrize("task", ["prostate", "polyp", "fundus"])
def test_enhancement_with_each_bundles_augmentation_keeps_cudas_rule_for_types(monkeypatch, task, preset):
    monkeypatch.setattr("pflfe.devices.has_bfloat16", lambda _: True)
    augmentation = load_files(training_configs(task, preset), {"image_size": 128}).get("augmentation")
    options = {"network": build_network(in_channels=3, classes=1, widths=[4, 8]), "data": {"channels": 3}}
    algorithm = PFLFE(enhance_steps=10)
    (site,) = make_sites(algorithm, "a", recipe={"augmentation": augmentation}, cpu_bfloat16=True, **options)
    site.begin_round()
    with AsOnCuda() as rule:
        algorithm.enhance(site)
    assert rule.copies > 10
