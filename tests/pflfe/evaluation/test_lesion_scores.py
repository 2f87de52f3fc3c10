"""Lesions found, missed and falsely outlined, from one case to the tables and to what leaves a hospital."""

import json

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

from data_prep.scan import Scan
from data_prep.task import TargetClass, Task
from pflfe.comparison.site_scores import Scored, site_scores
from pflfe.evaluation.metrics import lesion_counts
from pflfe.evaluation.outcomes import OF_LESIONS
from pflfe.evaluation.scoring import score_labels, site_means
from pflfe.flare.disclosures import Disclosures
from pflfe.flare.run_scores import checked_score, tell_score
from tests.support import TINY, read_table, save_volume

TASK = Task("liver", "volume", [TargetClass("liver"), TargetClass("tumour")])
TRUTH, OUTLINE = np.zeros((2, 30, 20, 8), np.uint8)
TRUTH[2:28, 12:18, 2:6] = OUTLINE[2:28, 12:18, 2:6] = 1
TRUTH[2:4, 2:4, 2] = TRUTH[6:8, 2:4, 2] = OUTLINE[3:7, 3, 2] = 2  # two, under one outline
TRUTH[12:20, 2:4, 4] = OUTLINE[12, 2, 4] = OUTLINE[19, 2, 4] = 2  # one, under two
TRUTH[24, 6, 5] = OUTLINE[25, 6, 5] = OUTLINE[24, 9, 1] = (
    2  # one is missed beside a false outline, and another is false
)


def case(number, truth=TRUTH, lesions=("tumour",)):
    grid = Scan(np.zeros(TRUTH.shape), np.eye(4))
    scores = score_labels(OUTLINE, truth, grid, TASK, TASK.class_names, 2, lesions)
    return {"id": str(number), "group": str(number), **scores}


def of_lesions(counts):
    return [counts.get(key) for key in OF_LESIONS]


def test_counts_worked_out_on_paper():
    counts = site_means([case(0), case(1, TRUTH.clip(max=1))], TASK.class_names)["outcomes"]
    assert of_lesions(counts["tumour"]) == [3, 1, 2 + 5] and of_lesions(counts["liver"]) == [None] * 3
    assert lesion_counts(*np.zeros((2, 4, 4), bool)) == (0, 0, 0)


def test_the_counts_are_those_of_itk():
    def touched(ours, theirs):
        parts = sitk.ConnectedComponent(sitk.GetImageFromArray(ours.astype(np.uint8)), True)
        (figures := sitk.LabelStatisticsImageFilter()).Execute(sitk.GetImageFromArray(theirs.astype(np.uint8)), parts)
        return [figures.GetMaximum(label) for label in figures.GetLabels() if label]

    outline, truth = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(2, 40, 40, 20)), (0, 1, 1, 1)) > 0.26
    true, outlined = touched(truth, outline), touched(outline, truth)
    assert lesion_counts(outline, truth) == (true.count(1), true.count(0), outlined.count(0)) and true.count(1) > 5


@pytest.mark.parametrize(("ill", "well", "told"), [(3, 3, [9, 3, 21]), (3, 1, [9, 3, None]), (2, 3, [None] * 3)])
def test_a_hospital_tells_only_counts_that_rest_on_enough_patients(tmp_path, ill, well, told):
    cases = [case(number, TRUTH if number < ill else TRUTH.clip(max=1)) for number in range(ill + well)]
    answer = tell_score("north", site_means(cases, TASK.class_names), Disclosures(tmp_path, 3))
    assert of_lesions(checked_score(answer, TASK.class_names)["outcomes"]["tumour"]) == told


def test_seeds_are_averaged_and_a_row_with_an_uncounted_run_has_no_counts():
    runs = [Scored("", 0, 0, [case(0)]), Scored("", 1, 0, [case(0, OUTLINE)])]
    assert of_lesions(site_scores(runs, [], []).outcomes["tumour"]) == [4, 0.5, 1]
    mixed = [runs[0], Scored("", 1, 0, [case(0, lesions=())])]
    assert of_lesions(site_scores(mixed, [], []).outcomes["tumour"]) == [None] * 3


def test_score_counts_the_classes_that_it_is_told_to(pflfe, tmp_path):
    for number in range(3):
        save_volume(np.roll(TRUTH, number, 0), tmp_path / f"reference/north/c{number}_mask.nii.gz", np.eye(4))
        save_volume(np.roll(OUTLINE, number, 0), tmp_path / f"tool/c{number}.nii", np.eye(4))
    pflfe("new", tmp_path / "task", source=tmp_path / "reference", classes="liver,tumour")
    pflfe("score", *(tmp_path / name for name in ("task", "reference", "tool", "out")), lesions="tumour")
    assert of_lesions(json.loads((tmp_path / "out/metrics.json").read_text())["outcomes"]["tumour"]) == [9, 3, 6]
    rows = read_table(tmp_path / "out/cases.csv")
    assert [of_lesions(row) for row in rows[:2]] == [["", "", ""], ["3", "1", "2"]]
    page = "".join(path.read_text() for path in (tmp_path / "out").glob("*.html"))
    assert "Lesions missed" in page and "A lesion is a connected part" in page


def test_training_and_evaluate_count_the_lesions_of_the_measurements(pflfe, data, tmp_path, capsys):
    (preset := tmp_path / "lesions.yaml").write_text(
        "measurements: {_target_: pflfe.clinic.measures.Regions, lesions: [1]}"
    )
    pflfe("train", "prostate", data, tmp_path / "run", **TINY | {"rounds": 1, "preset": preset})
    assert "Lesions found" in capsys.readouterr().out
    pflfe("evaluate", data, tmp_path / "scores", model=tmp_path / "run/sites/synthetic-b")
    trained, scored = (json.loads((tmp_path / name / "metrics.json").read_text()) for name in ("run", "scores"))
    counts = trained["sites"]["synthetic-b"]["outcomes"]["prostate"]
    assert counts == scored["sites"]["synthetic-b"]["outcomes"]["prostate"]
    assert counts["lesions_found"] + counts["lesions_missed"] == 1
    assert "False lesions" in (tmp_path / "scores/report.html").read_text()
