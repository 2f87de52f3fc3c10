import numpy as np
import pytest

from data_prep.sites.datalist import load_site
from data_prep.sites.prepare import prepare
from data_prep.sites.splits import Member, deal
from pflfe.evaluation.scoring import print_sites, score_site, summarise
from pflfe.site.cache import training_cases
from tests.support import FUNDUS, POLYP, disc, photograph, save_picture


def archive(folder, declared="healthy", mask="masks/{}.png"):
    """The healthy frames are named as the others are."""
    for number in range(10):
        save_picture(photograph(number), folder / f"images/{number}.png")
        save_picture(disc(8).astype(np.uint8) * 255, folder / mask.format(number))
        save_picture(photograph(100 + number), folder / f"healthy/{number}.png")
    if declared:
        (folder / "site.yaml").write_text(f"nothing_to_draw: {declared}\n")
    return folder


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("healthy")
    outcome = prepare(POLYP, archive(folder / "ward"), folder / "data")
    assert not outcome.faults and not outcome.warnings
    return load_site(folder / "data/ward")


def test_declared_images_get_an_empty_label_and_the_others_keep_theirs(site):
    for case in site.cases:
        assert np.array_equal(case.read()[1], disc(0 if case.nothing_to_draw else 8))
    assert [case.nothing_to_draw for case in site.section("test")].count(True) == len(site.outlined("test")) == 2
    assert (site.folder / "report.html").read_text().count(", nothing to draw") == 10


@pytest.mark.parametrize("declared", ["[healthy/]", "./healthy", "healthy\\"])
def test_other_spellings(declared, site, tmp_path):
    assert prepare(POLYP, archive(tmp_path / "ward", declared), tmp_path / "data").sites[0].digest() == site.digest()


def test_a_table_given_as_the_source(site, tmp_path):
    rows = [f"images/{number}.png,masks/{number}.png\nhealthy/{number}.png,\n" for number in range(10)]
    (table := archive(tmp_path / "ward") / "list.csv").write_text("image,mask\n" + "".join(rows))
    assert prepare(POLYP, table, tmp_path / "data").sites[0].digest() == site.digest()


def test_declaring_later_labels_the_images_for_training_only_and_can_be_taken_back(tmp_path):
    source = archive(tmp_path / "ward", declared="")
    (before,) = prepare(POLYP, source, tmp_path / "data").sites
    (source / "site.yaml").write_text("nothing_to_draw: healthy")
    (after,) = prepare(POLYP, source, tmp_path / "data").sites
    assert sum(case.nothing_to_draw for case in after.section("training")) == 10
    assert after.section("test") == before.section("test")
    (source / "site.yaml").unlink()
    (again,) = prepare(POLYP, source, tmp_path / "data").sites
    assert not any(case.nothing_to_draw for case in again.cases)
    assert sum(case.label is None for case in again.cases) == 10


@pytest.mark.parametrize(("declared", "words"), [("helthy", "has no image"), ("images/3.png", "has a mask")])
def test_a_wrong_declaration_is_refused(declared, words, tmp_path):
    outcome = prepare(POLYP, archive(tmp_path / "ward", declared), tmp_path / "data")
    assert not outcome.sites and "site.yaml" in outcome.faults[0] and words in outcome.faults[0]


def test_a_site_of_healthy_images_alone_is_refused(tmp_path):
    (archive(tmp_path) / "healthy/site.yaml").write_text("nothing_to_draw: .")
    outcome = prepare(POLYP, tmp_path / "healthy", tmp_path / "data")
    assert not outcome.sites and "belong in a site that has masks" in outcome.faults[0]


def test_they_speak_only_for_the_classes_that_their_site_drew(tmp_path):
    (site,) = prepare(FUNDUS, archive(tmp_path / "ward", mask="images/{}_disc.png"), tmp_path / "data").sites
    assert {case.drawn for case in site.cases} == {("disc",)}


@pytest.mark.parametrize("seed", range(5))
def test_they_do_not_change_where_the_other_cases_land(seed):
    alone, mixed = ([Member("site", str(number), True, []) for number in range(23)] for _ in range(2))
    healthy = [Member("site", f"h{number}", True, [], nothing_to_draw=True) for number in range(10)]
    deal(alone, 5, seed)
    deal(mixed + healthy, 5, seed)
    assert alone == mixed and sorted(member.place for member in healthy) == list(range(10))


def test_they_cost_no_mask_in_a_study_of_few_masks(site):
    class OneMask:
        fold, seed, labelled_patients = 0, 0, 1

    labelled = [case.nothing_to_draw for case in training_cases(site, OneMask) if case.label]
    assert sorted(labelled) == [False] + [True] * 7


@pytest.mark.parametrize(("radius", "dice", "outlined"), [(0, 0, 0), (8, 1, 2)])
def test_they_are_counted_apart_from_dice(radius, dice, outlined, site, capsys):
    scores = score_site(lambda scan: disc(radius).astype(np.uint8), site.section("test"), POLYP, "ward")
    assert scores["dice"] == dice and len(scores["cases"]) == 2
    print_sites(summarise({"ward": scores}))
    assert f"ward polyp {outlined} {2 - outlined} {outlined} of 2" in " ".join(capsys.readouterr().out.split())
    assert (scores["nothing_to_draw"]["cases"], len(scores["nothing_to_draw"]["outlined"])) == (2, outlined)
