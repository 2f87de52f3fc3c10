import psutil
import pytest
import yaml

from tests.flare import FEDERATED, SITES, assert_same_weights
from tests.support import REAL, ROOT, TINY, needs_real_data, slow_but


@pytest.mark.parametrize("algorithm", slow_but("pflfe_plus", *FEDERATED))
def test_nvflare_gives_the_weights_of_one_process_and_leaves_nothing(pflfe, data, tmp_path, algorithm):
    sites, before = SITES if algorithm != "pflfe" else [*SITES, "synthetic-b"], psutil.Process().children()
    runs = [tmp_path / "in one", tmp_path / "in {many}"]
    for run, engine in zip(runs, ("local", "nvflare"), strict=True):
        pflfe("train", "prostate", data, run, **TINY, algorithm=algorithm, engine=engine, sites=sites)
    for site in sites:
        assert_same_weights(*runs, site)
    assert [sorted(path.relative_to(run) for path in run.rglob("*")) for run in runs[1:]] == [
        sorted(path.relative_to(runs[0]) for path in runs[0].rglob("*"))
    ]
    assert psutil.Process().children() == before


def test_centralised_training_is_refused(pflfe, data, tmp_path):
    with pytest.raises(SystemExit, match="one process only"):
        pflfe("train", "prostate", data, tmp_path, algorithm="centralized", engine="nvflare")


@pytest.mark.slow
@needs_real_data
def test_the_gliomas_of_three_hospitals_get_the_plan_and_weights_of_one_process(pflfe, tmp_path):
    task, data, runs = ROOT / "benchmarks/glioma", tmp_path / "data", [tmp_path / "local", tmp_path / "nvflare"]
    pflfe("prep", task, REAL / "glioma", data)
    for run in runs:
        pflfe("train", task, data, run, preset="cpu", rounds=3, steps_per_round=4, engine=run.name)
    plans = [yaml.safe_load((run / "plan.yaml").read_text()) for run in runs]
    assert plans[0] == plans[1] and plans[0]["spatial_dims"] == 3 and plans[0]["pasted"] == [1]
    for site in ("CS", "DU", "HT"):
        assert_same_weights(*runs, site)
