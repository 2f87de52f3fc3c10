"""The `pflfe` command: a thin front on the bundles."""

import functools
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import get_type_hints

import fire

from pflfe import __version__
from pflfe.commands.clinic import accesses, account, reviewed, segment, serve
from pflfe.commands.data import new, phantoms, prep
from pflfe.commands.hospitals import check, federate, join, recipe, server, status, survey
from pflfe.commands.kits import approve, establish, install, provision, remove, request
from pflfe.commands.research import adapt, compare, ensemble, evaluate, plan, publish, score, train
from pflfe.exits import short_errors

COMMANDS: list[Callable[..., None]] = [
    new,
    prep,
    plan,
    train,
    evaluate,
    adapt,
    ensemble,
    compare,
    score,
    publish,
    segment,
    serve,
    account,
    accesses,
    reviewed,
    provision,
    establish,
    request,
    approve,
    install,
    remove,
    server,
    recipe,
    check,
    join,
    survey,
    federate,
    status,
    phantoms,
]


def main(argv: list[str] | None = None) -> None:
    words = sys.argv[1:] if argv is None else argv
    if words == ["--version"]:
        print(f"pflfe {__version__}")
        return
    with short_errors():
        if {"-h", "--help"} & set(words):
            words = [word for word in words[:1] if not word.startswith("-")] + ["--", "--help"]
        elif words:
            _check_names(words)
            words = _joined_lists(words) if words[0] in ("compare", "federate") else words
        # Fire runs a command before it has looked at every word, so let it only collect the call.
        calls: list[Callable[[], None]] = []
        parse, fire.parser.DefaultParseValue = fire.parser.DefaultParseValue, str  # a folder named 2024 stays text
        try:
            fire.Fire({command.__name__: _collected(command, calls) for command in COMMANDS}, words, "pflfe")
        finally:
            fire.parser.DefaultParseValue = parse
        for call in calls:
            call()


def _collected(command: Callable[..., None], calls: list[Callable[[], None]]) -> Callable[..., object]:
    """Each argument gets the type that the command declares."""
    from data_prep.errors import InputError
    from data_prep.schema import convert

    def refuse(*surplus: str) -> None:
        if surplus:
            raise InputError(
                f"{surplus[0]}: is more than `pflfe {command.__name__}` takes. For several files give their folder, "
                "and put a name with spaces in quotes."
            )

    @functools.wraps(command)
    def collect(*arguments: str, **flags: str) -> Callable[..., None]:
        bound, hints = inspect.signature(command).bind(*arguments, **flags), get_type_hints(command)
        for name, text in bound.arguments.items():
            if isinstance(text, str) and hints[name] is not str:  # Fire passes the defaults too
                is_path = hints[name] in (Path, Path | None)
                bound.arguments[name] = Path(text) if is_path else convert(text, hints[name], name)
        calls.append(functools.partial(command, *bound.args, **bound.kwargs))
        return refuse  # Fire calls it with the words that are left

    return collect


def _check_names(words: list[str]) -> None:
    from data_prep.errors import InputError, unknown_name

    commands = {command.__name__: command for command in COMMANDS}
    if words[0] not in commands:
        raise unknown_name("command", words[0], commands)
    parameters = inspect.signature(commands[words[0]]).parameters
    flags = [word[2:].partition("=")[0].replace("-", "_") for word in words if word.startswith("--")]
    for flag in flags:
        if flags.count(flag) > 1:
            raise InputError(f"--{flag} is given more than once. Keep one.")
        if "keys" not in parameters and flag not in parameters:
            raise unknown_name("option", flag, parameters)


def _joined_lists(words: list[str]) -> list[str]:
    """Lets a list be typed with spaces: --algorithms fedavg pflfe."""
    joined: list[str] = []
    for word in words:
        in_list = len(joined) > 5 and joined[-2] in ("--algorithms", "--architectures", "--seeds", "--folds")
        if in_list and not word.startswith("--"):
            joined[-1] += f",{word}"
        else:
            joined.append(word)
    return joined
