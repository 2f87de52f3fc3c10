"""Which runs make up each table of docs/results.md and docs/comparison.md."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from benchmarks import ONE_LOOK
from data_prep.schema import read_yaml
from pflfe.catalog import BUNDLES, training_configs
from pflfe.comparison.plan import Plan, PlannedRun, Row

FOLDS = (0, 1, 2)
SITES = {
    "prostate": ("BIDMC", "HK", "RUNMC", "UCL"),
    "polyp": ("CVC-ClinicDB", "CVC-ColonDB", "ETIS", "Kvasir-SEG"),
}
TOO_SMALL = ("ETIS",)  # shown, and left out of the mean
OURS = "pflfe_plus"
_BASELINES = ("local", "centralized", "fedavg_ft", "fedper", "pflfe")
_WITH_FEW_MASKS = ("local", "fedavg", "fedavg_ft", "pflfe", OURS)
_UNSEEN = ("fedavg", "scaffold", "fedprox", "fedrep", "pflfe", OURS)  # Ditto's common encoder is FedAvg's
_SHORT = {"image_size": 64, "rounds": 30}
_QUICKER = {"cpu_bfloat16": True}
_ONE_MASK = {"labelled_patients": 1}
_PLAIN = {"projector_weight": 0, "correction_memory": 0, "paste_boxes": False}
_STRONGER = read_yaml(Path(__file__).with_name("stronger.yaml"))
_LONG_AND_SMALL = {"image_size": 64, "widths": [16, 32, 64, 128], "rounds": 100, "steps_per_round": 10}
_WITHOUT: dict[str, dict[str, Any]] = {
    "the whole recipe": {},
    "shading left in": {"preprocessing::transforms::1": {"_target_": "transforms.Standardise", "percentile": 99}},
    "no decoys": {f"augmentation::transforms::{place}::prob": 0 for place in (2, 3)},
    "no change of tissue or texture": {f"augmentation::transforms::{place}::prob": 0 for place in (4, 7)},
    "no larger glands": {"closer_look::enlarge": 1},
}


@dataclass(frozen=True)
class Setting:
    """Keys laid over a task's preset. With `tuning`, the patients scored are those that no reported fold tests."""

    task: str
    keys: dict[str, Any] = field(default_factory=dict)
    tuning: bool = False
    preset: str = "cpu"
    bundle: str | None = None  # by default the task's own
    of_the_common_model: bool = False  # on all patients of the absent sites, or with `tuning` on every site's
    classes: tuple[str, ...] = ()  # these stand in place of the sites

    @property
    def files(self) -> list[Path]:
        return training_configs(self.bundle or self.task, self.preset)


def _one_look(keys: dict[str, Any], *, tuning: bool = False, preset: str = "cpu") -> Setting:
    return Setting("prostate", keys, tuning, preset, ONE_LOOK)


def _plain(keys: dict[str, Any], *, tuning: bool = False) -> Setting:
    """Without the projector, the correction and the pasting of `pflfe_plus`, which no other algorithm reads."""
    return _one_look(_PLAIN | keys, tuning=tuning)


