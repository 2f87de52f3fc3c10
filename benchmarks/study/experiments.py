"""Which runs make up each table of docs/results.md."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pflfe.comparison.plan import Job, Plan, Row

FOLDS = (0, 1, 2)
SITES = {
    "prostate": ("BIDMC", "HK", "RUNMC", "UCL"),
    "polyp": ("CVC-ClinicDB", "CVC-ColonDB", "ETIS", "Kvasir-SEG"),
}
TOO_SMALL = ("ETIS",)  # shown, and left out of the mean
OURS = "pflfe_plus"
_BASELINES = ("local", "centralized", "fedavg_ft", "fedper", "pflfe")
_UNSEEN = ("fedavg", "scaffold", "fedprox", "fedrep", "pflfe", OURS)  # Ditto's common encoder is FedAvg's
_SHORT = {"image_size": 64, "rounds": 30}
_LONG_AND_SMALL = {"image_size": 64, "widths": [16, 32, 64, 128], "rounds": 100, "steps_per_round": 10}


@dataclass(frozen=True)
class Setting:
    """Keys laid over a task's preset. With `tuning`, the patients scored are those that no reported fold tests."""

    task: str
    keys: dict[str, Any] = field(default_factory=dict)
    tuning: bool = False
    preset: str = "cpu"


SETTINGS = {
    "prostate": Setting("prostate"),
    "polyp": Setting("polyp"),
    "short": Setting("prostate", _SHORT),
    "one-mask": Setting("prostate", _SHORT | {"labelled_patients": 1}),
    "one-mask-in-full": Setting("prostate", {"labelled_patients": 1}),
    "three-masks": Setting("prostate", _SHORT | {"labelled_patients": 3}),
    "tuning": Setting("prostate", _SHORT, tuning=True),
    "tuning-in-full": Setting("prostate", tuning=True),
    "descendants": Setting("prostate", tuning=True),
    "descendants-one-mask": Setting("prostate", {"labelled_patients": 1}, tuning=True),
    "paper-preset": Setting("prostate", _LONG_AND_SMALL, tuning=True, preset="paper"),
    "short-polyp": Setting("polyp", {"image_size": 64, "rounds": 10, "steps_per_round": 10, "validate_every": 10}),
}


def setting_of(job: Job) -> Setting:
    return SETTINGS[job.name.partition("/")[0]]


def _within(setting: str, rows: Sequence[Row]) -> list[Row]:
    def moved(job: Job) -> Job:
        return replace(job, name=f"{setting}/{job.name}", after=job.after and moved(job.after))

    return [replace(row, jobs=list(map(moved, row.jobs))) for row in rows]


def _methods(setting: str, algorithms: Sequence[str], folds: Sequence[int] = FOLDS) -> list[Row]:
    return _within(setting, Plan(["unet"], [0], folds).federations(algorithms))


def _changed(label: str, algorithm: str, setting: str = "tuning", **keys: Any) -> Row:
    name = "-".join([algorithm.rpartition(".")[2], *(f"{key}-{value}" for key, value in keys.items())])
    return Row(label, "unet", [Job(f"{setting}/{name}", {"algorithm": algorithm, "fold": 0, **keys})])


def _readings_of_pflfe() -> list[Row]:
    variants = "benchmarks.study.variants"
    return [
        *_methods("tuning", ["pflfe", "fedper"], [0]),
        _changed("another seed", "pflfe", seed=1),
        _changed("rate 0.00001", "pflfe", enhance_learning_rate=1e-5),
        _changed("rate 0.001", "pflfe", enhance_learning_rate=1e-3),
        _changed("5 steps", "pflfe", enhance_steps=5),
        _changed("tau 0.5", "pflfe", tau=0.5),
        _changed("group normalisation", "pflfe", norm="group"),
        _changed("a predictor", f"{variants}.Predictor"),
        _changed("no last ReLU", f"{variants}.NoLastReLU"),
        _changed("a shared projector", f"{variants}.SharedProjector"),
        _changed("all levels projected", f"{variants}.AllLevels"),
        _changed("enhancement last", f"{variants}.EnhanceLast"),
    ]


