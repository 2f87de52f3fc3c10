"""The plot of docs/comparison.md: each method on the prostate, with its sites."""

from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.study.experiments import FOLDS, TABLES
from benchmarks.study.tables import by_fold, by_site, estimate

_METHODS = {
    "centralized": "All images pooled",
    "pflfe_plus": "pflfe_plus (the default)",
    "fedavg": "FedAvg",
    "pflfe": "pFLFE (the paper's)",
    "fedper": "FedPer",
    "local": "Each site alone",
}


def draw(path: Path) -> None:
    figure = Figure(figsize=(7.5, 3.2), layout="constrained")
    axes, shown = figure.subplots(), {}
    scored = {row.method: by_fold(row) for row in TABLES["prostate"][0] if row.method in _METHODS}
    # Folds differ by more than methods do.
    common = [fold for fold in FOLDS if all(fold in own for own in scored.values() if own)]
    for place, method in enumerate(_METHODS):
        if records := [record for fold in common for record in scored[method].get(fold, ())]:
            found = estimate(records)
            axes.plot(found.interval or (), [place, place], "k", linewidth=1.2)
            shown["Mean, with its 95% interval"] = axes.plot(found.mean or 0, place, "ko")[0]
            for number, (site, dice) in enumerate(by_site(records).items()):
                shown[site] = axes.plot(dice, place + 0.25, f"C{number}{'sv^D'[number]}", markersize=4)[0]
    axes.set_yticks(range(len(_METHODS)), _METHODS.values())
    axes.set(xlabel=f"Test Dice of the prostate, over {len(common)} fold(s)", ylim=(len(_METHODS) - 0.4, -0.5))
    axes.grid(axis="x", alpha=0.3)
    figure.legend(shown.values(), shown, loc="outside upper center", ncols=len(shown), frameon=False, fontsize="small")
    figure.savefig(path, dpi=110)
