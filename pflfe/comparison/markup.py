"""Tables as Markdown, and as LaTeX that needs no package and fits an A4 article."""

import re
from collections.abc import Sequence

from pflfe.evaluation.layout import Table

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "[": "{[}", "*": "{*}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"} | {sign: f"\\{sign}" for sign in "&%$#_{}"}
_DIGITS_ACROSS, _LINES_DOWN = 89, 36  # of \scriptsize, in 345 by 598 points and under a caption


def markdown(paragraphs: Sequence[str], tables: Sequence[Table]) -> str:
    """The first paragraph leads, and the others follow the tables."""
    blocks = [escaped_markdown(paragraphs[0])]
    for table in tables:
        blocks += [f"## {escaped_markdown(table.title)}", markdown_table(table.rows)]
    return "\n\n".join([*blocks, *map(escaped_markdown, paragraphs[1:])]) + "\n"


def markdown_table(cells: Sequence[Sequence[str]]) -> str:
    header, *rows = ("| " + " | ".join(map(escaped_markdown, row)) + " |" for row in cells)
    return "\n".join([header, "|---|" + "--:|" * len(cells[0][1:]), *rows])


def escaped_markdown(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&~$]|\b_|_\b", r"\\\g<0>", text)


def latex(caption: str, tables: Sequence[Table]) -> str:
    """The first table bears the caption."""
    narrow = (
        Table(table.title, [[re.sub(r"(\([\d.]+) to ", "\\1\u2013", cell) for cell in row] for row in table.rows])
        for table in tables
    )
    parts = [part for table in narrow for part in table.parts(_DIGITS_ACROSS, _LINES_DOWN)]
    return "\n".join(_float(part, "" if number else caption) for number, part in enumerate(parts))


def _float(table: Table, caption: str) -> str:
    def cell(row: int, column: int) -> str:
        lines = [re.sub(r"(?<![\w}])-(?=\d)", "$-$", _escaped(line)) for line in table.lines(row, column)]
        stacked = rf"\begin{{tabular}}[t]{{@{{}}{'r' if column else 'l'}@{{}}}}" + r"\\".join(lines) + r"\end{tabular}"
        return stacked if lines[1:] else lines[0]

    count = len(table.rows[0])
    header, *rows = (" & ".join(cell(row, n) for n in range(count)) + r" \\" for row in range(len(table.rows)))
    return "\n".join([
        r"\begin{table}[htbp]\sloppy",
        rf"\caption{{{_escaped(f'{table.title}. {caption}'.strip())}}}",
        r"\smallskip\centering\scriptsize\setlength{\tabcolsep}{3pt}\renewcommand{\arraystretch}{1.15}",
        rf"\begin{{tabular}}{{l{'r' * (count - 1)}}}",
        *(r"\hline", header, r"\hline", *rows, r"\hline"),
        "\\end{tabular}\n\\end{table}\n",
    ])  # fmt: skip


def _escaped(text: str) -> str:
    return text.translate(str.maketrans(_LATEX))
