import psutil
import pytest

from tests.flare import FEDERATED, SITES, assert_same_weights
from tests.support import TINY, slow_but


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
