"""Structures that may be absent, with values worked out on paper."""

import json

import numpy as np
import pytest

from data_prep.sites.datalist import PreparedCase
from data_prep.task import TargetClass, Task
from pflfe.comparison.plan import Row
from pflfe.comparison.results import Comparison, collect
from pflfe.comparison.site_scores import Scored, read_run, site_scores
from pflfe.comparison.tables import build_tables
from pflfe.comparison.wording import caption
from pflfe.evaluation.measures import DICE
from pflfe.evaluation.scoring import Outlined, print_sites, score_site, summarise
from tests.support import PROSTATE, ROOT, save_volume, volume

TASK = Task("liver", "volume", [TargetClass("liver"), TargetClass("lesion")])


def mask(liver=0, lesion=0, at=0):
    """So many voxels of each. The image is 2 by 6 by 9 mm, so its diagonal is 11."""
    labels = np.zeros((2, 3, 9), np.uint8)
    labels[0, 0, :liver], labels[1, 2, at : at + lesion] = 1, 2
    return labels


def scored(folder, *pairs, drawn=None):
    cases = []
    for number, (truth, _) in enumerate(pairs):
        files = {"image": volume(shape=truth.shape).voxels, "label": truth}
        paths = [save_volume(own, folder / f"{name}{number}.nii", np.diag([1, 2, 1, 1])) for name, own in files.items()]
        cases.append(PreparedCase(str(number), str(number), 0, *paths, drawn=drawn))
    outlines = (Outlined(outline, {"confidence": 0.9}) for _, outline in pairs)
    return score_site(lambda _: next(outlines), cases, TASK, "north")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return scored(
        tmp_path_factory.mktemp("absent"),
        (mask(4, 2), mask(4, 2)),
        (mask(4, 2), mask(4)),
        (mask(4, 2), mask(4, 2, at=5)),
        (mask(6), mask(2)),
        (mask(4), mask(4, 1)),
        (mask(), mask(lesion=1)),
        (mask(), mask()),
    )


def test_only_what_the_reference_holds_has_a_dice(site):
    assert [case["classes"]["lesion"]["dice"] for case in site["cases"]] == [1, 0, 0, None, None]
    assert [case["dice"] for case in site["cases"]] == [1, 0.5, 0.5, 0.5, 1]
    metrics = summarise({"north": site})
    assert (metrics["dice_acli"], metrics["measures"]["dice"]["mean"]) == pytest.approx((0.7, 0.7))
    assert site["classes"] == pytest.approx({"liver": 0.9, "lesion": 1 / 3})


def test_a_miss_costs_the_diagonal(site):
    assert [case["classes"]["lesion"]["hd95_mm"] for case in site["cases"]] == [0, 11, pytest.approx(4.95), None, None]


def test_outlines_are_counted_for_each_class(site, capsys):
    print_sites(summarise({"north": site}))
    printed = " ".join(capsys.readouterr().out.split())
    assert "north liver 5 0 0 of 2 north lesion 1 2 2 of 4" in printed
    assert site["nothing_to_draw"] == {"cases": 2, "outlined": ["5"]}
    assert [(case["dice"], case["confidence"]) for case in site["empty_cases"]] == [(None, 0.9)] * 2


def test_an_outline_of_what_was_not_drawn_is_counted_apart(tmp_path):
    site = scored(tmp_path, (mask(4), mask(4, 2)), drawn=("liver",))
    assert site["dice"] == 1 and {key for key, count in site["outcomes"]["lesion"].items() if count} == {
        "outlined_undrawn"
    }


def test_a_comparison_has_the_same_figures(site):
    runs = {"north": [Scored("run", seed, 0, site["cases"] + site["empty_cases"]) for seed in (0, 1)]}
    comparison = Comparison("", TASK, collect([(Row("ours", "unet", []), runs)], "ours", TASK), {})
    assert [comparison.results[0].estimate(DICE, name).mean for name in ("", "lesion")] == pytest.approx([0.7, 1 / 3])
    assert build_tables(comparison)[2].rows[1:] == [
        ["ours: liver", "5", "0", "0 of 2"],
        ["ours: lesion", "1", "2", "2 of 4"],
    ]


def test_a_hospital_tells_no_count_of_too_few_patients(site):
    def of_four(_, sums):
        return all(len({patient for *_, patient in each}) >= 4 for each in sums)

    told = site_scores([Scored("run", 0, 0, site["cases"] + site["empty_cases"])], [], [DICE], of_four)
    assert told.outcomes["liver"].keys() == {"found", "missed", "outlined_undrawn"}
    assert told.outcomes["lesion"].keys() == {"falsely_outlined", "rightly_empty", "outlined_undrawn"}


def test_an_earlier_releases_scores_enter_a_table_by_todays_rules(tmp_path, capsys):
    def case(name, dice, distance, error):
        scores = {"dice": dice, "surface_dice": dice, "hd95_mm": distance, "volume_error_percent": error}
        return {"id": name, "group": name, **scores, "classes": {"lesion": scores}}

    cases = [case("a", 0.8, 3, 10), case("b", 0, None, -100), case("c", 1, 0, None), case("d", 0, None, None)]
    sites = {"north": {"dice": 0.45, "classes": {"lesion": 0.45}, "cases": cases}}
    metrics = {"format_version": 2, "fold": 0, "dice_acli": 0.45, "dice_aimg": 0.45, "vdice_acli": 0, "sites": sites}
    (tmp_path / "metrics.json").write_text(json.dumps(metrics))
    (tmp_path / "history.csv").write_text("site,round\n")
    task = Task("lesion", "volume", [TargetClass("lesion")])
    runs = {"north": [read_run(tmp_path, "old", 0)["north"]]}
    comparison = Comparison("", task, collect([(Row("old", "unet", []), runs)], "old", task), {})
    assert [table.rows[1][1:] for table in build_tables(comparison)] == [
        ["0.400", "0.400"],
        ["-, 1 undefined", "0.400", "55.0"],
        ["1", "1", "1 of 2"],
    ]
    assert "An earlier release scored old" in caption(comparison)
    print_sites(metrics)
    printed = capsys.readouterr()
    assert "Dice_ACli 0.4000" in printed.out and "gave 2 empty reference(s) a Dice of 1 or 0" in printed.err


@pytest.mark.parametrize("folder", ["format1/stored", "format1/stored-0.4", "format2/stored"])
def test_where_every_case_has_the_structure_a_stored_dice_is_unchanged(folder):
    run = ROOT / "tests" / folder / "finished"
    runs = {site: [own] for site, own in read_run(run, "old", 0).items()}
    comparison = Comparison("", PROSTATE, collect([(Row("old", "unet", []), runs)], "old", PROSTATE), {})
    stored = json.loads((run / "metrics.json").read_text())
    assert comparison.results[0].estimate(DICE).mean == pytest.approx(stored["dice_acli"])
    assert build_tables(comparison)[2].rows[1] == [
        "old",
        str(sum(len(own[0].cases) for own in runs.values())),
        "0",
        "0",
    ]
