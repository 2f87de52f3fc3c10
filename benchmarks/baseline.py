"""FedAvg as a MONAI user writes it: CacheDataset, dictionary transforms and SupervisedTrainer, plain or tuned."""

import copy
import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from monai import transforms
from monai.data import CacheDataset, DataLoader
from monai.engines import SupervisedTrainer
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR
from torch.utils.data import RandomSampler

import transforms as ours
from benchmarks.common import Federation
from pflfe.networks.layout import channels_last, laid_out
from transforms.batch import ONE_IMAGE

BOTH = ("image", "label")


def in_monai(step: Any, shape: Sequence[int]) -> list[Any]:
    """Give MONAI's form of one of a bundle's augmentations. It has none for colours, so those stay ours."""
    across = [0] * (len(shape) - 2)  # nothing moves or blurs across slices
    match step:
        case ours.RandomFlip():
            return [transforms.RandFlipd(BOTH, step.prob, spatial_axis=len(shape) + step.axis)]
        case ours.RandomAffine():
            reach: dict[str, Any] = {"rotate_range": math.radians(step.degrees), "padding_mode": "zeros"}
            reach |= {
                "scale_range": across + [math.log(step.zoom)] * 2,
                "translate_range": across + [step.shift * shape[-1]] * 2,
            }
            return [transforms.RandAffined(BOTH, shape, step.prob, cache_grid=True, **reach)]
        case ours.RandomIntensity():
            scale = transforms.RandScaleIntensityd("image", step.scale, step.prob)
            return [scale, transforms.RandShiftIntensityd("image", step.shift, prob=step.prob)]
        case ours.RandomBlur():
            sigmas = [(0, 0)] * len(across) + [(step.min_sigma, step.max_sigma)] * 2
            return [transforms.RandGaussianSmoothd("image", *sigmas, prob=step.prob)]  # type: ignore[misc, arg-type]
        case ours.RandomBiasField():
            return [transforms.RandBiasFieldd("image", coeff_range=(-0.1, 0.1), prob=step.prob)]
        case ours.RandomGamma():
            return [transforms.RandAdjustContrastd("image", step.prob, (1 / step.gamma, step.gamma))]
        case ours.RandomNoise():
            return [transforms.RandGaussianNoised("image", step.prob, std=step.std)]
    return [_OnOneImage(step)]


class _OnOneImage(transforms.Randomizable):
    def __init__(self, step: Any) -> None:
        self.step = copy.deepcopy(step)

    def __call__(self, sample: dict[str, Any]) -> dict[str, Any]:
        self.step.R = self.R
        return {key: each for key, each in self.step(sample | {ONE_IMAGE: True}).items() if key in BOTH}


class Baseline:
    """MONAI's loop, with the slices, augmentation, loss, optimiser and schedule of `same`.

    `tuned` adds channels-last, the fused optimiser, workers that stay, batches without metadata, and on a GPU bfloat16.
    """

    def __init__(self, same: Federation, network: nn.Module, workers: int, *, tuned: bool) -> None:
        logging.getLogger("ignite.engine").setLevel(logging.WARNING)
        settings, device = same.settings, same.sites[0].device
        self.network = laid_out(copy.deepcopy(network), device) if tuned else copy.deepcopy(network).to(device)
        schedule = same.sites[0].recipe.schedule
        self.trainers, self.schedules, on_gpu = [], [], tuned and device.type == "cuda"
        for site in same.sites:
            batch = site.training.take(np.arange(site.training.count()), torch.device("cpu"))
            # CacheDataset deep-copies each item that it hands out, and a view would bring all the site's slices along.
            items = [{key: batch[key][index].clone() for key in BOTH} for index in range(len(batch["image"]))]
            augmentation = [
                each for step in site.augmentation.steps for each in in_monai(step, batch["image"].shape[2:])
            ]
            ending = [transforms.EnsureTyped(BOTH, track_meta=False)] * tuned
            steps = transforms.Compose([transforms.EnsureTyped(BOTH), *augmentation, *ending])
            dataset = CacheDataset(items, steps.set_random_state(site.seed("baseline")), progress=False)
            sampler = RandomSampler(dataset, num_samples=settings.steps_per_round * settings.batch_size)
            kept: dict[str, Any] = {"persistent_workers": tuned and workers > 0, "pin_memory": on_gpu}
            loader = DataLoader(dataset, workers, batch_size=settings.batch_size, sampler=sampler, **kept)
            own = copy.deepcopy(self.network)
            optimizer = site.recipe.optimizer(own.parameters(), lr=settings.learning_rate, fused=tuned or None)
            self.schedules.append(LambdaLR(optimizer, lambda done: schedule(done / settings.rounds)))
            tuning: dict[str, Any] = {"prepare_batch": _laid_out_batch, "decollate": False, "optim_set_to_none": True}
            tuning |= {"amp": on_gpu, "amp_kwargs": {"dtype": torch.bfloat16}, "non_blocking": on_gpu}
            self.trainers.append(
                SupervisedTrainer(device, 1, loader, own, optimizer, site.recipe.loss, **(tuning if tuned else {}))
            )

    def round(self) -> None:
        for trainer, schedule in zip(self.trainers, self.schedules, strict=True):
            trainer.network.load_state_dict(self.network.state_dict())
            trainer.state.epoch = trainer.state.iteration = 0
            trainer.run()
            schedule.step()
        states = [trainer.network.state_dict() for trainer in self.trainers]
        self.network.load_state_dict({name: sum(state[name] for state in states) / len(states) for name in states[0]})


def _laid_out_batch(batch: dict[str, Tensor], device: torch.device, non_blocking: bool) -> tuple[Tensor, Tensor]:
    image, label = (batch[key].to(device, non_blocking=non_blocking) for key in BOTH)
    return channels_last(image), label
