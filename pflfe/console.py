"""What the commands print, and how they read a list of names."""

import re
import sys
from collections.abc import Sequence


def names_in(text: str) -> list[str]:
    """Split a,b or [a, b] into names. One with a comma stands in quotes. YAML would read 010 as 8, and refuse @home."""
    inside = text[1:-1] if text.startswith("[") and text.endswith("]") else text
    names = ("".join(parts).strip() for parts in re.findall(r"""\s*(?:'([^']*)'|"([^"]*)"|([^,]+))\s*,?""", inside))
    return [name for name in names if name]


def print_table(rows: Sequence[Sequence[object]]) -> None:
    cells = [[f"{cell:.4f}" if isinstance(cell, float) else str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for first, *others in cells:
        print("  ".join([first.ljust(widths[0]), *map(str.rjust, others, widths[1:])]))


def print_problems(kind: str, messages: Sequence[str]) -> None:
    for message in messages:
        print(f"{kind}: {message}", file=sys.stderr)


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02d}:{seconds:02d}" if minutes >= 60 else f"{minutes}:{seconds:02d}"
