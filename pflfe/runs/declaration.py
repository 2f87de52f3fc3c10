"""A federation as its config declares it: every component built, and no data opened."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from data_prep.errors import InputError, unknown_name
from data_prep.schema import at_least, build
from pflfe.algorithms import Algorithm, FedAvg, find_algorithm
from pflfe.clinic.segmenter import Segmenter
from pflfe.clinic.site_model import clinical_parts
from pflfe.config import Config, keys_of
from pflfe.devices import find_device
from pflfe.networks.outputs import Loss
from pflfe.runs.handlers import Handlers
from pflfe.runs.keys import argument_names, check_training
from pflfe.site.aggregation import WeightedMean
from pflfe.site.settings import FEWEST_IN_A_SUM, Settings
from transforms.steps import refuse_leaving_the_label


class Federation:
    takes_config_keys = True

    def __init__(
        self,
        *,
        config: Config,
        network: nn.Module,
        loss: Loss,
        optimizer: Callable[..., Optimizer],
        schedule: Callable[[float], float],
        preprocessing: Any,
        augmentation: Any,
        inferer: Any,
        postprocessing: Any,
        closer_look: Any = None,
        mirror: Any = None,
        measurements: Any = None,
        checks: Any = None,
        handlers: Sequence[Any] | None = None,
        dataset_dir: str | None = None,
        output_dir: str | None = None,
        **keys: Any,
    ) -> None:
        """
        Args:
            config: the text of the config, for the run's record and the exported bundles. Nothing trains from it.
            optimizer: makes one from groups of parameters and `lr`.
            schedule: from the share of the run that is done to a factor on the learning rate.
            mirror: for an `inferer` of MONAI's; ours is told itself.
            handlers: MONAI's or Ignite's. They get each round as an epoch.
            keys: the settings, such as `task` and `rounds`, and the algorithm's own keys and components, such as
                `aggregator`, `projector` and `enhancement_loss`.
        """
        self.config, self.dataset_dir, self.output_dir = config, _path(dataset_dir), _path(output_dir)
        self.settings = build(Settings, {key: keys[key] for key in keys_of(Settings) & keys.keys()})
        _check_arguments(keys, config, self.settings)
        kind = find_algorithm(self.settings.algorithm)
        self.algorithm = build(kind, {each.name: keys[each.name] for each in fields(kind) if each.name in keys})
        _check_aggregation(self.algorithm, self.settings)
        if not isinstance(network, nn.Module):
            raise InputError("'network_def' must build a torch.nn.Module. Mend its '_target_'.")
        self.network, self.loss, self.optimizer, self.schedule = network, loss, optimizer, schedule
        self.augmentation, self.handlers = augmentation, Handlers(handlers, self.settings.rounds)
        task, neighbours = self.settings.task, self.settings.neighbours
        self.segmenter = Segmenter(task, preprocessing, inferer, postprocessing, closer_look, neighbours, mirror)
        for step in self.segmenter.preprocessing.steps:
            refuse_leaving_the_label("preprocessing", step)
        self.measures, _ = clinical_parts(task, measurements, checks)


def build_federation(config: Config) -> Any:
    """Whatever the config's `federation` names, with the network drawn from the seed."""
    torch.manual_seed(check_training(config).seed)
    return config.get("federation")


def without_handlers(config: Config) -> Federation:
    """For a process that serves another, or only checks: the handlers belong to the command that was typed."""
    check_training(config)
    quiet = Config(config.content, config.root)
    quiet.content["federation"]["handlers"] = None
    return build_federation(quiet)


def _path(text: str | None) -> Path | None:
    return None if text is None else Path(text)


def _check_arguments(keys: dict[str, Any], config: Config, settings: Settings) -> None:
    kind, known = find_algorithm(settings.algorithm), argument_names(settings.algorithm)
    for key in keys.keys() - known:
        raise unknown_name("argument of 'federation':", key, known)
    for key in (known & config.unreferenced()) - config.content["federation"].keys():
        raise InputError(f"'{key}' does not reach 'federation'. List it there, or run the config's 'initialize' first.")
    if settings.finetune_epochs and not issubclass(kind, FedAvg):
        raise InputError(
            f"'finetune_epochs' is for global methods such as fedavg, not {settings.algorithm}. Remove it."
        )
    if kind.needs_masks and settings.labelled_patients is not None:
        at_least(1, labelled_patients=settings.labelled_patients)
    if settings.engine == "nvflare" and kind.pools_images:
        raise InputError(f"{settings.algorithm} pools the sites' images, so it runs in one process only.")
    find_device(settings.device)


def _check_aggregation(algorithm: Algorithm, settings: Settings) -> None:
    if settings.min_sites and algorithm.needs_every_site:
        raise InputError(
            f"{settings.algorithm} needs every site in every round. Remove 'min_sites', or choose another."
        )
    if settings.secure_aggregation and (obstacle := masking_obstacle(algorithm, settings.algorithm)):
        raise InputError(f"{obstacle}. Choose another, or turn 'secure_aggregation' off.")


def masking_obstacle(algorithm: Algorithm, name: str, sites: int = FEWEST_IN_A_SUM) -> str:
    """Why updates cannot be masked. Empty where they can."""
    if sites < FEWEST_IN_A_SUM:
        return f"With fewer than {FEWEST_IN_A_SUM} sites masking hides nothing, as the sum shows each site's update"
    if type(algorithm).aggregate is not Algorithm.aggregate or algorithm.pools_images:
        return f"The algorithm {name} needs each site's own reply, which masking hides"
    if type(algorithm.aggregator) is not WeightedMean:
        return "This 'aggregator' needs each site's own reply, which masking hides"
    return ""
