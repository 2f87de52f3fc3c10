import json
import shutil
from statistics import fmean

import pytest
import torch

from pflfe import evaluate
from tests.federations import same
from tests.support import TINY, read_table

AWKWARD = "@<i>R&D|50%"
KEYS = TINY | {"steps_per_round": 10, "learning_rate": 0.02}


def table(path):
    return {row["method"]: row for row in read_table(path)}


@pytest.fixture(scope="module")
def compared(pflfe, data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("compare")
    shutil.copytree(data / "synthetic-a", folder / "data/a")
    shutil.copytree(data / "synthetic-b", folder / "data" / AWKWARD)
    lists = ["--algorithms", "local", "fedavg_ft", "pflfe", "--seeds", "0,1", "--architectures", "Res-UNet"]
    pflfe("compare", "prostate", folder / "data", folder / "out", *lists, finetune_epochs=1, **KEYS)
    return folder


def test_the_table_holds_the_runs_scores_and_costs(compared):
    rows = table(compared / "out/comparison.csv")
    runs = [json.loads(path.read_text()) for path in compared.glob("out/runs/pflfe-res_unet-seed?-fold0/metrics.json")]
    assert len(runs) == 2 and float(rows["pflfe"]["dice_acli"]) == pytest.approx(
        fmean(run["dice_acli"] for run in runs)
    )
    gap = float(rows["local"]["dice_acli"]) - float(rows["pflfe"]["dice_acli"])
    assert float(rows["local"]["difference"]) == pytest.approx(gap)
    encoder = torch.load(compared / "out/runs/pflfe-res_unet-seed0-fold0/shared/models/encoder.pt")
    size = sum(tensor.nbytes for tensor in encoder.values() if tensor.is_floating_point())
    assert [float(rows[name]["bytes_sent"]) for name in ("local", "pflfe")] == [0, 2 * 2 * size]
    assert [float(rows[name]["steps"]) for name in ("local", "pflfe")] == [20, 24]


def test_a_sites_name_stays_text_in_every_format(compared):
    expected = {
        "csv": f"'{AWKWARD}",
        "md": r"@\<i\>R\&D\|50%",
        "tex": r"R\&D\textbar{}50\%",
        "html": "&lt;i&gt;R&amp;D",
    }
    for suffix, text in expected.items():
        assert text in (compared / f"out/comparison.{suffix}").read_text()
    assert (compared / "out/comparison.html").read_text().count("<img") == 2 + 2 * 3


def test_every_case_is_listed_and_the_page_says_what_was_run(compared):
    cases, rows = read_table(compared / "out/cases.csv"), table(compared / "out/comparison.csv")
    assert len(cases) == 3 * 2 * 2 and not rows["pflfe"]["acli_low"] and not rows["local"]["verdict"]
    own = [float(case["dice"]) for case in cases if case["method"] == "local"]
    assert fmean(own) == pytest.approx(float(rows["local"]["dice_acli"]))
    page = (compared / "out/comparison.html").read_text()
    for text in ("Too few patients to compare with pflfe", "Seeds:</b> 0, 1", "Folds:</b> 0", "Preset:</b> train"):
        assert text in page


def test_fine_tuning_reuses_the_federation_and_equals_a_run_of_its_own(pflfe, compared, tmp_path):
    reused = compared / "out/runs/fedavg_ft-res_unet-seed0-fold0"
    assert "round 1/" not in (reused / "log.txt").read_text()
    keys = {"algorithm": "fedavg", "architecture": "res_unet", "finetune_epochs": 1}
    threads = torch.get_num_threads()
    torch.set_num_threads(max(1, threads // min(threads, 8)))  # as each of the 8 runs had
    pflfe("train", "prostate", compared / "data", tmp_path, **KEYS | keys)
    torch.set_num_threads(threads)
    assert same(*(torch.load(run / "sites/a/models/model.pt") for run in (reused, tmp_path)))


@pytest.mark.slow
def test_unseen_leaves_the_site_out_and_reuses_local_training(pflfe, compared):
    local = compared / "out/runs/local-res_unet-seed0-fold0/metrics.json"
    written = local.stat().st_mtime_ns
    keys = {"algorithms": "pflfe", "architectures": "res_unet"}
    pflfe("compare", "prostate", compared / "data", compared / "out", "--unseen", **KEYS | keys)
    assert list(table(compared / "out/unseen.csv")) == ["pflfe", "random encoder", "local"]
    assert local.stat().st_mtime_ns == written
    federation, adapted = (
        compared / f"out/runs/pflfe-res_unet-seed0-fold0-{part}-a" for part in ("without", "adapted-to")
    )
    assert [[path.name for path in (run / "sites").iterdir()] for run in (federation, adapted)] == [[AWKWARD], ["a"]]
    encoder, model = (
        torch.load(federation / "shared/models/encoder.pt"),
        torch.load(adapted / "sites/a/models/model.pt"),
    )
    assert same(encoder, {name: model[f"encoder.{name}"] for name in encoder})


def test_a_failed_run_is_named_and_the_others_are_tabled(pflfe, data, tmp_path, capsys):
    with pytest.raises(SystemExit, match="1 run"):
        pflfe("compare", "prostate", data, tmp_path, algorithms="pflfe,local", enhance_learning_rate=1e30, **KEYS)
    assert "pflfe-unet-seed0-fold0: Site" in capsys.readouterr().err
    assert list(table(tmp_path / "comparison.csv")) == ["local"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--algorithms", "local,dito"], "Did you mean 'ditto'"),
        (["--unseen", "--algorithms", "fedbn"], "no common encoder"),
    ],
)
def test_a_slip_stops_it_before_any_run(pflfe, data, tmp_path, words, message):
    with pytest.raises(SystemExit, match=message):
        pflfe("compare", "prostate", data, tmp_path / "out", *words)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_unseen_also_goes_on_from_a_common_model(pflfe, compared):
    pflfe(
        "compare",
        "prostate",
        compared / "data",
        compared / "out",
        "--unseen",
        algorithms="fedavg",
        architectures="res_unet",
        **KEYS,
    )
    rows = table(compared / "out/unseen.csv")
    assert list(rows)[:3] == ["fedavg", "fedavg, unadapted", "fedavg, fine-tuned"]
    runs = compared / "out/runs"
    common = [
        evaluate(runs / f"fedavg-res_unet-seed0-fold0-without-{site}/shared", compared / "data" / site)
        for site in ("a", AWKWARD)
    ]
    for key in ("dice_acli", "surface_dice"):
        expected = fmean(each["measures"][key.removesuffix("_acli")]["mean"] for each in common)
        assert float(rows["fedavg, unadapted"][key]) == pytest.approx(expected, abs=1e-3)
    assert [float(rows[f"fedavg, {way}"]["steps"]) for way in ("unadapted", "fine-tuned")] == [0, 10]


@pytest.mark.slow
def test_a_killed_run_does_not_end_the_comparison(pflfe, data, tmp_path, capsys):
    with pytest.raises(SystemExit, match="1 run"):
        pflfe("compare", "prostate", data, tmp_path, algorithms="tests.pflfe.parts.Killed,local", workers=1, **TINY)
    assert "'batch_size'" in capsys.readouterr().err and list(table(tmp_path / "comparison.csv")) == ["local"]
    assert not (tmp_path / "runs/.cache").exists()
