"""A bundle's config, checked. MONAI itself accepts a mistyped key or a quoted number in silence."""

import copy
import inspect
import pydoc
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar, get_type_hints

from monai.bundle import ConfigParser
from monai.bundle.utils import merge_kv

from data_prep.errors import InputError, explained, unknown_name
from data_prep.schema import build, convert
from pflfe.config.keys import keys_of

T = TypeVar("T")
RECORD, PRESET = "run.json", "_preset_"  # the second is the key that names the bundle's preset
OPEN = "_open_"  # the keys that a plan has yet to choose
_OUR_PACKAGES = ("pflfe.", "transforms.")
UNRECORDED = ("initialize", "run", "bundle_root")


class Config:
    def __init__(self, content: Mapping[str, Any], root: Path = Path()) -> None:
        self.content: dict[str, Any] = copy.deepcopy({key: value for key, value in content.items() if key != "_meta_"})
        self.root = root
        self.given: dict[str, Any] = {}  # by the user, in order; the rest are defaults

    def give(self, keys: Mapping[str, Any]) -> None:
        self.override(keys)
        self.given |= keys

    def override(self, keys: Mapping[str, Any]) -> None:
        parser = ConfigParser({})
        parser.set(self.content)
        for key, value in keys.items():
            try:
                merge_kv(parser, str(key), _as_text(value) if isinstance(value, Path) else copy.deepcopy(value))
            except (KeyError, IndexError, ValueError) as error:
                raise unknown_name("key", key, _ids(parser.get())) from error
        if OPEN not in keys:
            self.close(keys)

    def close(self, keys: Iterable[str]) -> None:
        """No plan will choose these."""
        taken = {re.split("::|#", str(key).lstrip("+"))[0] for key in keys}
        if left := [key for key in self.content.pop(OPEN, ()) if key not in taken]:
            self.content[OPEN] = left

    def written(self, identifier: str) -> Any:
        """What stands at that id, such as checks::min_dice, or None."""
        return ConfigParser(self.content).get(identifier)

    def check(self, known: Iterable[str]) -> None:
        """Refuse a key that nothing reads, and give plain values the types that their readers declare."""
        allowed = {*known, *UNRECORDED, PRESET, OPEN, "imports", "finalize"}
        referenced = set(references(self.content))
        for key in self.content:
            if key not in allowed and key not in referenced:
                raise unknown_name("key", key, allowed | referenced)
        for key, value in self.content.items():
            for component in _components(value):
                self._check_component(key, component)

    def _check_component(self, key: str, component: dict[str, Any]) -> None:
        name = str(component["_target_"])
        if not name.startswith(_OUR_PACKAGES):
            return
        target: Any = pydoc.locate(name)
        if target is None:
            package = name.rpartition(".")[0]
            others = getattr(pydoc.locate(package), "__all__", ())
            raise unknown_name(f"component in '{key}':", name, (f"{package}.{other}" for other in others))
        parameters = inspect.signature(target).parameters
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        hints = get_type_hints(target.__init__ if inspect.isclass(target) else target, localns={"Config": Config})
        for argument in component:
            if argument.startswith("_"):
                continue
            if argument not in parameters and not takes_any:
                raise unknown_name(f"{name} argument", argument, parameters)
            holder, slot = component, argument
            if isinstance(holder[slot], str) and holder[slot].startswith("@") and holder[slot][1:] in self.content:
                holder, slot = self.content, holder[slot][1:]
            if _is_plain(holder[slot]) and not (holder[slot] is None and "_disabled_" in component):
                holder[slot] = convert(holder[slot], hints.get(argument, Any), slot)

    def section(self, schema: type[T]) -> T:
        """The dataclass whose fields are keys of this config."""
        names = sorted(keys_of(schema))
        section = build(schema, {name: self.get(name) for name in names if name in self.content})
        scalars = {name: getattr(section, name) for name in names if name in self.content}
        self.content |= {
            k: v for k, v in scalars.items() if _is_plain(self.content[k]) and isinstance(v, int | float | str)
        }
        return section

    def get(self, key: str, *, required: bool = True) -> Any:
        """The key's value, with references resolved and components built afresh."""
        if self.content.get(key) is None and not required:
            return None
        if key not in self.content:
            raise InputError(f"{self.root}: the config lacks the key '{key}'. Add it.")
        if _is_plain(self.content[key]):
            return self.content[key]
        return self.build(key, ConfigParser())

    def build(self, key: str, parser: ConfigParser) -> Any:
        """With this parser, which keeps what it built."""
        with explained(f"{self.root}: cannot build '{key}'", "Mend the config."):
            meta = {"_meta_": parser.get("_meta_", {})}
            parser.set(copy.deepcopy(self.content) | meta | {"bundle_root": str(self.root)})
            if isinstance(component := self.content[key], dict):  # so that an error names the id that it is in
                for name in references(component):
                    with explained(f"{self.root}: cannot build '{name}'", "Mend the config."):
                        parser.get_parsed_content(name)
            return parser.get_parsed_content(key)

    def extract(self, keys: Iterable[str]) -> dict[str, Any]:
        """These keys and all that they refer to, in the config's own order."""
        wanted, size = set(keys), 0
        while size < len(wanted):
            size = len(wanted)
            wanted |= set(references([self.content.get(key) for key in wanted]))
        return {key: copy.deepcopy(value) for key, value in self.content.items() if key in wanted}


def _as_text(path: Path) -> str:
    """Which MONAI does not take for a reference, an expression, a macro or null."""
    return str(path) if path.is_absolute() else f"./{path}"


def walk(value: Any) -> Iterator[Any]:
    yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ():
        yield from walk(item)


def _components(value: Any) -> list[dict[str, Any]]:
    return [item for item in walk(value) if isinstance(item, dict) and "_target_" in item]


def _expressions(value: Any) -> list[str]:
    return [item for item in walk(value) if isinstance(item, str) and item.startswith(("@", "$", "%"))]


def references(value: Any) -> Iterator[str]:
    for expression in _expressions(value):
        yield from re.findall(r"(?:@|^%)(\w+)", expression)


def _is_plain(value: Any) -> bool:
    return not _components(value) and not _expressions(value)


def _ids(value: Any, prefix: str = "") -> Iterator[str]:
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield f"{prefix}{key}"
        yield from _ids(item, f"{prefix}{key}::")
