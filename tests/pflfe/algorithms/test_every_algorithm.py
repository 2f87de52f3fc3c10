"""One suite over all algorithms, through the real config."""

import json
import re

import nibabel as nib
import pytest
import torch

from data_prep.sites.datalist import load_site
from data_prep.task import TargetClass, Task
from pflfe.algorithms import ALGORITHMS
from pflfe.evaluation.metrics import dice
from pflfe.federation import rounds
from pflfe.networks import build_network
from tests.federations import federate, make_sites, same
from tests.support import ONE_LOOK, ROOT, TINY, python, slow_but

KEYS = TINY | {"rounds": 6, "steps_per_round": 12, "sites": "[synthetic-a, synthetic-b]"}
KEYS |= {"widths": [8, 16, 16], "learning_rate": 0.05}  # to converge, or the score hangs on the processor's rounding
NAMES = [*ALGORITHMS, "fedavg_ft"]
ENCODER, WHOLE = r"model\.encoder\..*", r"model\..*"
# Written out apart from the algorithms' own declarations, as the manual's table states it.
MAY_LEAVE = {
    "local": "",
    "fedper": ENCODER,
    "fedrep": ENCODER,
    "pflfe": ENCODER,
    "fc_pflfe": ENCODER,
    "pflfe_plus": rf"{WHOLE}|contrast\..*",
    "fedbn": r"model\.(?!.*\.adn\.N\.).*",
    "scaffold": rf"{WHOLE}|control\.\d+",
    "lc_fed": rf"{WHOLE}|calibrated\.(gate|coarse)\..*",
    "fedsm": rf"{WHOLE}|(personal|routed\.selector|first_moment|second_moment)\..*",
}


@pytest.fixture(scope="module")
def runs(pflfe, data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("algorithms")
    for name in NAMES:
        pflfe("train", ONE_LOOK, data, folder / name, algorithm=name, **KEYS)
    return folder


@pytest.fixture(scope="module")
def segmented_elsewhere(runs, data):
    (case,) = load_site(data / "synthetic-b").section("test")
    commands = [
        [
            "segment",
            str(case.image),
            "--model",
            f"{runs}/{name}/sites/synthetic-b",
            "--output_dir",
            f"{runs}/{name}/out",
        ]
        for name in NAMES
    ]
    done = python("-c", f"import pflfe.cli; list(map(pflfe.cli.main, {commands}))")
    assert done.returncode == 0, done.stderr
    return case


@pytest.mark.parametrize("name", NAMES)
def test_it_learns_and_its_bundle_gives_the_reported_score_in_a_new_process(runs, segmented_elsewhere, name):
    metrics = json.loads((runs / name / "metrics.json").read_text())
    assert metrics["dice_acli"] > 0.65
    mask = nib.load(runs / name / "out" / segmented_elsewhere.id / "mask.nii.gz").get_fdata()
    reported = metrics["sites"]["synthetic-b"]["dice"]
    assert dice(mask > 0, segmented_elsewhere.read()[1] > 0) == pytest.approx(reported, abs=1e-3)


@pytest.mark.parametrize("name", slow_but("pflfe_plus", *NAMES))
def test_a_resumed_run_equals_an_unbroken_one(pflfe, data, tmp_path, monkeypatch, name):
    def play_until_round_3(algorithm, engine, play=rounds.play_round):
        play(algorithm, engine)
        if engine.sites[0].round == 3:
            raise KeyboardInterrupt

    keys = (
        KEYS
        | {"algorithm": name, "rounds": 4, "steps_per_round": 2}
        | ({"finetune_epochs": 1} if "_ft" in name else {})
    )
    pflfe("train", "prostate", data, tmp_path / "unbroken", **keys)
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="130"):
        patch.setattr(rounds, "play_round", play_until_round_3)
        pflfe("train", "prostate", data, tmp_path / "resumed", **keys)
    pflfe("train", "prostate", data, tmp_path / "resumed", **keys)
    assert same(*(torch.load(run / "sites/synthetic-b/models/model.pt") for run in tmp_path.iterdir()))


@pytest.mark.parametrize("name", ALGORITHMS)
def test_a_message_holds_only_what_is_declared(name, monkeypatch):
    algorithm, work, sent = ALGORITHMS[name](), rounds.work, []

    def watched(algorithm, stage, site):
        reply = work(algorithm, stage, site)
        assert set(reply.tensors) == algorithm.shared(site) and set(vars(reply)) == {"site", "tensors", "weight"}
        sent.extend(reply.tensors)
        return reply

    monkeypatch.setattr("pflfe.federation.engine.work", watched)
    federate(algorithm)
    assert bool(sent) == (name != "local")
    assert [tensor for tensor in sent if not re.fullmatch(MAY_LEAVE.get(name, WHOLE), tensor)] == []
    assert f"`{name}`" in (ROOT / "docs/algorithms.md").read_text()


@pytest.mark.parametrize("name", ALGORITHMS)
def test_it_works_with_every_network_and_normalisation_for_one_class_or_several(name):
    algorithm = ALGORITHMS[name]()
    for number, architecture in enumerate(["unet", "fcn", "res_unet", "unetpp"]):
        for offset, norm in enumerate(["batch", "instance", "group"]):
            classes = 1 + 2 * ((number + offset) % 2)
            network = build_network(
                in_channels=1, classes=classes, widths=[4, 8, 8], architecture=architecture, norm=norm
            )
            options = {"network": network, "data": {"classes": classes}, "rounds": 2, "steps_per_round": 1}
            options["task"] = Task("some", "volume", [TargetClass(name) for name in "xyz"[:classes]])
            before, after = make_sites(algorithm, "ab", **options)[1], federate(algorithm, "ab", **options)[1]
            logits = [algorithm.deployed(site).eval()(site.example()) for site in (before, after)]
            assert logits[1].shape == (1, classes, 16, 16) and logits[1].isfinite().all() and not torch.equal(*logits)


def test_the_manuals_example_plugs_in_with_a_users_own_network(pflfe, data, tmp_path, monkeypatch):
    page = (ROOT / "docs/extending.md").read_text()
    (tmp_path / "mine.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)))
    (tmp_path / "mine.yaml").write_text(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
    monkeypatch.syspath_prepend(tmp_path)
    for algorithm in ("mine.SharedStem", "pflfe", "lc_fed"):
        run = tmp_path / algorithm
        pflfe("train", "prostate", data, run, preset=tmp_path / "mine.yaml", algorithm=algorithm, **TINY)
        assert "mine.Encoder" in (run / "sites/synthetic-a/configs/inference.yaml").read_text()
    first, second = (torch.load(tmp_path / f"mine.SharedStem/sites/synthetic-{site}/models/model.pt") for site in "ab")
    assert {name.rpartition(".")[0] for name in first if torch.equal(first[name], second[name])} == {"encoder.stem"}
