"""The table in the paper's shape, as Markdown, CSV and LaTeX."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from data_prep.storage import write_csv, write_text
from pflfe.comparison.results import RowScores
from pflfe.evaluation.bootstrap import interval, resampled_acli
from pflfe.evaluation.measures import TOLERANCE, UNDEFINED

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"} | {sign: f"\\{sign}" for sign in "&%$#_{}"}
_NUMBERS = ("dice_acli", "dice_aimg", "vdice_acli", "acli_low", "acli_high")
_NUMBERS_AFTER = ("difference", "difference_low", "difference_high", "bytes_sent", "steps", "seconds")


@dataclass(frozen=True)
class Table:
    header: list[str]
    cells: list[list[str]]
    csv_header: list[str]
    numbers: list[list[object]]
    caption: str


def build_table(results: Sequence[RowScores], reference: str) -> Table:
    """Differences are to the `reference` method on the same network, or to that network's first row."""
    sites = list(results[0].scores)
    cells: list[list[str]] = []
    numbers: list[list[object]] = []
    for result in results:
        peers = [other for other in results if other.row.architecture == result.row.architecture]
        base = next((other for other in peers if other.row.method == reference), peers[0])
        draws, means = resampled_acli(result.scores), [fmean(result.by_site[site]) for site in sites]
        acli, aimg, variance = result.figures.values()
        bounds = interval(draws)
        difference = (acli - base.figures["dice_acli"], *interval(draws - resampled_acli(base.scores)))
        sent, steps, seconds = map(result.total, ("bytes_sent", "steps", "seconds"))
        names = [result.row.method, result.row.architecture]
        numbers.append(
            [
                *names,
                *means,
                acli,
                aimg,
                variance,
                *bounds,
                *difference,
                "" if result.pools_images else sent,
                steps,
                seconds,
                *(
                    value
                    for figure in result.measures.values()
                    for value in (figure["mean"], *(figure["interval"] or ("", "")))
                ),
            ]
        )
        cells.append([
            *names,
            *(f"{value:.3f}" for value in (*means, acli, aimg)),
            f"{variance:.4f}",
            "{:.3f} to {:.3f}".format(*bounds),
            "reference" if result is base else "{:+.3f} ({:+.3f} to {:+.3f})".format(*difference),
            *(measure.text(figure) for measure, figure in result.measures.items()),
            "images" if result.pools_images else f"{sent / 1e6:.1f}",
            f"{steps:.0f}",
            f"{seconds:.0f}",
        ])  # fmt: skip
    patients = ", ".join(f"{site} {len(results[0].scores[site])}" for site in sites)
    caption = (
        "Test Dice on the scans' own grids. Intervals (95%) and paired differences are of Dice_ACli, by a bootstrap "
        f"over the test patients or sequences of each site ({patients}); they leave out the chance in training itself. "
        f"The other measures are means of the sites' means too. Surface Dice allows {TOLERANCE:g} mm, or pixels in a "
        "picture, and errors of size count without their sign. "
        "MB sent and steps are means per site, and seconds are the training time of one run."
    )
    if len(set(map(frozenset, (classes := results[0].classes).values()))) > 1:
        drawn = "; ".join(f"{site} on {', '.join(classes[site])}" for site in sites)
        caption += f" Each site is scored on the classes that it drew: {drawn}."
    if any(figure["undefined_cases"] for result in results for figure in result.measures.values()):
        caption += f" {UNDEFINED}"
    measures = results[0].measures
    figures = ["Dice_ACli", "Dice_AImg", "VDice_ACli", "Interval", "Difference"]
    figures += [*(measure.title for measure in measures), "MB sent", "Steps", "Seconds"]
    csv_header = ["method", "network", *sites, *_NUMBERS, *_NUMBERS_AFTER]
    csv_header += [measure.key + end for measure in measures for end in ("", "_low", "_high")]
    return Table(["Method", "Network", *sites, *figures], cells, csv_header, numbers, caption)


def write_tables(table: Table, stem: Path) -> None:
    write_csv(stem.with_suffix(".csv"), table.csv_header, table.numbers)
    write_text(stem.with_suffix(".md"), _markdown(table))
    write_text(stem.with_suffix(".tex"), _latex(table))


def _markdown(table: Table) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*\[\]<>|&~$]|\b_|_\b", r"\\\g<0>", text)

    header, *rows = ("| " + " | ".join(map(escaped, row)) + " |" for row in (table.header, *table.cells))
    return "\n".join([header, "|---|---|" + "--:|" * (len(table.header) - 2), *rows, "", escaped(table.caption), ""])


def _latex(table: Table) -> str:
    def escaped(text: str) -> str:
        return text.translate(str.maketrans(_LATEX))

    header, *rows = (" & ".join(map(escaped, row)) + r" \\" for row in (table.header, *table.cells))
    columns = "ll" + "r" * (len(table.header) - 2)
    body = [rf"\begin{{tabular}}{{{columns}}}", r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}"]
    return "\n".join([r"\begin{table}", rf"\caption{{{escaped(table.caption)}}}", *body, r"\end{table}", ""])
