"""The supervised loss."""

from monai.losses import DiceLoss
from torch import Tensor, nn
from torch.nn import functional


class DiceCrossEntropy(nn.Module):
    """Dice plus binary cross-entropy for each class. MONAI's DiceCELoss makes classes compete, and ours may be nested.

    Without `per_image`, Dice is taken over the whole batch, which suits volumes with many empty slices.
    """

    def __init__(self, per_image: bool = False) -> None:
        super().__init__()
        self.dice = DiceLoss(sigmoid=True, batch=not per_image, smooth_nr=1.0, smooth_dr=1.0)

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        logits = logits.float().contiguous()
        return self.dice(logits, target) + functional.binary_cross_entropy_with_logits(logits, target)
