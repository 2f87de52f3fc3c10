"""One page with the table, the curves and sample outlines. It needs no network."""

import base64
import io
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

from matplotlib import colormaps
from matplotlib.figure import Figure

from data_prep.storage import write_text
from data_prep.templates import template
from pflfe.comparison.outlines import outline_path
from pflfe.comparison.results import RowScores
from pflfe.comparison.tables import Table

_PANELS = (
    ("round", "validation_dice", "Round", "Validation Dice_ACli"),
    ("megabytes", "validation_dice", "MB sent per site", "Validation Dice_ACli"),
    ("round", "separation", "Round", "Feature separation (our measure)"),
)


def write_page(path: Path, title: str, table: Table, results: Sequence[RowScores], runs: Path) -> None:
    several = len({result.row.architecture for result in results}) > 1
    labels = [result.row.method + (f", {result.row.architecture}" if several else "") for result in results]

    def outline(result: RowScores, site: str) -> str:
        found = next(path for job in result.row.jobs if (path := outline_path(runs / job.name, site)).is_file())
        return base64.b64encode(found.read_bytes()).decode()

    outlines = {site: [outline(result, site) for result in results] for site in results[0].scores}
    page = template("pflfe.comparison", "page.html")
    write_text(
        path, page.render(title=title, table=table, curves=_curves(results, labels), labels=labels, outlines=outlines)
    )


def _curves(results: Sequence[RowScores], labels: Sequence[str]) -> str:
    histories = []
    for result in results:
        sent = accumulate(0 if result.pools_images else row["bytes_sent"] / 1e6 for row in result.rounds)
        histories.append([row | ({"megabytes": mb} if mb else {}) for row, mb in zip(result.rounds, sent, strict=True)])
    panels = [
        panel for panel in _PANELS if any(panel[0] in row and panel[1] in row for rows in histories for row in rows)
    ]
    figure = Figure(figsize=(13, 5.2), layout="constrained")
    for axes, (x, y, xlabel, ylabel) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        for number, rows in enumerate(histories):
            shown = [row for row in rows if x in row and y in row]
            style = {"color": colormaps["tab10"](number % 10), "linestyle": ("-", "--", ":")[number // 10 % 3]}
            axes.plot([row[x] for row in shown], [row[y] for row in shown], marker=".", linewidth=1.2, **style)
        axes.set(xlabel=xlabel, ylabel=ylabel, xscale="log" if x == "megabytes" else "linear")
        axes.grid(alpha=0.3)
    figure.legend(figure.axes[0].lines, labels, loc="outside lower center", ncols=7, frameon=False)
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=110)
    return base64.b64encode(buffer.getvalue()).decode()
