"""MONAI's side of the speed comparison gets the same slices as ours, and no needless work."""

import numpy as np
import pytest
import torch

from benchmarks.baseline import Baseline
from benchmarks.common import Federation


def test_each_cached_slice_is_ours_and_does_not_bring_its_whole_site_along(data, tmp_path):
    same = Federation.on_phantoms("prostate", "cpu", data, tmp_path, image_size=32, algorithm="fedavg")
    site = same.sites[0]
    ours = site.training.take(np.arange(site.training.count()), torch.device("cpu"))
    items = Baseline(same, site.recipe.network, 0, tuned=True).trainers[0].data_loader.dataset.data
    for key in ("image", "label"):
        assert torch.equal(torch.stack([item[key] for item in items]), ours[key])
        assert sum(item[key].untyped_storage().nbytes() for item in items) == ours[key].nbytes


@pytest.mark.parametrize("task", ["prostate", "polyp"])
def test_monais_loop_trains_each_bundles_network_with_its_augmentation(data, tmp_path, task):
    keys = {"encoder": "plain", "image_size": 32, "algorithm": "fedavg", "steps_per_round": 4}
    same = Federation.on_phantoms(task, "cpu", data, tmp_path, **keys)
    baseline = Baseline(same, same.sites[0].recipe.network, 0, tuned=True)
    baseline.round()
    pairs = zip(baseline.network.parameters(), same.sites[0].recipe.network.parameters(), strict=True)
    assert all(after.isfinite().all() and not torch.equal(after, before) for after, before in pairs)
