"""The one plot of docs/comparison.md: the main methods on the prostate with one look, with all masks and with one."""

from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.study.experiments import TABLES
from benchmarks.study.scores import stored
from benchmarks.study.tables import estimate

_SERIES = {"one-look": ("All masks", "o", -0.13), "one-mask-in-full": ("One mask a site", "s", 0.13)}
_METHODS = {
    "centralized": "All images pooled",
    "pflfe_plus": "pflfe_plus (the default)",
    "fedavg_ft": "FedAvg, fine-tuned",
    "fedavg": "FedAvg",
    "pflfe": "pFLFE (the paper's)",
    "fedper": "FedPer",
    "local": "Each site alone",
}


def draw(path: Path) -> None:
    figure = Figure(figsize=(7.5, 3.6), layout="constrained")
    axes = figure.subplots()
    for colour, (table, (label, marker, offset)) in enumerate(_SERIES.items()):
        for row in TABLES[table][0]:
            records = list(filter(None, map(stored, row.jobs)))
            if row.method in _METHODS and len(records) == len(row.jobs):
                found, place = estimate(records), list(_METHODS).index(row.method) + offset
                axes.plot(found.interval or (), [place, place], f"C{colour}", linewidth=1.2)
                axes.plot(found.mean or 0, place, f"C{colour}{marker}", label=label)
                label = ""
    axes.set_yticks(range(len(_METHODS)), _METHODS.values())
    axes.set(xlabel="Prostate Dice, the mean of four sites, with its 95% interval", ylim=(len(_METHODS) - 0.5, -0.5))
    axes.grid(axis="x", alpha=0.3)
    axes.legend(loc="upper left")
    figure.savefig(path, dpi=110)