SETTINGS = {
    "cpu": Setting("prostate", _QUICKER),
    "left-out": Setting("prostate", _QUICKER, of_the_common_model=True),
    "zones": Setting("prostate_zones", _QUICKER, classes=("peripheral_zone", "transition_zone")),
    **{
        f"parts-{number}": Setting("prostate", _QUICKER | keys, tuning=True, of_the_common_model=True)
        for number, keys in enumerate(_WITHOUT.values())
    },
    "one-look": _one_look({}),
    "cpu-polyp": Setting("polyp"),
    "full": Setting("prostate", preset="train"),
    "full-polyp": Setting("polyp", preset="train"),
    "one-mask": Setting("prostate", _QUICKER | _ONE_MASK),
    "one-look-one-mask": _one_look(_ONE_MASK),
    "dinov2-tuning": _one_look(read_yaml(Path(__file__).with_name("dinov2.yaml")), tuning=True),
    "stronger": _one_look(_STRONGER),
    "stronger-tuning": _one_look(_STRONGER, tuning=True),
    "stronger-tuning-one-mask": _one_look(_STRONGER | _ONE_MASK | {"paste_boxes": False}, tuning=True),
    "prostate": _plain({}),
    "short": _plain(_SHORT),
    "one-mask-in-full": _plain(_ONE_MASK),
    "three-masks": _plain(_SHORT | {"labelled_patients": 3}),
    "tuning": _plain(_SHORT, tuning=True),
    "tuning-in-full": _plain({}, tuning=True),
    "descendants": _plain({}, tuning=True),
    "descendants-one-mask": _plain(_ONE_MASK, tuning=True),
    "paper-preset": _one_look(_LONG_AND_SMALL, tuning=True, preset=str(BUNDLES / "prostate/configs/paper.yaml")),
    "polyp": Setting("polyp", _PLAIN, preset="cpu_resnet18"),
    "short-polyp": Setting(
        "polyp",
        _PLAIN | {"image_size": 64, "rounds": 10, "steps_per_round": 10, "validate_every": 10},
        preset="cpu_resnet18",
    ),
}


def setting_of(job: PlannedRun) -> Setting:
    return SETTINGS[job.name.partition("/")[0]]


def _within(setting: str, rows: Sequence[Row]) -> list[Row]:
    def moved(job: PlannedRun) -> PlannedRun:
        return replace(job, name=f"{setting}/{job.name}", after=job.after and moved(job.after))

    return [replace(row, jobs=list(map(moved, row.jobs))) for row in rows]


def _methods(setting: str, algorithms: Sequence[str], folds: Sequence[int] = FOLDS) -> list[Row]:
    return _within(setting, Plan(["unet"], [0], folds).federations(algorithms))


def _changed(label: str, algorithm: str, setting: str = "tuning", **keys: Any) -> Row:
    name = "-".join([algorithm.rpartition(".")[2], *(f"{key}-{value}" for key, value in keys.items())])
    return Row(label, "unet", [PlannedRun(f"{setting}/{name}", {"algorithm": algorithm, "fold": 0, **keys})])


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


def _projector(suffix: str = "") -> list[Row]:
    """Each with two seeds."""

    def row(label: str, name: str, **keys: Any) -> Row:
        jobs = [
            PlannedRun(f"{name}-seed{seed}", {"fold": 0, "seed": seed, "algorithm": OURS, **keys}) for seed in (0, 1)
        ]
        return Row(label, "unet", jobs)

    return [
        row("both", f"stronger-tuning{suffix}/{OURS}"),
        row("the correction alone", f"stronger-tuning{suffix}/no-projector", projector_weight=0),
        row("neither, usual augmentation", f"descendants{suffix}/{OURS}"),
    ]


def _main() -> list[Row]:
    rivals = [name for name in (*_BASELINES, "fedavg") if name != "fedavg_ft"]
    return [
        *_methods("cpu", [OURS, *rivals]),
        _named("pflfe_plus at full size", "full", folds=[0]),
        _named("pflfe_plus with one mask a site", "one-mask"),
        _named("pflfe_plus, one 2D look", "one-look"),
    ]


def _parts() -> list[Row]:
    """The two sites without an endorectal coil train, with two seeds."""
    keys = {"algorithm": OURS, "fold": 0, "sites": ["RUNMC", "UCL"]}
    return [
        Row(label, "unet", [PlannedRun(f"parts-{number}/seed{seed}", keys | {"seed": seed}) for seed in (0, 1)])
        for number, label in enumerate(_WITHOUT)
    ]


def _with_one_look() -> list[Row]:
    return [
        *_methods("prostate", [*_BASELINES, "fedavg"]),
        *_methods("one-look", [OURS]),
        _named("pflfe_plus, plain", "prostate"),
        _named("pflfe_plus, stronger augmentation", "stronger"),
    ]


