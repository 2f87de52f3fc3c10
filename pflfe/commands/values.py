"""From the texts of a command line to values."""

import re
from typing import Any


def given(**options: str) -> dict[str, Any]:
    return {name: text for name, text in options.items() if text}


def parsed(keys: dict[str, str]) -> dict[str, Any]:
    """Values as YAML, so that a list or a map can be given."""
    import yaml

    from data_prep.errors import InputError
    from data_prep.schema import from_yaml

    values: dict[str, Any] = {}
    for name, text in keys.items():
        if name == "sites" and text not in ("null", "~") and not text.startswith("$["):
            values[name] = _names(text)
            continue
        if name in ("start_from", "psa", "series") and text != "null":
            values[name] = text
            continue
        try:
            values[name] = from_yaml(text)
        except yaml.YAMLError as error:
            if not text.startswith("@"):
                raise InputError(
                    f"--{name} {text}: cannot be read. Write lists as [1, 2], maps as {{a: 1}}."
                ) from error
            values[name] = text
    return values


def _names(text: str) -> list[str]:
    """Of one name or a list. YAML would read 010 as 8, and refuse @home."""
    if not (text.startswith("[") and text.endswith("]")):
        return [text]
    return ["".join(parts).strip() for parts in re.findall(r"""\s*(?:'([^']*)'|"([^"]*)"|([^,]+))\s*,?""", text[1:-1])]
