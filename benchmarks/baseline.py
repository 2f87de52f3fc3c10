"""FedAvg as a MONAI user writes it from the tutorials: CacheDataset, dictionary transforms and SupervisedTrainer."""

import copy
import logging
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from monai import transforms
from monai.data import CacheDataset, DataLoader
from monai.engines import SupervisedTrainer
from monai.networks.nets import UNet
from torch.optim.lr_scheduler import PolynomialLR
from torch.utils.data import RandomSampler

from benchmarks.common import Federation

BOTH = ("image", "label")


def unet_arguments(channels: int) -> dict[str, Any]:
    return {
        "spatial_dims": 2,
        "in_channels": channels,
        "out_channels": 1,
        "channels": [16, 32, 64, 128, 256],
        "strides": [2, 2, 2, 2],
        "num_res_units": 2,
        "norm": "batch",
    }


def common_augmentation(size: int) -> list[transforms.Transform]:
    """MONAI's forms of the flip, affine, intensity and blur of the prostate bundle."""
    sigma = (0.1, size / 128)
    reach = {"rotate_range": math.radians(15), "scale_range": (0.26, 0.26), "translate_range": (0.08 * size,) * 2}
    return [
        transforms.RandFlipd(BOTH, prob=0.5, spatial_axis=1),
        transforms.RandAffined(BOTH, (size, size), prob=1.0, padding_mode="zeros", cache_grid=True, **reach),  # type: ignore[arg-type]
        transforms.RandScaleIntensityd("image", 0.25, prob=1.0),
        transforms.RandShiftIntensityd("image", 0.25, prob=1.0),
        transforms.RandGaussianSmoothd("image", sigma, sigma, prob=0.2),
    ]


def full_augmentation(size: int) -> list[transforms.Transform]:
    """With the rest of the prostate bundle's: bias field, gamma and noise."""
    return [
        *common_augmentation(size),
        transforms.RandBiasFieldd("image", coeff_range=(-0.1, 0.1), prob=0.3),
        transforms.RandAdjustContrastd("image", prob=0.3, gamma=(1 / 1.5, 1.5)),
        transforms.RandGaussianNoised("image", prob=0.2, std=0.15),
    ]


class Baseline:
    """Takes the slices, loss, learning rate and schedule of `ours`, so that only the loop and the network differ."""

    def __init__(
        self,
        ours: Federation,
        augmentation: Sequence[transforms.Transform],
        workers: int,
        make_optimizer: Callable[..., torch.optim.Optimizer],
    ) -> None:
        logging.getLogger("ignite.engine").setLevel(logging.WARNING)
        settings = ours.settings
        torch.manual_seed(settings.seed)
        self.network = UNet(**unet_arguments(ours.sites[0].example().shape[1]))
        self.trainers, self.schedules = [], []
        for site in ours.sites:
            batch = site.training.take(np.arange(site.training.count()), site.device)
            items = [dict(zip(BOTH, pair, strict=True)) for pair in zip(batch["image"], batch["label"], strict=True)]
            steps = transforms.Compose([transforms.EnsureTyped(BOTH), *copy.deepcopy(augmentation)])
            dataset = CacheDataset(items, steps.set_random_state(site.seed("baseline")), progress=False)
            sampler = RandomSampler(dataset, num_samples=settings.steps_per_round * settings.batch_size)
            loader = DataLoader(
                dataset, workers, batch_size=settings.batch_size, sampler=sampler, persistent_workers=workers > 0
            )
            network = copy.deepcopy(self.network)
            optimizer = make_optimizer(network.parameters(), lr=settings.learning_rate)
            self.schedules.append(PolynomialLR(optimizer, settings.rounds, settings.decay_power))
            self.trainers.append(
                SupervisedTrainer(torch.device("cpu"), 1, loader, network, optimizer, site.recipe.loss)
            )

    def round(self) -> None:
        for trainer, schedule in zip(self.trainers, self.schedules, strict=True):
            trainer.network.load_state_dict(self.network.state_dict())
            trainer.state.epoch = trainer.state.iteration = 0
            trainer.run()
            schedule.step()
        states = [trainer.network.state_dict() for trainer in self.trainers]
        self.network.load_state_dict({name: sum(state[name] for state in states) / len(states) for name in states[0]})
