"""Adapting without masks, where the adapted model and the common one disagree."""

import shutil
from dataclasses import replace

import pytest

from data_prep.sites.datalist import load_site
from pflfe.algorithms import adapt


def test_a_site_that_cannot_score_either_model_gets_no_bundle(pflfe, two_sites, data, tmp_path, monkeypatch):
    monkeypatch.setattr(adapt, "_LEAST_AGREEMENT", 1)
    site = load_site(shutil.copytree(data / "synthetic-c", tmp_path / "newcomer"))
    replace(site, cases=[replace(case, label=None, place="unlabelled") for case in site.cases]).save()
    with pytest.raises(SystemExit, match=r"went astray.*Outline some of its scans"):
        pflfe("adapt", two_sites, site.folder, tmp_path / "out")
    assert not list((tmp_path / "out").glob("sites/*"))
    site.save()
    pflfe("adapt", two_sites, site.folder, tmp_path / "new", rounds=1)
    assert (tmp_path / "new/sites/newcomer/models/model.pt").is_file()
