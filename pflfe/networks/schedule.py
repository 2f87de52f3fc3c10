"""How the learning rate falls."""

from data_prep.schema import at_least


class PolynomialDecay:
    """From the share of the run that is done to a factor on the learning rate."""

    def __init__(self, power: float = 0.9) -> None:
        at_least(0, decay_power=power)
        self.power = power

    def __call__(self, progress: float) -> float:
        return (1 - progress) ** self.power
