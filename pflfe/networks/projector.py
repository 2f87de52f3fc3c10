"""The projector of pFLFE's feature enhancement."""

from torch import Tensor, nn

OUTPUT_WIDTH = 256


class Projector(nn.Module):
    """The paper's layers, on the global average of the encoder's deepest feature."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(inputs, hidden), nn.BatchNorm1d(hidden), nn.ReLU(), nn.Linear(hidden, OUTPUT_WIDTH), nn.ReLU()
        )

    def forward(self, features: list[Tensor]) -> Tensor:
        return self.layers(features[-1].mean((2, 3)))
