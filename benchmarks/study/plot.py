"""The one plot of docs/results.md: the main methods on the prostate, with all masks and with one."""

from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.study.experiments import TABLES
from benchmarks.study.scores import stored
from benchmarks.study.tables import estimate

_SERIES = {"All masks": ("o", -0.13), "One mask a site": ("s", 0.13)}
_DEFAULT, _LIGHTER = ("cpu", "cpu-one-mask"), ("prostate", "one-mask-in-full")  # a table for each series
_LINES = {
    "pflfe_plus, default recipe": ("pflfe_plus", _DEFAULT),
    "FedAvg, default recipe": ("fedavg", _DEFAULT),
    "All images pooled": ("centralized", _LIGHTER),
    "pflfe_plus": ("pflfe_plus", _LIGHTER),
    "FedAvg, fine-tuned": ("fedavg_ft", _LIGHTER),
    "FedAvg": ("fedavg", _LIGHTER),
    "pFLFE (the paper's)": ("pflfe", _LIGHTER),
    "FedPer": ("fedper", _LIGHTER),
    "Each site alone": ("local", _LIGHTER),
}


def draw(path: Path) -> None:
    figure = Figure(figsize=(7.5, 4), layout="constrained")
    axes = figure.subplots()
    for series, (label, (marker, offset)) in enumerate(_SERIES.items()):
        for place, (method, tables) in enumerate(_LINES.values()):
            jobs = [job for row in TABLES[tables[series]][0] if row.method == method for job in row.jobs]
            if jobs and len(records := list(filter(None, map(stored, jobs)))) == len(jobs):
                mean, low, high = estimate(records)
                axes.plot([low, high], [place + offset] * 2, f"C{series}", linewidth=1.2)
                axes.plot(mean, place + offset, f"C{series}{marker}", label=label)
                label = ""
    border = sum(tables == _DEFAULT for _, tables in _LINES.values()) - 0.5
    axes.axhline(border, color="grey", linewidth=0.8)
    axes.text(
        0.01, border + 0.1, "Below: the lighter recipe", transform=axes.get_yaxis_transform(), va="top", color="grey"
    )
    axes.set_yticks(range(len(_LINES)), _LINES)
    axes.set(xlabel="Prostate Dice, the mean of four sites, with its 95% interval", ylim=(len(_LINES) - 0.5, -0.5))
    axes.grid(axis="x", alpha=0.3)
    axes.legend(loc="upper left")
    figure.savefig(path, dpi=110)
