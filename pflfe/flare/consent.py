"""What a hospital lets leave. It says so to `pflfe join`, and no job can change it."""

from dataclasses import dataclass
from typing import Unpack

from data_prep.errors import InputError
from pflfe.algorithms import Local
from pflfe.config.keys import Settings
from pflfe.flare.messages import Answer
from pflfe.runs.declaration import Federation, masking_obstacle


class Refusal(InputError):
    """The message is for the hospital. The server learns only `reply`."""

    def __init__(self, message: str, **reply: Unpack[Answer]) -> None:
        super().__init__(message)
        self.reply = reply


@dataclass(frozen=True)
class Consent:
    masking: bool | None = None  # False agrees to plain updates, and True rules out even those of personal weights
    personal_weights: bool = False
    survey_patients: int | None = 5  # the fewest behind a figure of a survey; None declines one
    score_patients: int = 3  # the fewest behind a loss or a Dice
    algorithms: list[str] | None = None
    max_steps: int | None = None  # of one run: its rounds times the steps of each
    max_jobs: int | None = None  # the runs of a hospital that stays

    def check_limits(self, settings: Settings, other_jobs: int) -> None:
        steps = settings.rounds * settings.steps_per_round
        for past, cause, flag in (
            (
                self.algorithms and settings.algorithm not in self.algorithms,
                f"is of {settings.algorithm}",
                "allow_algorithms",
            ),
            (steps > (self.max_steps or steps), f"takes {steps} steps", "max_steps"),
            (self.max_jobs and other_jobs >= self.max_jobs, f"would be run number {other_jobs + 1}", "max_jobs"),
        ):
            if past:
                raise Refusal(f"The job {cause}, and was declined. To allow it, change --{flag}.", failure="limit")

    def allows_plain(self, federation: Federation) -> bool:
        """To show personal weights to the other sites is to send them in plain."""
        shows_weights = self.personal_weights and federation.algorithm.reveals_personal_weights
        return self.masking is False or (self.masking is None and shows_weights)

    def check(self, federation: Federation, sites: int) -> None:
        algorithm, settings = federation.algorithm, federation.settings
        if algorithm.reveals_personal_weights and not self.personal_weights:
            raise Refusal(
                f"{settings.algorithm} would show this site's personal weights to the others, and all its updates to "
                "the server, and was refused. Pass --allow_personal_weights true to agree to that.",
                failure="forbidden",
            )
        if settings.secure_aggregation or isinstance(algorithm, Local) or self.allows_plain(federation):
            return
        obstacle = masking_obstacle(algorithm, settings.algorithm, sites)
        raise Refusal(
            f"The job would show this site's updates to the server in plain, and was declined. "
            f"{obstacle or 'The coordinator has turned masking off'}. Ask the coordinator for a masked job, or agree "
            "to plain updates: run this command again with --secure_aggregation false.",
            failure="plain",
        )
