"""MONAI's side of the speed comparison gets the same slices as ours, and no needless work."""

import numpy as np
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
