"""Every page is rendered here, so that users' text stays text in all of them."""

from importlib.resources import files

import jinja2


def _source(name: str) -> str:
    package, _, file = name.partition("/")
    return files(package).joinpath(file).read_text(encoding="utf-8")


_PAGES = jinja2.Environment(loader=jinja2.FunctionLoader(_source), autoescape=True)


def template(package: str, name: str) -> jinja2.Template:
    """One page takes parts of another as PACKAGE/NAME."""
    return _PAGES.get_template(f"{package}/{name}")
