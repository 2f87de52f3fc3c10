import shutil

import pytest
import torch
from matplotlib.figure import Figure

from data_prep.phantoms import write_phantoms
from data_prep.sites.prepare import prepare
from pflfe.cli import main
from pflfe.federation.checkpoints import Pace
from tests.programs import program
from tests.support import BELIEVED, PROSTATE, TINY, eye, flags, save_picture


@pytest.fixture(scope="session")
def pflfe():
    """The command line, in this process. A failure is a SystemExit that holds the message."""
    return lambda *words, **keys: main([*map(str, words), *flags(keys)])


@pytest.fixture(scope="session")
def phantoms(tmp_path_factory):
    folder = tmp_path_factory.mktemp("phantoms")
    write_phantoms(folder, patients=5)
    return folder


@pytest.fixture(scope="session")
def data(phantoms, tmp_path_factory):
    folder = tmp_path_factory.mktemp("prepared") / "data"
    assert not prepare(PROSTATE, phantoms / "sites", folder).faults
    return folder


@pytest.fixture(scope="session")
def prepared(pflfe, phantoms, data, tmp_path_factory):
    """A site for each bundle."""
    folder = tmp_path_factory.mktemp("pictures")
    for task in ("polyp", "fundus"):
        for seed in range(6):
            picture, labels = eye(seed)
            save_picture(picture, folder / task / f"images/{seed}.png")
            save_picture(labels.clip(max=1 if task == "polyp" else 2), folder / task / f"masks/{seed}.png")
        pflfe("prep", task, folder / task, folder / f"{task}-data")
    pflfe("prep", "prostate_zones", phantoms / "sites/synthetic-a", folder / "prostate_zones-data")
    others = {task: folder / f"{task}-data" for task in ("prostate_zones", "polyp", "fundus")}
    return {"prostate": data / "synthetic-a", **others}


@pytest.fixture(scope="session")
def four_sites(data, tmp_path_factory):
    """The fourth has another's scans, and draws its own batches from them."""
    folder = shutil.copytree(data, tmp_path_factory.mktemp("four") / "data")
    shutil.copytree(data / "synthetic-a", folder / "synthetic-d")
    return folder


@pytest.fixture(scope="session")
def run(pflfe, data, tmp_path_factory):
    """A finished pFLFE run that has learned the phantoms."""
    folder = tmp_path_factory.mktemp("run")
    keys = {"algorithm": "pflfe", "learning_rate": 0.02}
    pflfe("train", "prostate", data, folder, **TINY | keys | {"rounds": 8, "steps_per_round": 16} | BELIEVED)
    return folder


@pytest.fixture
def saving_each_round(monkeypatch):
    monkeypatch.setattr(Pace, "WORK_PER_SAVE", 0)


@pytest.fixture
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def two_sites(pflfe, data, tmp_path_factory):
    """A finished run with a common model, in which synthetic-c took no part."""
    folder = tmp_path_factory.mktemp("two-sites")
    keys = {"rounds": 8, "steps_per_round": 32, "learning_rate": 0.02, "sites": "[synthetic-a, synthetic-b]"}
    pflfe("train", "prostate", data, folder, **TINY | keys | BELIEVED)
    return folder


@pytest.fixture(scope="session", autouse=True)
def _no_plots_of_progress():
    """A plot takes a tenth of a tiny run. Runs in other processes still draw theirs."""

    class Undrawn(Figure):
        def savefig(self, path, **_):
            path.touch()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pflfe.runs.history.Figure", Undrawn)
        yield


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright  # the tests of a GPU machine need no browser

    path = program("chromium")
    with sync_playwright() as playwright:
        yield (browser := playwright.chromium.launch(executable_path=path))
        browser.close()


@pytest.fixture
def page(browser):
    """It notes its `questions`, and answers them as `agreeing` says. An error in a script fails the test."""
    from playwright.sync_api import expect

    page, errors = browser.new_context(viewport={"width": 1280, "height": 800}).new_page(), []
    page.questions, page.agreeing = [], False
    page.on(
        "dialog",
        lambda asked: (page.questions.append(asked.message), asked.accept() if page.agreeing else asked.dismiss()),
    )
    page.on("pageerror", lambda error: errors.append(error))
    expect.set_options(timeout=30_000)
    yield page
    page.context.close()
    assert not errors
