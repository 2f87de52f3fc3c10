"""Stream a multipart upload to disk, so that neither memory nor open files grow with it."""

import os
from contextlib import ExitStack
from functools import partial
from itertools import chain
from pathlib import Path, PureWindowsPath
from typing import IO

from werkzeug.sansio.multipart import Data, Epilogue, Field, File, MultipartDecoder, NeedData

from data_prep import limits
from data_prep.errors import InputError

_CHUNK = 1 << 16
_LONGEST_FIELD = 100


def receive(stream: IO[bytes], boundary: str, folder: Path) -> dict[str, str]:
    """Files keep their relative paths under `folder`. Returns the other fields."""
    decoder = MultipartDecoder(boundary.encode(), 16 * _CHUNK, max_parts=limits.MAX_FILES)
    fields: dict[str, bytes] = {}
    field, target = "", None
    with ExitStack() as opened:
        for chunk in chain(iter(partial(stream.read, _CHUNK), b""), [None]):
            decoder.receive_data(chunk)
            while not isinstance(event := decoder.next_event(), NeedData):
                if isinstance(event, File | Field):
                    opened.close()
                    named = isinstance(event, File) and event.filename
                    field, target = event.name, opened.enter_context(_create(folder, named)) if named else None
                elif isinstance(event, Data) and target:
                    target.write(event.data)
                elif isinstance(event, Data):
                    fields[field] = (fields.get(field, b"") + event.data)[:_LONGEST_FIELD]
                elif isinstance(event, Epilogue):
                    return {name: value.decode(errors="replace") for name, value in fields.items()}
    raise ValueError("no closing boundary")


def _create(folder: Path, name: str) -> IO[bytes]:
    given = PureWindowsPath(name)  # understands both kinds of slash
    parts = [part for part in given.parts if part not in (given.anchor, "..")]
    if not parts or "\0" in name or len(parts) > 32 or any(len(os.fsencode(part)) > 200 for part in parts):
        raise InputError("A file's name is empty or too long. Rename it, or send a zip.")
    path = folder.joinpath(*parts)
    number = 1
    while path.exists():
        number += 1
        path = path.with_name(f"{number}-{parts[-1]}")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.open("xb")
