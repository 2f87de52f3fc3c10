"""Values that nothing declares must mean the same classes at every site."""

import numpy as np
import pytest

from data_prep.sites.prepare import prepare
from data_prep.task import TargetClass, Task
from tests.support import save_volume

HEART = Task("heart", "volume", [TargetClass(name) for name in ("right_ventricle", "myocardium", "left_ventricle")])
GLANDS = Task("glands", "volume", [TargetClass("right_parotid"), TargetClass("left_parotid")])
X, Y, Z = np.indices((48, 40, 6))


def heart(size):
    """A crescent beside a ring around a disc."""
    around = np.hypot(X - 18, Y - 20)
    return np.select([around < size, around < size + 3, np.hypot(X - 26, Y - 20) < size + 6], [3, 2, 1]) * (Z % 5 > 0)


def glands(size):
    return np.select([np.hypot(X - at, Y - 20) < size / 2 for at in (38, 10)], [1, 2]) * (Z % 5 > 0)


def write(folder, shape, values, cases=range(3)):
    for case in cases:
        labels, noise = shape(6 + case % 3), np.random.default_rng([case, *folder.name.encode()])
        image = np.array([100, 300, 150, 300])[labels] if shape is heart else 100 + 100 * (labels > 0)
        save_volume((image + noise.normal(0, 10, X.shape)).astype(np.float32), folder / f"{case}.nii", np.eye(4))
        save_volume(np.array(values, np.uint8)[labels], folder / f"{case}_seg.nii", np.eye(4))


def prepared(folder, task=HEART, **options):
    return prepare(task, folder / "archive", folder / "data", options=options, folders="sites")


def written(outcome):
    return [site.name for site in outcome.sites]


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        ([0, 3, 2, 1], "{1: left_ventricle, 2: myocardium, 3: right_ventricle}"),
        ([0, 0, 0, 1], "{1: left_ventricle}"),
        ([0, 0, 2, 1], "{1: left_ventricle, 2: myocardium}"),
    ],
)
def test_a_site_whose_values_mean_other_classes_is_a_fault_whose_remedy_works(tmp_path, values, labels):
    for name, own in {"east": range(4), "north": range(4), "south": values}.items():
        write(tmp_path / "archive" / name, heart, own)
    outcome = prepared(tmp_path)
    assert written(outcome) == ["east", "north"] and outcome.faults[0].startswith("south: ")
    assert f"'{labels}'" in outcome.faults[0]
    (tmp_path / "archive/south/site.yaml").write_text(f"labels: {labels}")
    outcome = prepared(tmp_path)
    assert not outcome.faults and not any("other classes" in warning for warning in outcome.warnings)
    discs = {(case.read()[1] == 3).tobytes() for case in outcome.sites[2].cases}
    assert discs == {(heart(size) == 3).tobytes() for size in (6, 7, 8)}


def test_of_two_sites_that_disagree_the_one_that_was_there_first_stays(tmp_path):
    write(tmp_path / "archive/north", glands, [0, 1, 2])
    assert not prepared(tmp_path, GLANDS).faults
    write(tmp_path / "archive/south", glands, [0, 2, 1])
    assert written(prepared(tmp_path, GLANDS)) == ["north"]
    assert not prepare(GLANDS, tmp_path / "archive", tmp_path / "anew", folders="sites").sites


def test_one_mapping_for_sites_that_disagree_is_said(tmp_path):
    write(tmp_path / "archive/north", heart, range(4))
    write(tmp_path / "archive/south", heart, [0, 3, 2, 1])
    outcome = prepared(tmp_path, labels=dict(enumerate(HEART.class_names, 1)))
    assert not outcome.faults and any("its own 'labels'" in warning for warning in outcome.warnings)


def test_masks_of_one_value_need_the_sites_word_or_another_sites_masks(tmp_path):
    write(tmp_path / "archive/south", heart, [0, 1, 0, 0])
    assert "only the value 1" in prepared(tmp_path).faults[0]
    for at, said in enumerate([{"labels": {1: "right_ventricle"}}, {"drawn": ["right_ventricle"]}]):
        assert not prepare(HEART, tmp_path / "archive/south", tmp_path / str(at), options=said).faults
    write(tmp_path / "archive/north", heart, range(4))
    assert not prepared(tmp_path).faults


def test_one_patient_with_left_and_right_exchanged_is_named(tmp_path):
    write(tmp_path / "archive/north", glands, [0, 1, 2], range(4))
    write(tmp_path / "archive/north", glands, [0, 2, 1], [4])
    (fault,) = prepared(tmp_path, GLANDS).faults
    assert "north/4.nii: The right_parotid and the left_parotid" in fault
    assert not prepared(tmp_path, GLANDS, confirmed=["classes_swapped"]).faults
