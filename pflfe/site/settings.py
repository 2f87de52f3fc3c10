"""The keys of train.yaml that the federation itself reads."""

from dataclasses import dataclass
from typing import Literal

from data_prep.errors import InputError
from data_prep.schema import at_least, fraction
from data_prep.task import Task

FEWEST_IN_A_SUM = 3  # of two, each could subtract its own update
GO_PLAIN = "Or send plain updates, if every hospital agrees: --secure_aggregation false, there and here."


@dataclass(frozen=True)
class Settings:
    task: Task
    rounds: int
    steps_per_round: int
    learning_rate: float
    algorithm: str = "pflfe"
    batch_size: int = 8
    encoder_rate_factor: float = 1.0
    decay_power: float = 0.9
    site_weights: Literal["images", "equal"] = "images"
    neighbours: int = 0
    patch_size: list[int] | None = None  # slices, rows and columns, for a 3D network
    foreground_share: float = 0.67
    pretrained: str | None = None
    encoder_weights: str | None = None
    start_from: str | None = None
    personal_layers: list[str] | None = None
    finetune_epochs: int = 0
    finetune_learning_rate: float | None = None
    sites: list[str] | None = None
    min_sites: int | None = None
    secure_aggregation: bool | None = None  # by default on across hospitals, and off on one machine
    labelled_patients: int | None = None
    fold: int = 0
    seed: int = 0
    validate_every: int = 10
    device: str = "auto"
    engine: Literal["local", "nvflare"] = "local"
    mixed_precision: bool = True
    side_by_side: bool = True
    overwrite: bool = False
    cpu_bfloat16: bool = False

    @property
    def fine_tuning_rate(self) -> float:
        return self.learning_rate / 4 if self.finetune_learning_rate is None else self.finetune_learning_rate

    def check_count(self, sites: int) -> None:
        if sites < (self.min_sites or 0):
            raise InputError(f"'min_sites' is {self.min_sites}, and there are {sites} site(s). Lower it.")
        if self.secure_aggregation and sites < FEWEST_IN_A_SUM:
            raise InputError(f"'secure_aggregation' needs {FEWEST_IN_A_SUM} sites, and there are {sites}. Add sites.")

    def __post_init__(self) -> None:
        at_least(1, rounds=self.rounds, steps_per_round=self.steps_per_round, batch_size=self.batch_size)
        if self.patch_size is not None:
            if len(self.patch_size) != 3 or self.task.kind != "volume" or self.neighbours:
                raise InputError("'patch_size' is [slices, rows, columns], for volumes, and needs 'neighbours' of 0.")
            at_least(1, patch_size=min(self.patch_size))
        fraction(foreground_share=self.foreground_share)
        if self.min_sites is not None:
            at_least(1, min_sites=self.min_sites)
            if self.secure_aggregation and self.min_sites < FEWEST_IN_A_SUM:
                raise InputError(f"With masking, 'min_sites' must be at least {FEWEST_IN_A_SUM}. Raise it. {GO_PLAIN}")
        at_least(1, validate_every=self.validate_every)
        at_least(0, labelled_patients=self.labelled_patients or 0)
        at_least(0, learning_rate=self.learning_rate, decay_power=self.decay_power, neighbours=self.neighbours)
        at_least(0, fold=self.fold, seed=self.seed, finetune_epochs=self.finetune_epochs)
        at_least(
            0, encoder_rate_factor=self.encoder_rate_factor, finetune_learning_rate=self.finetune_learning_rate or 0
        )
