import shutil
import subprocess
import sys
import zipfile

import pytest

from pflfe import api
from pflfe.cli import parse
from pflfe.commands.values import parsed
from tests.support import ROOT, TINY, flags, python, write_site


@pytest.mark.parametrize("words", [["--help"], ["train", "--help"], ["tasks"], ["prep", "prostate", "site", "out"]])
def test_help_and_prep_import_no_torch(tmp_path, words):
    write_site(tmp_path / "site", range(3))
    done = python("-X", "importtime", "-m", "pflfe", *words, cwd=tmp_path)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "fire" in imported and not imported & {"torch", "monai"}


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        (["trian"], "train"),
        (["prep", "prostat", "a", "b"], "prostate"),
        (["prep", "polyp", "a", "b", "--fold=3"], "folds"),
    ],
)
def test_a_mistyped_word_gets_the_nearest_right_one(pflfe, words, hint):
    with pytest.raises(SystemExit, match=f"Did you mean '{hint}'"):
        pflfe(*words)


def test_folders_named_like_numbers_stay_text(pflfe, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_site(tmp_path / "2024", range(3))
    pflfe("prep", "prostate", "2024", "1e3")
    assert (tmp_path / "1e3/2024/datalist.json").is_file()


def test_a_repeated_flag_is_refused(pflfe):
    with pytest.raises(SystemExit, match="--model is given more than once"):
        pflfe("segment", "scan", "--model", "a", "--model=b", output_dir="out")


@pytest.mark.parametrize(
    "words",
    [
        ["segment", "a.nii", "b.nii", "c.nii", "--model", "model", "--output_dir", "out"],
        ["segment", "a.nii", "--model", "model", "--output_dir", "my", "b.nii"],
        ["phantoms", "out", "b.nii"],
    ],
)
def test_a_word_too_many_is_named_before_any_work(pflfe, tmp_path, monkeypatch, words):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match=rf"b\.nii: is more than `pflfe {words[0]}` takes.*give their folder"):
        pflfe(*words)
    assert not any(tmp_path.iterdir())


def test_sites_named_like_numbers_or_references_stay_text(pflfe, data, tmp_path):
    for site, name in zip(sorted(data.glob("synthetic-*")), ("010", "@home", "8"), strict=True):
        shutil.copytree(site, tmp_path / "data" / name)
    pflfe("train", "prostate", tmp_path / "data", tmp_path / "run", sites="[010, @home]", **TINY)
    assert sorted(path.name for path in (tmp_path / "run/sites").iterdir()) == ["010", "@home"]
    (tmp_path / "run/run.json").write_text("{")
    with pytest.raises(SystemExit, match=r"run\.json.*Restore it.*--overwrite"):
        pflfe("train", "prostate", tmp_path / "data", tmp_path / "run", sites="[010, @home]", **TINY)


def test_make_passes_an_awkward_path_on_as_text(tmp_path):
    source = write_site(tmp_path / 'it\'s "a" $(site) `x`', range(3))
    command = ["make", "-o", ".venv/installed", "prep-prostate", f"SOURCE={source}", f"OUT={tmp_path}/my data"]
    subprocess.run(command, cwd=ROOT, check=True, capture_output=True)
    assert (tmp_path / "my data" / source.name / "datalist.json").is_file()


def test_a_users_transforms_file_that_hides_ours_is_named(tmp_path):
    (tmp_path / "transforms.py").write_text("")
    done = python("-m", "pflfe", "train", "prostate", "data", "run", cwd=tmp_path)
    assert done.returncode == 1 and "transforms.py: hides pflfe's own" in done.stderr


@pytest.mark.parametrize(("package", "kind"), [("transforms", "InputError"), ("data_prep", "ImportError")])
def test_the_python_api_names_a_file_that_hides_our_package(tmp_path, package, kind):
    (tmp_path / f"{package}.py").write_text("")
    done = python("-c", "import pflfe; pflfe.load('model')", cwd=tmp_path)
    assert f"{kind}: {tmp_path / package}.py: hides pflfe's own '{package}'" in done.stderr.splitlines()[-1]


def test_tasks_lists_presets_and_folders(pflfe, capsys):
    pflfe("tasks")
    printed = capsys.readouterr().out
    names = [line.partition(":")[0] for line in printed.splitlines() if not line.startswith(" ")]
    assert names == ["fundus", "picture", "polyp", "prostate", "prostate_zones", "volume"]
    assert f"presets: cpu, cpu_resnet18, paper, resnet18\n  folder:  {ROOT / 'bundles/polyp'}\n" in printed


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("segment scan -m model --model other -o out", "--model is given more than once"),
        ("segment scan -o out --model", "--model needs a value"),
        ("segment scan -m -o out", "--model needs a value"),
        ("train prostate data run -x 1", "Unknown option '-x'"),
        ("train prostate data run -- --trace", "Unknown option '--'"),
        ("tasks --all", "Unknown option '--all'"),
        ("trian --help", "Did you mean 'train'"),
    ],
)
def test_a_slip_in_a_flag_gets_one_line(pflfe, words, message):
    with pytest.raises(SystemExit, match=message) as refusal:
        pflfe(*words.split())
    assert len(str(refusal.value).splitlines()) == 1


