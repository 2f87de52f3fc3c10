"""A picture of each site's first test case, with the true outline and the model's."""

from pathlib import Path
from typing import Any

from data_prep.sites.datalist import load_sites
from data_prep.storage import atomic
from data_prep.thumbnails import COLOURS, thumbnail
from pflfe.clinic.site_model import open_model
from pflfe.runs.folder import RunFolder

_SIDE = 192


def outline_path(run: Path, site: str) -> Path:
    return RunFolder(run).outlines / f"{site}.jpg"


def draw_outlines(run: Path, metrics: dict[str, Any], data: Path) -> None:
    for site in load_sites(data):
        path = outline_path(run, site.name)
        if site.name not in metrics["sites"] or path.is_file():
            continue
        model = open_model(run / "sites" / site.name, {"device": "cpu"})
        scan, labels = site.outlined("test", metrics["fold"])[0].read()
        assert labels is not None
        truth, predicted = model.task.regions(labels), model.task.regions(model.segment(scan))
        outlines = [*((region, COLOURS[0]) for region in truth), *((region, COLOURS[1]) for region in predicted)]
        with atomic(path, durable=False) as scratch:
            thumbnail(scan, outlines, _SIDE).save(scratch, quality=90)