def _ablation() -> list[Row]:
    return [
        *_methods("tuning", [OURS, "fedavg", "fedavg_ft", "pflfe"], [0]),
        _changed("no momentum", OURS, round_momentum=0),
        _changed("no personal memory", OURS, personal_memory=0),
        _changed("one mask a site", OURS, labelled_patients=1),
        _changed("one mask a site, an early teacher", OURS, labelled_patients=1, teach_after=0.25),
        _changed("one mask a site, no teacher", OURS, labelled_patients=1, teach_after=1),
    ]


def _at_the_full_budget() -> list[Row]:
    return [
        *_methods("tuning-in-full", ["fedavg", "fedavg_ft", "scaffold_ft", "pflfe", OURS], [0]),
        _changed("no momentum", OURS, "tuning-in-full", round_momentum=0),
        _changed("twice the rounds", OURS, "tuning-in-full", rounds=160),
    ]


def _descendants(setting: str) -> list[Row]:
    """Each with two seeds."""
    module, finest = "benchmarks.study.descendants", {"personal_layers": ["decoder.joins.3", "decoder.head"]}
    forms: dict[str, dict[str, Any]] = {
        OURS: {"algorithm": OURS},
        "with a projector": {"algorithm": f"{module}.Projected"},
        "with a private level": {"algorithm": f"{module}.Private", **finest},
        "with both": {"algorithm": f"{module}.Projected", **finest},
        "with a projector and a private head": {
            "algorithm": f"{module}.Projected",
            "personal_layers": ["decoder.head"],
        },
    }

    def job(label: str, seed: int) -> Job:
        return Job(f"{setting}/{label.replace(' ', '-')}-seed{seed}", {"fold": 0, "seed": seed, **forms[label]})

    return [Row(label, "unet", [job(label, seed) for seed in (0, 1)]) for label in forms]


def _unseen(setting: str) -> list[Row]:
    """With a frozen encoder."""
    rows = Plan(["unet"], [0], [0]).unseen(_UNSEEN, SITES[SETTINGS[setting].task])
    skipped = tuple(f"-adapted-to-{site}" for site in TOO_SMALL)
    kept = [replace(row, jobs=[job for job in row.jobs if not job.name.endswith(skipped)]) for row in rows]
    return _within(setting, [row for row in kept if "," not in row.method])


def _joining_later() -> list[Row]:
    rows = [row for row in Plan(["unet"], [0], [0]).unseen([OURS], SITES["prostate"]) if row.method != "random encoder"]
    names = {OURS: "frozen encoder"}
    named = [replace(row, method=names.get(row.method, row.method.rpartition(", ")[2])) for row in rows]
    return [*_within("prostate", named), replace(_methods("prostate", [OURS], [0])[0], method="taking part")]


_NETWORKS = Plan(["unet", "fcn", "res_unet", "unetpp"], [0], FOLDS).federations(["pflfe"])
_WITH_FEW_MASKS = ("local", "fedavg", "fedavg_ft", "pflfe", OURS)
# The rows of each table, and the one that differences are taken to.
TABLES: dict[str, tuple[list[Row], str]] = {
    "pflfe-readings": (_readings_of_pflfe(), "pflfe"),
    "ablation": (_ablation(), OURS),
    "paper-preset": (_methods("paper-preset", ["pflfe", "fedper"], [0]), "pflfe"),
    "default": (_at_the_full_budget(), OURS),
    "descendants": (_descendants("descendants"), OURS),
    "descendants-one-mask": (_descendants("descendants-one-mask"), OURS),
    "prostate": (_methods("prostate", [*_BASELINES, "fedavg", OURS]), OURS),
    "polyp": ([*_methods("polyp", _BASELINES, [0]), *_methods("polyp", ["fedavg", OURS])], OURS),
    "all-methods": (_methods("short", []), OURS),
    "one-mask-in-full": (_methods("one-mask-in-full", _WITH_FEW_MASKS), OURS),
    "one-mask": (_methods("one-mask", _WITH_FEW_MASKS), OURS),
    "three-masks": (_methods("three-masks", _WITH_FEW_MASKS), OURS),
    "networks": (_within("short", [replace(row, method=row.architecture) for row in _NETWORKS]), "unet"),
    "joining-later": (_joining_later(), "local"),
    "unseen-prostate": (_unseen("short"), "fedrep"),
    "unseen-polyp": (_unseen("short-polyp"), "fedrep"),
}
