"""From the texts of a command line to values."""

import re
from typing import Any

_OF_A_SCAN = {"series": str}  # a UID such as 1.20 is no number


def given(**options: str) -> dict[str, Any]:
    return {name: text for name, text in options.items() if text}


def listed(**options: str) -> dict[str, list[str]]:
    """Of names or numbers, such as fedavg,pflfe."""
    return {name: re.findall(r"[\w.+-]+", text) for name, text in given(**options).items()}


def parsed(keys: dict[str, str]) -> dict[str, Any]:
    """By each key's type: text stays as it was typed, and the rest is YAML, so that a list or a map can be given."""
    import yaml

    from data_prep.errors import InputError
    from data_prep.schema import from_yaml
    from pflfe.config.keys import TYPES

    values: dict[str, Any] = {}
    for name, text in keys.items():
        kind = None if text in ("null", "~") or text.startswith("$") else TYPES.get(name, _OF_A_SCAN.get(name))
        try:
            values[name] = (
                text if kind in (str, str | None) else names_in(text) if kind == list[str] | None else from_yaml(text)
            )
        except yaml.YAMLError as error:
            if not text.startswith("@"):
                raise InputError(
                    f"--{name} {text}: cannot be read. Write lists as [1, 2], maps as {{a: 1}}."
                ) from error
            values[name] = text
    return values


def names_in(text: str) -> list[str]:
    """Of one name or a list. YAML would read 010 as 8, and refuse @home."""
    if not (text.startswith("[") and text.endswith("]")):
        return [text]
    return ["".join(parts).strip() for parts in re.findall(r"""\s*(?:'([^']*)'|"([^"]*)"|([^,]+))\s*,?""", text[1:-1])]
