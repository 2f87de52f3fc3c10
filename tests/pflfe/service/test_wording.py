"""Each front words a remark for its own user, by its code."""

import ast
import pickle
from pathlib import Path

from data_prep.errors import InputError
from data_prep.remarks import Remark
from pflfe.service.wording import REMEDIES, for_the_page
from tests.support import ROOT

CHOOSE = Remark("choose_series", "/store/1/a.zip: has no T2.", "Choose one with --series NUMBER.", "Found: Smith's T1")


def codes_in(*folders):
    for path in (path for folder in folders for path in (ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node.value


def test_the_terminal_is_told_all_and_the_page_nothing_of_paths_options_or_headers():
    error = pickle.loads(pickle.dumps(InputError(CHOOSE)))
    assert str(error) == "/store/1/a.zip: has no T2. Choose one with --series NUMBER. Found: Smith's T1"
    shown = for_the_page(error.remark, Path("/store/1"), "The upload")
    assert (shown.code, shown) == ("choose_series", "a.zip: has no T2. Drop a study that has one, or choose a series.")


def test_the_page_and_the_manual_know_only_codes_that_exist():
    section = (ROOT / "docs/clinic.md").read_text().partition("| About | Codes |")[2].partition("\n\n")[0]
    documented = section.split("`")[1::2]
    assert len(documented) > 30 and {*REMEDIES, *documented} <= set(codes_in("data_prep", "pflfe/clinic"))
