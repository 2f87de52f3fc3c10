"""What the tests of a federation across processes share."""

import torch

from pflfe.algorithms import ALGORITHMS

FEDERATED = [name for name, kind in ALGORITHMS.items() if not kind.pools_images]
SITES = ["synthetic-a", "synthetic-c"]


def weights(run, site):
    return torch.load(run / "sites" / site / "models/model.pt", weights_only=True)


def assert_same_weights(run, other, site):
    torch.testing.assert_close(weights(run, site), weights(other, site), rtol=0, atol=0)
