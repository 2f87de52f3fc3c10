"""Carry out the runs, each on its own task and patients."""

import dataclasses
from pathlib import Path

from benchmarks.study.experiments import FOLDS, setting_of
from benchmarks.study.scores import Scores, by_patient, store
from data_prep.sites.datalist import DATALIST, load_site, load_sites
from data_prep.storage import atomic
from pflfe.api import evaluate
from pflfe.comparison.plan import PlannedRun
from pflfe.comparison.runner import Recipes, Runner


class StudyRunner(Runner):
    """Here `data` holds a prepared folder per task."""

    def run(self, job: PlannedRun) -> float:
        setting = setting_of(job)
        data = (self.runs / "tuning-data" if setting.tuning else self.data) / setting.task
        dice = Runner(Recipes(setting.files, setting.keys, self.runs), data).run(job)
        store(job, self.runs, _of_the_absent(self.runs / job.name, data) if setting.scores_the_absent else None)
        return dice


def _of_the_absent(run: Path, data: Path) -> Scores:
    absent = (site for site in load_sites(data) if not (run / "sites" / site.name).is_dir())
    return {
        site.name: by_patient(evaluate(run / "shared", site.folder, split="all")["sites"][site.name]["cases"])
        for site in absent
    }


def write_tuning_data(data: Path, out: Path) -> None:
    """The same sites, scored on the patients that no reported fold tests, and trained on all others."""
    with atomic(out) as scratch:
        for site in load_sites(data):
            (scratch / site.name).mkdir(parents=True)
            for name in ("images", "labels", "ignored", DATALIST):
                (scratch / site.name / name).symlink_to(site.folder.resolve() / name)
            tested = {case.id for fold in FOLDS for case in site.section("test", fold)}
            linked = load_site(scratch / site.name)
            (linked.folder / DATALIST).unlink()
            linked.cases = [
                dataclasses.replace(case, place="training" if case.id in tested else "test") for case in linked.cases
            ]
            linked.save()