def test_a_negative_number_is_a_value_and_a_switch_needs_none():
    flags = parse(["prep", "prostate", "a", "b", "--resample-masks", "-i", "-1024", "--skip_bad"]).keywords
    assert flags == {"resample_masks": True, "intercept": "-1024", "skip_bad": True}


@pytest.mark.parametrize(
    ("words", "folders"),
    [
        (["a,b"], ["a", "b"]),
        (["[a, b]"], ["a", "b"]),
        (["x/a", "my b"], ["x/a", "my b"]),
        (["'a,b',c"], ["a,b", "c"]),
        (["Leeds, UK"], ["Leeds, UK"]),
    ],
)
def test_others_takes_a_list_however_it_is_written(pflfe, tmp_path, monkeypatch, words, folders):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "Leeds, UK").mkdir()
    asked = {}
    monkeypatch.setattr(api, "compare", lambda *_, **keys: asked.update(keys))
    pflfe("compare", "prostate", "data", "out", "--others", *words, "-p", "cpu")
    assert asked == {"others": folders, "preset": "cpu"}


def test_keys_that_are_lists_need_no_brackets():
    lists = parsed({"sites": "010,north", "widths": "4,8", "window_hu": "-100,200"})
    assert lists == {"sites": ["010", "north"], "widths": [4, 8], "window_hu": [-100, 200]}


@pytest.mark.parametrize(
    ("flags", "found"),
    [
        (["--algorithm", "mine.Median"], True),
        (["--network_def", "{_target_: mine.Network}"], True),
        (["--preset", "mine.yaml"], True),
        (["--algorithm", "other.Median"], False),
        (["--start_from", "mine.zip", "--trust", "true"], False),
    ],
)
def test_only_the_users_own_words_open_the_working_folder_to_imports(pflfe, tmp_path, monkeypatch, flags, found):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(api, "train", lambda *_, **__: None)
    (tmp_path / "mine.py").write_text("")
    (tmp_path / "mine.yaml").write_text("network_def:\n  _target_: mine.Network")
    pflfe("train", "prostate", "data", "run", *flags)
    assert (str(tmp_path) in sys.path) == found


@pytest.mark.slow
def test_compare_finds_an_algorithm_in_the_working_folder(data, tmp_path):
    (tmp_path / "mine.py").write_text("from pflfe.algorithms import Algorithm\nclass Median(Algorithm): ...")
    words = ["compare", "prostate", data, "out", "-p", "cpu", "--algorithms", "mine.Median", *flags(TINY)]
    done = python("-P", "-m", "pflfe", *words, cwd=tmp_path)  # as the installed command, without this folder's modules
    assert done.returncode == 0, done.stderr
    assert "mine.Median" in (tmp_path / "out/comparison.csv").read_text()


def test_the_wheel_prepares_trains_and_segments_from_any_folder(phantoms, tmp_path):
    leave_out = shutil.ignore_patterns(".*", "*.egg-info", "build", "data", "data-private", "demo", "runs")
    source = shutil.copytree(
        ROOT, tmp_path / "source", ignore=lambda folder, names: leave_out(folder, names) if folder == str(ROOT) else []
    )
    built = python("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, cwd=source)
    assert built.returncode == 0, built.stderr
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "installed")
        packed = set(wheel.namelist())
    for package in ("data_prep", "transforms", "pflfe"):
        files = [path for path in (source / package).rglob("*.*") if path.suffix != ".pyc"]
        assert {path.relative_to(source).as_posix() for path in files} <= packed
    commands = [
        ["prep", "prostate", str(phantoms / "sites/synthetic-a"), "data"],
        ["train", "prostate", "data", "run", "--preset", "cpu", *flags(TINY)],
        ["segment", str(phantoms / "new-scan"), "--model", "run/sites/synthetic-a", "--output_dir", "out"],
    ]
    script = f"import pflfe.catalog, pflfe.cli; print(pflfe.catalog.BUNDLES); list(map(pflfe.cli.main, {commands}))"
    done = python("-c", script, cwd=tmp_path, PYTHONPATH=str(tmp_path / "installed"))
    assert done.stdout.startswith(str(tmp_path / "installed/pflfe/bundles")), done.stderr
    assert (tmp_path / "out/new-scan/mask.nii.gz").is_file(), done.stderr


def test_segment_takes_the_short_flags_of_its_help(pflfe, run, phantoms, tmp_path):
    pflfe("segment", phantoms / "new-scan", "-m", run / "sites/synthetic-b", "-o", tmp_path / "out")
    assert (tmp_path / "out/new-scan/mask.nii.gz").is_file()
