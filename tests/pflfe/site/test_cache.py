from dataclasses import replace

import numpy as np
import torch

from data_prep.sites.datalist import load_site
from pflfe.recipe.schema import Settings
from pflfe.site.cache import cache_site
from tests.support import PROSTATE


def test_cases_are_preprocessed_once_in_their_order_and_anew_when_their_masks_are_hidden(data, tmp_path):
    site, settings, read = load_site(data / "synthetic-a"), Settings(PROSTATE, 1, 1, 0.1), []

    def views(case):
        read.append(case.id)
        image = torch.full((1, 1, 2, 2), float([each.id for each in site.cases].index(case.id)))
        return [{"image": image} | ({"label": image} if case.label else {})]

    cases = site.section("training")
    for _ in range(2):
        training, _ = cache_site(site, settings, views, tmp_path)
        assert training.images[np.arange(len(cases))][:, 0, 0, 0].tolist() == list(map(site.cases.index, cases))
    assert len(read) == len(cases) + len(site.section("validation"))
    assert cache_site(site, replace(settings, labelled_patients=1), views, tmp_path)[0].count() == 1
