"""What a model from elsewhere can do by each route. Its code here only creates a marker in the test's folder."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
import torch
import yaml
from monai import bundle as monai_bundle

import pflfe as api
from pflfe.recipe.stored import TRUSTED_FOLDERS
from tests.support import ROOT, TINY, snapshot

STORED = ROOT / "tests/format2/stored"
DATA = STORED / "data/north"
SCAN = min((DATA / "images").iterdir())
INFERENCE, FINE_TUNE, ADAPT = (f"configs/{name}.yaml" for name in ("inference", "fine_tune", "adapt"))
ONE_STEP = {"rounds": 1, "steps_per_round": 1}
PROSTATE = ROOT / "bundles/prostate/configs"


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(STORED / "finished", tmp_path / "received")


@pytest.fixture
def shared(run):
    return run / "shared"


@pytest.fixture
def site(run):
    return run / "sites/north"


@pytest.fixture
def marker(tmp_path):
    return tmp_path / "marker"


@pytest.fixture
def code(marker):
    return {"neighbours": f"$__import__('pathlib').Path('{marker}').touch() or 1"}


def edit(path, keys):
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | keys, sort_keys=False))


def edit_json(path, change):
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


def zipped(folder):
    return Path(shutil.make_archive(folder.parent / "model", "zip", folder.parent, folder.name))


def routes(pflfe, model, out):
    """Each command that takes a model, with the keys that the user gives."""
    other = STORED / "finished/sites/south"
    return {
        "segment": lambda **keys: pflfe("segment", SCAN, model=model, output_dir=out, **keys),
        "evaluate": lambda **keys: pflfe("evaluate", DATA, out, model=model, **keys),
        "publish": lambda **keys: pflfe("publish", model, out.with_suffix(".zip"), **keys),
        "ensemble": lambda **keys: pflfe("ensemble", out, other, model, **keys),
        "serve": lambda **keys: pflfe("serve", model=model, store=out, **keys),
        "start": lambda **keys: pflfe("train", "prostate", DATA, out, start_from=model, **ONE_STEP, **keys),
        "adapt": lambda **keys: pflfe("adapt", model, DATA, out, **ONE_STEP, **keys),
        "fine_tune": lambda **keys: pflfe("adapt", model, DATA, out, algorithm="fine_tune", **ONE_STEP, **keys),
    }


@pytest.fixture(autouse=True)
def _no_service(monkeypatch):
    monkeypatch.setattr("pflfe.service.serve.serve", lambda *_: None)
    monkeypatch.delenv(TRUSTED_FOLDERS, raising=False)
    monkeypatch.setattr(sys, "path", sys.path[:])


def assert_all_refuse(pflfe, model, out, words):
    for route in routes(pflfe, model, out).values():
        with pytest.raises(SystemExit, match=words) as refusal:
            route()
        assert str(model) in str(refusal.value) and f"{tempfile.gettempdir()}/pflfe-" not in str(refusal.value)
    with pytest.raises(api.InputError, match=words):
        api.load(model)
    assert not out.with_suffix(".zip").exists() and not list(out.glob("[!.]*"))


@pytest.mark.parametrize("packed", [False, True], ids=["in a run", "as a zip"])
def test_neither_its_place_nor_its_own_keys_give_a_model_trust(pflfe, shared, code, marker, tmp_path, packed):
    for name in (INFERENCE, FINE_TUNE, ADAPT):
        edit(shared / name, code | {"trust": True})
    assert_all_refuse(pflfe, zipped(shared) if packed else shared, tmp_path / "out", "--trust true")
    assert not marker.exists()


@pytest.mark.parametrize("route", ["segment", "ensemble", "start", "fine_tune"])
def test_the_users_own_key_gives_trust(pflfe, shared, marker, tmp_path, route):
    for name in (INFERENCE, FINE_TUNE):
        edit(shared / name, {"norm": f"$__import__('pathlib').Path('{marker}').touch() or 'batch'"})
    routes(pflfe, shared, tmp_path / "out")[route](trust="true")
    assert marker.exists() and any((tmp_path / "out").iterdir())


def test_a_listed_folder_gives_trust_and_its_neighbour_none(site, code, marker, tmp_path, monkeypatch):
    edit(site / INFERENCE, code)
    monkeypatch.setenv(TRUSTED_FOLDERS, str(tmp_path / "rece"))
    with pytest.raises(api.InputError, match=TRUSTED_FOLDERS):
        api.load(site)
    assert not marker.exists()
    monkeypatch.setenv(TRUSTED_FOLDERS, str(tmp_path / "received"))
    for model in (site, zipped(site)):
        api.load(model)
        marker.unlink()


def test_a_recipe_alone_or_one_site_of_a_run_is_vetted_too(pflfe, run, site, code, marker, tmp_path):
    (run / "run.json").write_text("{}")
    edit(run / "shared" / ADAPT, code)
    edit(site / INFERENCE, code)
    for name in ("adapt", "start", "evaluate"):
        with pytest.raises(SystemExit, match="--trust true"):
            routes(pflfe, run, tmp_path / "out")[name]()
    assert not marker.exists()


@pytest.mark.parametrize("text", ["", "{}"])
def test_an_empty_record_beside_a_model_makes_no_run(run, shared, tmp_path, text):
    (run / "run.json").write_text(text)
    assert api.evaluate(shared, DATA)["sites"] and api.publish(shared, tmp_path / "model.zip").is_file()


def test_a_training_config_does_not_stand_in_for_a_model(pflfe, site, code, marker, tmp_path):
    (site / "configs/train.yaml").write_text(yaml.safe_dump(yaml.safe_load((site / INFERENCE).read_text()) | code))
    (site / "models/model.pt").rename(site / "models/encoder.pt")
    with pytest.raises(SystemExit, match=r"model\.zip/models/encoder\.pt"):
        routes(pflfe, zipped(site), tmp_path / "out")["start"]()
    assert not marker.exists()


def test_an_unpacked_model_does_not_stand_in_for_the_task_of_its_name(site, code, marker, tmp_path, monkeypatch):
    model = site.rename(tmp_path / "prostate")
    (model / "configs/train.yaml").write_text(yaml.safe_dump({"extends": "prostate/configs/train.yaml"} | code))
    monkeypatch.chdir(tmp_path)
    assert api.train("prostate", DATA, "out", start_from="prostate", algorithm="fedavg", **ONE_STEP)["sites"]
    assert not marker.exists()


@pytest.mark.parametrize("changed", ["neighbours", "algorithm"])
def test_a_runs_record_is_vetted_as_it_goes_on_or_serves_as_a_preset(run, code, marker, tmp_path, monkeypatch, changed):
    (tmp_path / "theirs.py").write_text(f"open({str(marker)!r}, 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    federation = json.loads((run / "run.json").read_text())["config"]["federation"]
    keys = code if changed == "neighbours" else {"federation": federation | {"algorithm": "theirs.Algorithm"}}
    edit_json(run / "run.json", lambda record: record | {"config": record["config"] | keys | {"trust": True}})
    for folder, preset in ((run, None), (tmp_path / "new", run / "run.json")):
        with pytest.raises(api.InputError, match=r"run\.json.*--trust true"):
            api.train("prostate", STORED / "data", folder, preset=preset)
    assert not marker.exists()


def test_a_record_discards_no_run(run):
    def overwriting(record):
        record["config"]["federation"]["overwrite"] = record["config"]["overwrite"] = True
        return record

    edit_json(run / "run.json", overwriting)
    before = snapshot(run / "sites")
    with pytest.raises(api.InputError, match="another config"):
        api.train("prostate", STORED / "data", run, **ONE_STEP)
    assert snapshot(run / "sites") == before


def test_code_that_the_user_names_too_needs_no_trust(tmp_path):
    keys = TINY | ONE_STEP | {"algorithm": "fedavg", "norm": "$'Batch'.lower()"}
    scores = api.train("prostate", DATA, tmp_path / "run", **keys)
    assert api.train("prostate", DATA, tmp_path / "run", **keys) == scores
    assert api.train("prostate", DATA, tmp_path / "next", start_from=tmp_path / "run", **keys)["sites"]
    with pytest.raises(api.InputError, match="--trust true"):
        api.train("prostate", DATA, tmp_path / "run")
    assert api.train("prostate", DATA, tmp_path / "run", trust=True) == scores


def test_monais_tools_vet_the_model_that_our_hook_opens(site, code, marker, tmp_path, monkeypatch):
    edit(site / INFERENCE, code | {"trust": True})
    edit_json(site / "configs/inference.json", lambda config: config | {"trust": True})
    places = {"input": str(SCAN), "output_dir": str(tmp_path / "out")}
    files = [(site / "configs/inference.json", {}), (PROSTATE / "inference.yaml", {"bundle_root": str(site)})]
    for file, keys in files:
        with pytest.raises(SystemExit, match="--trust true"):
            monai_bundle.run(config_file=str(file), **places, **keys)
    workflow = monai_bundle.ConfigWorkflow(str(files[0][0]), workflow_type="inference", bundle_root=str(site))
    for name in ("network_def", "preprocessing", "inferer"):  # as MONAI Label builds them
        with pytest.raises(RuntimeError) as refusal:
            workflow.parser.get_parsed_content(name)
        assert "--trust true" in str(refusal.value.__cause__)
    assert not marker.exists()
    monai_bundle.run(config_file=str(files[1][0]), **places, **files[1][1], trust=True)
    marker.unlink()
    monkeypatch.setenv(TRUSTED_FOLDERS, str(site))
    assert isinstance(monai_bundle.load(site.name, bundle_dir=site.parent, workflow_type="inference"), torch.nn.Module)


def test_a_models_folder_does_not_become_a_place_to_import_from(site, tmp_path):
    keys = {"bundle_root": str(site), "input": str(SCAN), "output_dir": str(tmp_path / "out")}
    monai_bundle.run(config_file=str(PROSTATE / "inference.yaml"), **keys)
    assert str(site) not in sys.path and list(tmp_path.glob("out/*/result.json"))


@pytest.mark.parametrize("trust", [False, True])
def test_a_model_chooses_no_scan_no_folder_no_psa_and_no_debugger(pflfe, site, tmp_path, capsys, monkeypatch, trust):
    another, config = max((DATA / "images").iterdir()), yaml.safe_load((site / INFERENCE).read_text())
    keys = {"dataset": {"_target_": "monai.data.Dataset", "data": [{"image": str(another)}]}, "psa": 99}
    keys |= {"dataset_dir": str(another), "bundle_root": str(tmp_path), "probabilities": True}
    keys |= {key: config[key] | {"_debug_": True} for key in ("network_def", "evaluator")}
    edit(site / INFERENCE, keys | {"preprocessing::transforms::0::_debug_": True, "evaluator::psa": 99})
    monkeypatch.setattr(sys, "breakpointhook", lambda: pytest.fail("A debugger opened."))
    for name, model in (("theirs", zipped(site)), ("ours", STORED / "finished/sites/north")):
        pflfe("segment", SCAN, model=model, output_dir=tmp_path / name, trust=trust)
    assert snapshot(tmp_path / "theirs").keys() == snapshot(tmp_path / "ours").keys()
    theirs, ours = (json.loads(next(tmp_path.glob(f"{n}/*/result.json")).read_text()) for n in ("theirs", "ours"))
    assert theirs["volume_ml"] == ours["volume_ml"] and not theirs.get("psa")
    assert "'dataset'" in capsys.readouterr().err


@pytest.mark.parametrize("route", ["adapt", "fine_tune", "start"])
def test_a_model_discards_no_finished_run(pflfe, shared, tmp_path, route):
    out = shutil.copytree(STORED / "finished", tmp_path / "out")
    for name in (FINE_TUNE, ADAPT):
        edit(shared / name, {"overwrite": True, "federation::overwrite": True, "+federation": {"trust": True}})
    with pytest.raises(SystemExit, match="another config"):
        routes(pflfe, zipped(shared), out)[route]()
    assert snapshot(out / "sites") == snapshot(STORED / "finished/sites")


def test_a_reference_brings_in_no_key_of_the_users(pflfe, shared, site, tmp_path):
    keys = {"overwrite": True, "fold": 3, "network_def::_requires_": ["@overwrite", "@fold"]}
    for path in (shared / FINE_TUNE, site / INFERENCE):
        edit(path, keys)
    for model, words in ((shared, "refers to 'overwrite'"), (site, "cannot build.*overwrite")):
        with pytest.raises(SystemExit, match=words):
            routes(pflfe, model, tmp_path / "out")["start"]()


def test_a_new_bundle_inherits_no_file_that_monai_would_run(pflfe, shared, marker, tmp_path):
    for name in ("models/model.pt", FINE_TUNE):
        (shared / name).unlink()
    line = f"$open('{marker}', 'w').close()"
    for name in (INFERENCE, "configs/evaluate.yaml"):
        edit(shared / name, {"initialize": [line]})
    with (shared / "configs/logging.conf").open("a") as stream:
        stream.write(f"kwargs={line[1:]} or {{}}\n")
    edit(shared / ADAPT, {"sites": ["nowhere"], "engine": "nvflare", "pretrained": "their/file", "fold": 2})
    routes(pflfe, shared, tmp_path / "out")["adapt"]()
    written = snapshot(tmp_path / "out/sites/north/configs")
    assert Path("logging.conf") in written and not any(str(marker).encode() in text for text in written.values())
    assert json.loads((tmp_path / "out/metrics.json").read_text())["fold"] == 0


def test_a_published_zip_adapts_with_its_encoder_frozen(pflfe, tmp_path, capsys):
    pflfe("adapt", model := STORED / "published.zip", DATA, tmp_path / "out", **ONE_STEP)
    assert f"starts from {model}." in capsys.readouterr().out
    old, new = api.load(model)._model.network.state_dict(), torch.load(tmp_path / "out/sites/north/models/model.pt")
    assert {name.partition(".")[0] for name in old if not torch.equal(old[name], new[name])} == {"decoder"}
    with pytest.raises(SystemExit, match="--start_from"):
        pflfe("adapt", STORED / "finished/sites/north", DATA, tmp_path / "other")


@pytest.mark.parametrize(("route", "keys", "fold"), [("start", {}, 2), ("adapt", {}, 2), ("fine_tune", {"fold": 0}, 0)])
def test_a_model_goes_on_with_the_fold_that_it_never_learned_from(pflfe, shared, tmp_path, route, keys, fold):
    edit_json(shared / "models/model.json", lambda card: card | {"fold": 2})
    routes(pflfe, shared, tmp_path / "out")[route](**keys)
    assert json.loads((tmp_path / "out/metrics.json").read_text())["fold"] == fold


def with_weights(value, ending="weight"):
    def spoil(folder):
        for path in folder.glob("models/*.pt"):
            weights = torch.load(path)
            next(each for name, each in weights.items() if name.endswith(ending)).view(-1)[0] = value
            torch.save(weights, path)

    return spoil


def with_keys(**keys):
    return lambda folder: [edit(folder / name, keys) for name in (INFERENCE, FINE_TUNE, ADAPT)]


def with_text(text):
    return lambda folder: [(folder / name).write_text(text) for name in (INFERENCE, FINE_TUNE, ADAPT)]


ALIASES = "a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
ENDLESS = {"_target_": "SegResNet", "spatial_dims": 2, "blocks_down": [10**9]}


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (with_weights(float("nan")), "NaN"),
        (with_weights(float("inf")), "infinite"),
        (with_weights(-1, "running_var"), "impossible"),
        (with_keys(widths=[4096] * 5), "far larger"),
        (with_keys(image_size=100_000), "exhaust the memory"),
        (with_keys(widths="$[8] * 99999 * 99999"), "exhaust the memory"),
        (with_text(ALIASES), "far larger than any config"),
        (with_text(""), "cut short"),
    ],
    ids=["NaN", "infinity", "variance", "widths", "image_size", "product", "aliases", "empty"],
)
def test_a_damaged_model_is_refused_by_every_route_under_its_zips_name(pflfe, shared, tmp_path, spoil, words):
    for path in shared.glob("models/*.pt"):
        torch.save({name: each.contiguous() for name, each in torch.load(path).items()}, path)
    spoil(shared)
    assert_all_refuse(pflfe, zipped(shared), tmp_path / "out", words)


@pytest.mark.parametrize(
    "keys",
    [
        {"widths": [4, 8, 12]},
        {"norm": "group"},
        {"architecture": "fcn"},
        pytest.param({"network_def": ENDLESS}, marks=pytest.mark.slow),
    ],
    ids=lambda keys: next(iter(keys)),
)
def test_a_network_that_does_not_fit_its_weights_is_refused_even_with_trust(site, keys):
    content = yaml.safe_load((site / INFERENCE).read_text())
    if "network_def" in keys:
        keys = {
            "network_def": ENDLESS | {"_requires_": [f"@{key}" for key in content["network_def"] if key in content]}
        }
    edit(site / INFERENCE, keys)
    with pytest.raises(api.InputError, match=r"model\.zip/models/model\.pt: does not fit"):
        api.load(zipped(site), trust=True)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("model", lambda _: {}),
        ("model", lambda _: []),
        ("model", lambda card: card | {"site": None}),
        ("model", lambda card: card | {"missing_classes": 3}),
        ("model", lambda card: card | {"test_dice": float("nan")}),
        ("reference", lambda _: {}),
        ("reference", lambda _: {"members": [{}]}),
        ("reference", lambda known: known | {"mean": known["mean"][1:], "spread": known["spread"][1:]}),
        ("reference", lambda known: known | {"spread": [0] * len(known["spread"])}),
        ("reference", lambda known: known | {"usual_distance": float("nan")}),
        ("reference", lambda known: known | {"coarsest_pixel_mm": "wide"}),
        ("reference", lambda known: known | {"neighbours": 10**9}),
    ],
)
def test_a_damaged_card_or_reference_is_refused_on_opening(site, name, change):
    edit_json(site / f"models/{name}.json", change)
    with pytest.raises(api.InputError, match=rf"model\.zip/models/{name}\.json: .*Copy the whole bundle"):
        api.load(zipped(site))


def test_every_stored_model_opens_without_trust_or_a_warning(capsys):
    models = [path.parents[1] for path in ROOT.glob("tests/format*/**/configs/inference.yaml")]
    for model in (*models, STORED / "published.zip"):
        if (model / "models").is_dir() or model.is_file():
            assert api.load(model)._model.card["weights"]
    assert len(models) >= 11 and not capsys.readouterr().err
