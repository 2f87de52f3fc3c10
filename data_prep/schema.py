"""Check names and types of settings against a dataclass, whether they come from YAML or a command line."""

import copy
import dataclasses
import functools
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import yaml

from data_prep.errors import InputError, last_line, unknown_name
from data_prep.storage import read_text

T = TypeVar("T")
_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_WANTED = {bool: "true or false", int: "a whole number", float: "a number", str: "text", list: "a list"}


class _Loader(yaml.SafeLoader):
    """YAML 1.1 reads 012 as ten, and 1:30 as ninety."""

    def whole_number(self, node: yaml.ScalarNode) -> int | str:
        text = node.value
        return text if ":" in text else int(text.replace("_", ""), 10 if re.fullmatch(r"[-+]?[\d_]+", text) else 0)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.whole_number)


def from_yaml(text: str) -> Any:
    return copy.deepcopy(_parsed(text))


@functools.lru_cache(32)
def _parsed(text: str) -> Any:
    """A run reads the configs that its own extends many times over."""
    return yaml.load(text, _Loader)


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        content = from_yaml(read_text(path))
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        cause = f"line {mark.line + 1}: {getattr(error, 'problem', '')}" if mark else last_line(error)
        raise InputError(f"{path}: is not valid YAML ({cause}). Mend it there.") from error
    if not isinstance(content, dict | None):
        raise InputError(f"{path}: must hold lines of the form 'key: value'.")
    return content or {}


def build(schema: type[T], values: object, where: str = "") -> T:
    if not isinstance(values, Mapping):
        raise InputError(f"'{where}' must be a map of keys to values, not {values!r}.")
    hints = get_type_hints(schema)
    for name in values:
        if name not in hints:
            raise unknown_name(f"{where} key".strip(), name, hints)
    for field in dataclasses.fields(schema):  # type: ignore[arg-type]
        if field.name not in values and field.default is field.default_factory is dataclasses.MISSING:
            raise InputError(f"The {where or 'config'} lacks the key '{field.name}'. Add it.")
    return schema(**{name: convert(value, hints[name], name) for name, value in values.items()})


def convert(value: Any, hint: Any, name: str) -> Any:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (UnionType, Union) and NoneType in arguments:
        absent = value is None or str(value).lower() in ("null", "none")
        return None if absent else convert(value, arguments[0], name)
    if origin is Literal:
        for choice in arguments:
            if bare(choice) == bare(str(value)):
                return choice
        raise unknown_name(name, value, arguments)
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return build(hint, value, name)
    if origin is list:
        return [convert(item, arguments[0], name) for item in (value if isinstance(value, list | tuple) else [value])]
    if origin is dict and isinstance(value, Mapping):
        return {convert(k, arguments[0], name): convert(v, arguments[1], name) for k, v in value.items()}
    if hint is bool and str(value).lower() in _TRUTH:
        return _TRUTH[str(value).lower()]
    if hint is str and type(value) in (str, int, float):
        return str(value)
    if hint in (int, float) and not isinstance(value, bool):
        with suppress(TypeError, ValueError):
            number = float(value)
            if math.isfinite(number) and (hint is float or number.is_integer()):
                return hint(number)
    if hint not in _WANTED and origin is not dict:
        return value
    raise InputError(f"'{name}' must be {_WANTED.get(hint, 'a map of keys to values')}, not {value!r}.")


def bare(choice: str) -> str:
    """So that U-Net, Res-UNet and UNet++ can be written as papers write them."""
    return re.sub(r"[-_ ]", "", choice.lower().replace("+", "p"))


def fraction(**values: float) -> None:
    for name, value in values.items():
        if not 0 <= value <= 1:
            raise InputError(f"'{name}' must lie between 0 and 1, not {value}.")


def at_least(minimum: float, **values: float) -> None:
    for name, value in values.items():
        if value < minimum:
            raise InputError(f"'{name}' must be at least {minimum}, not {value}.")
