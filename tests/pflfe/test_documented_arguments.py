"""Whatever a config can name says what each of its arguments is."""

import importlib
import inspect
import re
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs/architecture.md").read_text()
LISTED = re.findall(r"`([\w.]+)`", re.search(r"What a config can name.*?\n(?=\S|\n)", PAGE, re.DOTALL)[0])
WITH_EXAMPLES = ("transforms", "pflfe.networks", "pflfe.looks")
MODULES = [importlib.import_module(name) for name in sorted({*LISTED, *WITH_EXAMPLES})]


def arguments_of(component):
    """Those of a constructor that is inherited from a library are documented there."""
    maker = component.__init__ if inspect.isclass(component) else component
    if not getattr(maker, "__module__", "").startswith(("pflfe.", "transforms.")):
        return set()
    parameters = inspect.signature(component).parameters.values()
    return {each.name for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)}


@pytest.mark.parametrize(
    ("module", "name"),
    [(module, name) for module in MODULES for name in module.__all__],
    ids=lambda each: getattr(each, "__name__", each),
)
def test_each_argument_is_documented_and_none_that_is_gone(module, name):
    component = getattr(module, name)
    summary, _, listed = inspect.cleandoc(component.__doc__ or "").partition("\nArgs:\n")
    documented = dict(re.findall(r"^    (\w+): (.+(?:\n {8}.+)*)", listed, re.MULTILINE))
    assert summary and arguments_of(component) <= documented.keys() <= inspect.signature(component).parameters.keys()
    for argument, text in documented.items() if module.__name__ in WITH_EXAMPLES else ():
        assert re.search(r"such\s+as|^One of|^Either|^With true", text), f"'{argument}' has no example"
