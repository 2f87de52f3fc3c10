import shutil
import subprocess
import zipfile

import pytest

from tests.support import ROOT, TINY, flags, python, write_site


@pytest.mark.parametrize("words", [["--help"], ["prep", "prostate", "site", "out"]])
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
