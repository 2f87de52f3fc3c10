"""More patients who lack a sequence than a site has."""

from data_prep.errors import InputError
from transforms.batch import Batch, BatchAugmentation


class RandomRepeat(BatchAugmentation):
    """Replace a sequence by a copy of the first, as some archives do for a patient who lacks it.

    A network that has seen only a few such patients relies on the difference between the sequences, and finds nothing.

    Args:
        channels: One of these channels, counted from 1, is replaced, such as [2].
        count: The task has this many channels, such as 2.
        prob: Each image is changed with this probability, such as 0.2.
    """

    in_3d = True

    def __init__(self, channels: list[int], count: int, prob: float = 0.2) -> None:
        super().__init__(prob)
        if not channels or not all(2 <= number <= count for number in channels):
            raise InputError(f"'repeated' needs channels from the second to the last, {count}, not {channels}.")
        self.channels, self.count = channels, count

    def change(self, batch: Batch) -> Batch:
        image = batch["image"].clone()
        for own in image.unflatten(1, (-1, self.count)):  # a 2D network is given each neighbour's channels in turn
            own[:, self.R.choice(self.channels) - 1] = own[:, 0]
        return {"image": image}
