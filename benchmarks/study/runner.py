"""Carry out the runs, each on its own task and patients."""

import dataclasses
from functools import partial
from pathlib import Path

from benchmarks.study.experiments import FOLDS, Setting, setting_of
from benchmarks.study.scores import Scores, by_patient, store
from data_prep.sites.datalist import DATALIST, load_site, load_sites
from data_prep.storage import atomic, read_json
from pflfe.api import evaluate
from pflfe.comparison.plan import PlannedRun
from pflfe.comparison.runner import Recipes, Runner


class StudyRunner(Runner):
    """A runner whose `data` holds a prepared folder for each task."""

    def run(self, job: PlannedRun) -> float | None:
        setting = setting_of(job)
        data = (self.runs / "tuning-data" if setting.tuning else self.data) / setting.task
        dice = _OfOneSetting(Recipes(setting.files, setting.keys, self.runs), data, job).run(job)
        store(job, self.runs, None if job.adapts else _scores(self.runs / job.name, data, setting))
        return dice


@dataclasses.dataclass(frozen=True)
class _OfOneSetting(Runner):
    job: PlannedRun

    @property
    def cache(self) -> Path:
        """Each setting has a cache of its own, since settings preprocess the same scans differently."""
        return super().cache / self.job.name.partition("/")[0]


def _scores(run: Path, data: Path, setting: Setting) -> Scores | None:
    """Give a run's scores by class or of its common model, or None if they are simply the test cases' Dice."""
    if setting.classes:
        cases = [case for site in read_json(run / "metrics.json")["sites"].values() for case in site["cases"]]
        return {
            name: by_patient([case | case["classes"][name] for case in cases if name in case["classes"]])
            for name in setting.classes
        }
    if not setting.of_the_common_model:
        return None
    sites = [site for site in load_sites(data) if setting.tuning or not (run / "sites" / site.name).is_dir()]
    scored = partial(evaluate, run / "shared", split="test" if setting.tuning else "all")
    return {site.name: by_patient(scored(site.folder)["sites"][site.name]["cases"]) for site in sites}


def write_tuning_data(data: Path, out: Path) -> None:
    """Write the same sites, with the patients that no reported fold tests as their test set."""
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
