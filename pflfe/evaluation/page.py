"""An evaluation's folder: its scores, and a page with the tables, the volumes and the worst cases."""

import base64
import io
from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure

from data_prep.errors import InputError
from data_prep.sites.datalist import PreparedCase, load_sites
from data_prep.storage import read_json, write_json, write_text
from data_prep.templates import template
from data_prep.thumbnails import COLOURS, thumbnail
from pflfe.evaluation.case_table import CASES, CaseTable
from pflfe.evaluation.layout import Table
from pflfe.evaluation.measures import Case, measures_for
from pflfe.evaluation.outcomes import EMPTY, cases_of
from pflfe.evaluation.saved_model import SavedModel
from pflfe.evaluation.seen import SEEN
from pflfe.evaluation.tables import COMMON, Metrics, caption_of, models_in, tables_of
from pflfe.recipe.content import RECORD

_METRICS, _PAGE = "metrics.json", "report.html"
_WORST_CASES, _SIDE, _MOST_IN_LEGEND = 4, 288, 10


def check_output(folder: Path) -> None:
    """An earlier evaluation may be replaced, and nothing else."""
    evaluated = (folder / _METRICS).exists() and "split" in read_json(folder / _METRICS)
    if not evaluated and any((folder / name).exists() for name in (RECORD, _METRICS, _PAGE, CASES)):
        raise InputError(f"{folder}: holds a run or other results, which would be replaced. Choose another folder.")


def write_evaluation(metrics: Metrics, models: Mapping[str, SavedModel], data: Path, folder: Path) -> None:
    """`models` are those of `models_in(metrics)`. A site is shown with its own, or else with the common one."""
    scores, shown, worst = models_in(metrics), {}, {}
    for site in load_sites(data):
        name = next(name for name in (site.name, COMMON, *scores) if name in scores)
        if own := cases_of(scores[name]).get(site.name):
            shown[site.name] = own
            prepared = {case.id: case for case in site.cases}
            worst[site.name, name] = [
                {**case, "pictures": _pictures(models[name], prepared[case["id"]], case)} for case in _worst(own)
            ]
    cases = CaseTable.of(
        ({"model": name, "site": site}, scored)
        for name, own in scores.items()
        for site, scored in cases_of(own).items()
    )
    page = template("pflfe.evaluation", "page.html").render(
        metrics=metrics,
        tables=[Table("", rows) for rows in tables_of(metrics)],
        cases=cases,
        caption=caption_of(metrics),
        measures=measures_for(cases_of(next(iter(scores.values())))),
        sizes=_sizes(shown),
        worst=worst,
        seen=SEEN,
    )
    write_json(folder / _METRICS, metrics)
    cases.write(folder / CASES)
    write_text(folder / _PAGE, page)
    print(f"Look at {folder / _PAGE}. Scores: {folder / _METRICS}")


def _worst(cases: list[Case]) -> list[Case]:
    """The lowest Dice, and after those the first false outline in a scan with nothing to find."""
    scored = sorted((case for case in cases if case["dice"] is not None), key=lambda case: case["dice"])
    false = [case for case in cases if case["dice"] is None and _worst_class(case)[0] != EMPTY]
    return [*scored[:_WORST_CASES], *false[:1]]


def _worst_class(case: Case) -> tuple[str, str]:
    """Its outcome and its name."""
    name, scores = min(case["classes"].items(), key=lambda own: (own[1]["outcome"] == EMPTY, own[1]["dice"] or 0))
    return scores["outcome"], name


def _sizes(sites: Mapping[str, list[Case]]) -> str:
    """Predicted against true size, a panel for each class."""
    cases = [case for own in sites.values() for case in own]
    classes = list(dict.fromkeys(target for case in cases for target in case["classes"]))
    unit, size = ("ml", "volume, mL") if "true_ml" in cases[0] else ("pixels", "area, pixels")
    columns = min(len(classes), 3)
    rows = -(-len(classes) // columns)
    figure = Figure(figsize=(4.2 * columns + 1.8, 4.2 * rows), layout="constrained")
    for number, target in enumerate(classes, 1):
        axes = figure.add_subplot(rows, columns, number)
        for own in sites.values():
            drawn = [case["classes"][target] for case in own if target in case["classes"]]
            axes.plot(*([each[f"{side}_{unit}"] for each in drawn] for side in ("true", "predicted")), "o", alpha=0.7)
        span = (0, 1.05 * max(axes.dataLim.x1, axes.dataLim.y1, 1))
        axes.axline((0, 0), slope=1, color="grey", linewidth=0.8)
        axes.set(title=no_formula(target), xlabel=f"Reference {size}", ylabel=f"Predicted {size}", xlim=span, ylim=span)
        axes.set_aspect("equal")
        axes.grid(alpha=0.3)
    if len(sites) <= _MOST_IN_LEGEND:
        figure.legend(
            figure.axes[0].lines[:-1], list(map(no_formula, sites)), loc="outside right center", frameon=False
        )
    return as_png(figure)


def as_png(figure: Figure) -> str:
    """In base64."""
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=110)
    return base64.b64encode(buffer.getvalue()).decode()


def no_formula(text: str) -> str:
    return text.replace("$", r"\$")  # a dollar sign would start a formula


def _pictures(model: SavedModel, case: PreparedCase, scores: Case) -> dict[str, str]:
    """Of the case's worst class, by their captions."""
    scan, labels = case.read()
    assert labels is not None
    target, outlined = _worst_class(scores)[1], case.judged(model.segment(scan).labels)
    truth, predicted = (model.task.regions(each)[model.task.label_of(target) - 1] for each in (labels, outlined))
    views = {f"{target}, where the reference is largest": truth, "where they differ most": truth ^ predicted}
    views = {target: truth} if scan.affine is None else views
    views = views if truth.any() else {f"{target}, falsely outlined": predicted}
    pictures = {}
    for caption, focus in views.items():
        picture = thumbnail(scan, [(truth, COLOURS[0]), (predicted, COLOURS[1])], _SIDE, focus)
        picture.save(buffer := io.BytesIO(), "JPEG", quality=90, subsampling=0)
        pictures[caption] = base64.b64encode(buffer.getvalue()).decode()
    return pictures
