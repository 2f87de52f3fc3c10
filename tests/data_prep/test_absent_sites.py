import json
import shutil

import pytest

from data_prep.errors import InputError
from data_prep.sites.datalist import load_sites
from data_prep.sites.prepare import prepare
from tests.support import PROSTATE, TINY, write_site


@pytest.fixture
def archive(tmp_path):
    for number, name in enumerate(("east", "north", "south")):
        write_site(tmp_path / "archive" / name, range(3 * number, 3 * number + 3))
    prepare(PROSTATE, tmp_path / "archive", tmp_path / "out")
    (tmp_path / "archive/north").rename(tmp_path / "north")
    return tmp_path / "archive"


def names(data):
    return [site.name for site in load_sites(data)]


def test_a_site_that_has_left_does_not_train_until_it_is_kept(pflfe, archive, capsys):
    out = archive.with_name("out")
    with pytest.raises(SystemExit, match="1 fault"):
        pflfe("prep", "prostate", archive, out)
    assert "north: is no longer in the archive" in capsys.readouterr().err
    with pytest.raises(SystemExit, match=r"north: is no longer in the archive.*--keep north"):
        pflfe("train", "prostate", out, archive.with_name("run"), **TINY)
    for keep in ({"keep": "north"}, {}):
        pflfe("prep", "prostate", archive, out, **keep)
        assert names(out) == ["east", "north", "south"]
    with pytest.raises(SystemExit, match="Did you mean 'north'"):
        pflfe("prep", "prostate", archive, out, keep="nort")


@pytest.mark.parametrize("how", ["moved", "of an earlier release", "without its ledger", "the last but one"])
def test_it_is_noticed_in_other_archives_too(archive, how):
    out, private = archive.with_name("out"), archive.with_name("out-private")
    if how == "moved":
        archive = archive.rename(archive.with_name("export"))
    elif how == "without its ledger":
        shutil.rmtree(private)
    elif how == "the last but one":
        shutil.rmtree(archive / "east")
    else:
        for path in private.glob("*/ledger.json"):
            path.write_text(json.dumps({k: v for k, v in json.loads(path.read_text()).items() if k != "archive"}))
    assert "north: is no longer" in prepare(PROSTATE, archive, out).faults[-1]
    with pytest.raises(InputError, match="held back"):
        load_sites(out / "north")


def test_a_site_that_returns_trains_again_and_one_that_is_deleted_does_not(archive):
    prepare(PROSTATE, archive, out := archive.with_name("out"))
    archive.with_name("north").rename(archive / "north")
    shutil.rmtree(archive / "east")
    assert len(prepare(PROSTATE, archive, out).faults) == 1
    shutil.rmtree(out / "east")
    assert names(out) == ["north", "south"]


def test_sites_of_other_archives_have_not_left(archive):
    out = archive.with_name("out")
    assert not prepare(PROSTATE, archive / "south", out).faults
    assert not prepare(PROSTATE, write_site(archive.with_name("west"), range(20, 23)), out).faults
    assert not prepare(PROSTATE, archive, out, keep=["north"]).faults
    assert names(out) == ["east", "north", "south", "west"]
