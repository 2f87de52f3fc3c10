"""Every page is rendered here, so that users' text stays text in all of them."""

from functools import cache
from importlib.resources import files

import jinja2


@cache
def template(package: str, name: str) -> jinja2.Template:
    return jinja2.Template(files(package).joinpath(name).read_text(encoding="utf-8"), autoescape=True)
