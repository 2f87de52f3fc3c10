"""A federation as its config declares it: every component built, and no data opened."""

from dataclasses import fields, replace
from typing import Any

import torch
from torch import nn

from data_prep.errors import InputError, unknown_name
from data_prep.schema import at_least, build
from pflfe.algorithms import Algorithm, FedAvg, find_algorithm
from pflfe.clinic.segmenter import Segmenter
from pflfe.clinic.site_model import clinical_parts
from pflfe.config.content import Config
from pflfe.config.keys import FEWEST_IN_A_SUM, Choices, Settings, keys_of
from pflfe.devices import find_device
from pflfe.networks.layout import spatial_dims
from pflfe.runs.checked import check_training, known_keys
from pflfe.runs.handlers import Handlers
from pflfe.site.aggregation import WeightedMean
from transforms.steps import refuse_leaving_the_label


class Federation:
    def __init__(self, *, config: Config, network: nn.Module, **given: Any) -> None:
        """`given` are its components, and any other key. What is not among them is taken from `config`."""
        known = known_keys(config.content | given) - {"network_def", *keys_of(Choices)}
        for name in given.keys() - known:
            raise unknown_name("argument of 'federation':", name, known)
        keys = {name: config.get(name) for name in config.content if name in known and name not in given} | given
        self.config, self.dataset_dir, self.output_dir = config, keys.get("dataset_dir"), keys.get("output_dir")
        settings = build(Settings, {name: keys[name] for name in keys_of(Settings) & keys.keys()})
        kind = find_algorithm(settings.algorithm)
        self.algorithm = build(kind, {each.name: keys[each.name] for each in fields(kind) if each.name in keys})
        _check_algorithm(self.algorithm, settings)
        find_device(settings.device)
        if not isinstance(network, nn.Module):
            raise InputError("'network_def' must build a torch.nn.Module. Mend its '_target_'.")
        # A bundle may state both keys, so that either kind of network can take the place of its own.
        is_3d = spatial_dims(network) == 3
        self.settings = settings = replace(settings, neighbours=0) if is_3d else replace(settings, patch_size=None)

        def required(name: str) -> Any:
            return keys[name] if name in keys else config.get(name)

        self.network, self.handlers = network, Handlers(keys.get("handlers"), settings.rounds)
        self.loss, self.optimizer, self.schedule = map(required, ("loss", "optimizer", "schedule"))
        self.augmentation = required("augmentation")
        steps = {name: required(name) for name in ("preprocessing", "inferer", "postprocessing")}
        steps |= {name: keys.get(name) for name in ("closer_look", "mirror")}
        self.segmenter = Segmenter(settings.task, neighbours=settings.neighbours, **steps)
        for step in self.segmenter.preprocessing.steps:
            refuse_leaving_the_label("preprocessing", step)
        self.measures, _ = clinical_parts(settings.task, keys.get("measurements"), keys.get("checks"))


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


def _check_algorithm(algorithm: Algorithm, settings: Settings) -> None:
    if settings.finetune_epochs and not isinstance(algorithm, FedAvg):
        raise InputError(
            f"'finetune_epochs' is for global methods such as fedavg, not {settings.algorithm}. Remove it."
        )
    if algorithm.needs_masks and settings.labelled_patients is not None:
        at_least(1, labelled_patients=settings.labelled_patients)
    if settings.engine == "nvflare" and algorithm.pools_images:
        raise InputError(f"{settings.algorithm} pools the sites' images, so it runs in one process only.")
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
