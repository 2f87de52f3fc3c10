"""How well each site's finished model tells its training patients from its test patients, by its Dice on their scans.

python -m benchmarks.membership DATA RUN [RUN ...]

Several runs are pooled, and should be different folds of one recipe.
"""

import argparse
from pathlib import Path

from data_prep.sites.datalist import load_sites
from data_prep.storage import read_json
from pflfe.clinic.site_model import open_model
from pflfe.console import print_table
from pflfe.evaluation.membership import FEWEST, Figure, attack, in_words, pooled
from pflfe.evaluation.scoring import score_case
from pflfe.exits import short_errors


def measure(data: Path, run: Path) -> dict[str, Figure | None]:
    """Run the attack. Training and test cases are both scored anew, as another release may have made the run."""
    metrics, figures = read_json(run / "metrics.json"), {}
    for site in (site for site in load_sites(data) if site.name in metrics["sites"]):
        model = open_model(run / "sites" / site.name)
        scans = {case.group: case for case in site.outlined("test", metrics["fold"])}.values()
        tested = [score_case(model.segment, case, model.task) for case in scans]
        figures[site.name] = attack(model.segment, site.section("training", metrics["fold"]), tested, model.task, 1)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path, nargs="+")
    options = parser.parse_args()
    runs = [measure(options.data, run) for run in options.runs]
    figures = {name: pooled(run.get(name) for run in runs) for name in sorted(set().union(*runs))}
    rows: list[list[object]] = [["site", "training patients", "test patients", "area under the curve"]]
    for name, own in figures.items():
        area = own and "{:.2f} ({:.2f} to {:.2f})".format(own["auc"], *own["interval"])
        rows.append([name, own["training_patients"], own["test_patients"], area] if own else [name, "-", "-", "-"])
    print_table(rows)
    if not all(figures.values()):
        print(f"-: fewer than {FEWEST} patients on one side. They count below.")
    print("All sites.", in_words(pooled(own for run in runs for own in run.values())))


if __name__ == "__main__":
    with short_errors():
        main()
