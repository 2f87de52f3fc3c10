"""FedAvg (McMahan et al., AISTATS 2017): every site trains the whole model, and the server averages it."""

from pflfe.algorithms.base import Algorithm


class FedAvg(Algorithm):
    """The base class's defaults, unchanged."""
