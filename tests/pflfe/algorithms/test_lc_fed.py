import pytest
import torch
from scipy import ndimage

from pflfe.algorithms import LCFed
from pflfe.algorithms.lc_fed import site_contrast
from pflfe.networks import build_network
from pflfe.networks.calibrated import Gate, disagreement, glow, peaks
from tests.federations import federate, make_sites, same


def test_identical_heads_give_no_disagreement_and_no_nan():
    own = torch.rand(2, 1, 8, 8)
    doubt = disagreement(own, torch.stack([own, own], 1))
    assert not doubt.any() and not glow(peaks(doubt)).any()


def test_disagreement_by_hand():
    own, others = torch.zeros(1, 1, 1, 2), torch.tensor([[0.3, 0.6], [0.4, 0.8]]).view(1, 2, 1, 1, 2)
    assert disagreement(own, others).flatten().tolist() == pytest.approx([0.5, 1])


def test_peaks_are_maxima_of_31_pixels_above_a_fifth():
    doubt = torch.zeros(1, 1, 80, 80)
    doubt[0, 0, [10, 25, 10, 70], [10, 25, 60, 70]] = torch.tensor([1, 0.9, 0.5, 0.19])
    assert peaks(doubt)[0, 0].nonzero().tolist() == [[10, 10], [10, 60]]


def test_the_glow_is_scipys_blur_rescaled():
    maps = torch.rand(1, 1, 40, 50, generator=torch.Generator().manual_seed(0))
    blurred = torch.from_numpy(ndimage.gaussian_filter(maps[0, 0].numpy(), 6, mode="constant", truncate=3))
    torch.testing.assert_close(glow(maps)[0, 0], (blurred - blurred.min()) / (blurred.max() - blurred.min()))


def test_the_contrast_is_zero_for_equal_codes_and_by_hand_otherwise():
    assert site_contrast(Gate(3, 64)(torch.randn(2, 64, 4, 4), torch.ones(3, 3)), 1).item() == pytest.approx(
        0, abs=1e-12
    )
    gates = torch.tensor([0.0, 1, 3], requires_grad=True)
    (contrast := site_contrast(gates.view(3, 1, 1), 0)).backward()
    assert contrast.item() == -(1 + 9) / 2 and gates.grad.tolist() == [4, 0, 0]


def test_the_gate_is_trained_shared_and_saved_and_every_site_holds_all_coarse_heads():
    torch.manual_seed(0)
    network = build_network(in_channels=1, classes=1, widths=[4, 64])
    start = make_sites(LCFed(), network=network)[0].parts["calibrated"]
    sites = federate(LCFed(), network=network)
    trained = [LCFed().deployed(site) for site in sites]
    assert not any(map(torch.equal, start.gate.parameters(), trained[0].gate.parameters()))
    assert same(trained[0].gate, trained[1].gate) and not same(trained[0].calibration, trained[1].calibration)
    assert "calibrated.gate.embed.0.weight" in sites[0].state_dict()["parts"]
    assert torch.equal(trained[0].head_weights, torch.stack([one.coarse.weight.flatten(1) for one in trained]))