def _one_mask() -> list[Row]:
    return [
        *_methods("one-mask-in-full", [name for name in _WITH_FEW_MASKS if name != OURS]),
        *_methods("one-look-one-mask", [OURS]),
        _named("pflfe_plus, plain", "one-mask-in-full"),
    ]


def _left_out() -> list[Row]:
    (row,) = (row for row in Plan(["unet"], [0], [0]).unseen([OURS], SITES["prostate"]) if row.method == OURS)
    return _within("left-out", [Row("left out", "unet", [job.after for job in row.jobs if job.after])])


def _left_out_with_one_look() -> list[Row]:
    (left_out,) = (
        row for row in Plan(["unet"], [0], [0]).unseen([OURS], SITES["prostate"]) if "unadapted" in row.method
    )
    return [
        _named("taking part", "prostate", folds=[0]),
        *_within("prostate", [replace(left_out, method="left out")]),
        *_within("stronger", [replace(left_out, method="left out, stronger augmentation")]),
    ]


def _named(label: str, setting: str, algorithm: str = OURS, folds: Sequence[int] = FOLDS) -> Row:
    return replace(_methods(setting, [algorithm], folds)[0], method=label)


def _polyps_at_full_size() -> list[Row]:
    return [_named("cpu preset", "cpu-polyp", folds=[0]), _named("full size", "full-polyp", folds=[0])]


def _dinov2_on_the_prostate() -> list[Row]:
    return [_named("plain encoder", "tuning-in-full", folds=[0]), _named("DINOv2", "dinov2-tuning", folds=[0])]


def _encoders() -> list[Row]:
    return [
        _named("DINOv2-small", "cpu-polyp"),
        _named("DINOv2-small, fedavg", "cpu-polyp", "fedavg"),
        _named("ResNet-18", "polyp"),
        _named("ResNet-18, fedavg", "polyp", "fedavg"),
    ]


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
    return [*_within("prostate", named), _named("taking part", "prostate", folds=[0])]


_NETWORKS = Plan(["unet", "fcn", "res_unet", "unetpp"], [0], FOLDS).federations(["pflfe"])
# The rows of each table, and the one that differences are taken to.
TABLES: dict[str, tuple[list[Row], str]] = {
    "pflfe-readings": (_readings_of_pflfe(), "pflfe"),
    "ablation": (_ablation(), OURS),
    "paper-preset": (_methods("paper-preset", ["pflfe", "fedper"], [0]), "pflfe"),
    "default": (_at_the_full_budget(), OURS),
    "projector": (_projector(), "both"),
    "projector-one-mask": (_projector("-one-mask"), "both"),
    "cpu-polyp": (_encoders(), "DINOv2-small"),
    "dinov2-prostate": (_dinov2_on_the_prostate(), "plain encoder"),
    "full-polyp": (_polyps_at_full_size(), "cpu preset"),
    "left-out": (_left_out(), "left out"),
    "zones": (_methods("zones", [OURS]), OURS),
    "parts": (_parts(), "the whole recipe"),
    "left-out-one-look": (_left_out_with_one_look(), "taking part"),
    "prostate": (_main(), OURS),
    "one-look": (_with_one_look(), OURS),
    "polyp": ([*_methods("polyp", _BASELINES, [0]), *_methods("polyp", ["fedavg", OURS])], OURS),
    "all-methods": (_methods("short", []), OURS),
    "one-mask-in-full": (_one_mask(), OURS),
    "three-masks": (_methods("three-masks", _WITH_FEW_MASKS), OURS),
    "networks": (_within("short", [replace(row, method=row.architecture) for row in _NETWORKS]), "unet"),
    "joining-later": (_joining_later(), "local"),
    "unseen-prostate": (_unseen("short"), "fedrep"),
    "unseen-polyp": (_unseen("short-polyp"), "fedrep"),
}
