"""From the texts of a command line to values."""

from typing import Any


def given(**options: str) -> dict[str, Any]:
    return {name: text for name, text in options.items() if text}


def parsed(keys: dict[str, str]) -> dict[str, Any]:
    """Values as YAML, so that a list or a map can be given."""
    import yaml

    from data_prep.errors import InputError

    values = {}
    for name, text in keys.items():
        try:
            values[name] = yaml.safe_load(text)
        except yaml.YAMLError as error:
            if not text.startswith("@"):
                raise InputError(
                    f"--{name} {text}: cannot be read. Write lists as [1, 2], maps as {{a: 1}}."
                ) from error
            values[name] = text
    return values
