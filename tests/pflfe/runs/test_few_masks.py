"""Sites with few masks, or none."""

import dataclasses
import json
import shutil

import nibabel as nib
import pytest

from data_prep.errors import InputError
from data_prep.sites.datalist import load_site
from pflfe.algorithms import ALGORITHMS
from pflfe.evaluation.metrics import dice
from pflfe.recipe.schema import Settings
from pflfe.site.cache import training_cases
from tests.federations import federate, make_sites, play, same, slices
from tests.flare import SITES, Wired, assert_same_weights, with_their_secrets
from tests.support import PROSTATE, TINY

SERVED = {"centralized", "fedavg", "fedprox", "scaffold", "lg_fedavg", "apfl", "ditto", "fedsm", "pflfe_plus"}
MASKED, BARE = SITES


@pytest.fixture(scope="module")
def mixed(pflfe, phantoms, data, tmp_path_factory):
    """One site as it is, and one prepared from an archive of scans alone."""
    folder = tmp_path_factory.mktemp("mixed")
    (folder / "archive" / BARE).mkdir(parents=True)
    for case in load_site(data / BARE).cases:
        shutil.copy(case.image, folder / "archive" / BARE)
    pflfe("prep", "prostate", folder / "archive", folder / "data")
    shutil.copytree(data / MASKED, folder / "data" / MASKED)
    return folder / "data"


def with_a_bare_site(algorithm):
    sites = make_sites(algorithm, "ab")
    sites[1].training = sites[1].pooled.parts[1] = slices("b", 0, unlabelled=5)
    return sites


@pytest.mark.parametrize("name", ALGORITHMS)
def test_a_site_without_masks_is_served_where_a_whole_model_is_shared(name):
    algorithm = ALGORITHMS[name]()
    masked, bare = sites = with_a_bare_site(algorithm)
    assert algorithm.works_without_masks(bare) == (name in SERVED)
    if name in SERVED:
        play(algorithm, sites)
        assert same(bare.model.decoder, masked.model.decoder)
        assert not same(algorithm.deployed(bare), algorithm.deployed(with_a_bare_site(algorithm)[1]))
        assert name == "centralized" or same(masked.model, federate(algorithm, "a")[0].model)


def test_it_gets_a_bundle_that_outlines_its_scans_and_admits_to_no_score(pflfe, data, mixed, tmp_path, capsys):
    keys = TINY | {"rounds": 10, "steps_per_round": 15, "learning_rate": 0.02, "teach_after": 0.8}
    pflfe("train", "prostate", mixed, tmp_path / "run", algorithm="pflfe_plus", **keys)
    assert f"{BARE} has a model and no score" in capsys.readouterr().out
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert (list(metrics["sites"]), metrics["unscored_sites"]) == ([MASKED], [BARE])
    case = load_site(data / BARE).cases[0]
    pflfe("segment", case.image, model=tmp_path / "run/sites" / BARE, output_dir=tmp_path / "out")
    assert dice(nib.load(tmp_path / "out" / case.id / "mask.nii.gz").get_fdata() > 0, case.read()[1] > 0) > 0.6
    assert "never scored" in (tmp_path / "out" / case.id / "report.html").read_text()


@pytest.mark.parametrize("algorithm", ["pflfe_plus", "fedavg_ft"])
@pytest.mark.slow
def test_across_hospitals_it_ends_as_in_one_process(pflfe, mixed, tmp_path, algorithm, one_thread):
    Wired(mixed, tmp_path, algorithm=algorithm).conduct()
    pflfe("train", "prostate", mixed, with_their_secrets(tmp_path, tmp_path / "one"), algorithm=algorithm, **TINY)
    for site in SITES:
        assert_same_weights(tmp_path / site, tmp_path / "one", site)
    assert json.loads((tmp_path / "server/metrics.json").read_text())["unscored_sites"] == [BARE]


def test_the_other_algorithms_name_the_site_and_the_remedy(pflfe, mixed, tmp_path):
    with pytest.raises(SystemExit, match=rf"{BARE}: has no masks to train on .* such as pflfe_plus"):
        pflfe("train", "prostate", mixed, tmp_path, algorithm="pflfe", **TINY)


def test_some_site_must_have_masks(pflfe, mixed, tmp_path):
    with pytest.raises(SystemExit, match="has no training case with a mask"):
        pflfe("train", "prostate", mixed / BARE, tmp_path / "alone", algorithm="fedavg", **TINY)
    for name in SITES:
        shutil.copytree(mixed / BARE, tmp_path / "data" / name)
    with pytest.raises(InputError, match="No site has masks"):
        Wired(tmp_path / "data", tmp_path, algorithm="fedavg").conduct()


def test_labelled_patients_hides_whole_patients_and_more_of_them_only_adds(data):
    site = load_site(data / MASKED)
    first = site.cases[0]
    site.cases = [dataclasses.replace(first, id=f"{n}", group=f"{n // 2}", place="training") for n in range(10)]

    def labelled(**keys):
        cases = training_cases(site, Settings(PROSTATE, 1, 1, 0.1, **keys))
        assert len(cases) == 10 and cases == sorted(cases, key=lambda case: not case.label)
        return {case.id for case in cases if case.label}

    one, three = labelled(labelled_patients=1), labelled(labelled_patients=3)
    assert (len(one), len(three), len(labelled())) == (2, 6, 10) and one < three
    assert three != labelled(labelled_patients=3, seed=1)
