"""Build the sites of a run from its config and prepared data."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

from data_prep.errors import InputError, last_line, unknown_name
from data_prep.progress import in_parallel
from data_prep.scan import Scan
from data_prep.sites.datalist import PreparedCase, PreparedSite, load_sites
from pflfe.algorithms import ALGORITHMS, FINE_TUNED, Algorithm, FedAvg, find_algorithm
from pflfe.clinic.segmenter import Segmenter
from pflfe.config import Config, keys_of
from pflfe.devices import find_device
from pflfe.networks.fast_layers import use_fast_layers
from pflfe.networks.pretrained import load_pretrained
from pflfe.runs.shared_bundle import load_encoder
from pflfe.site.settings import COMPONENTS, NETWORK_KEYS, PATHS, Settings
from pflfe.site.site import Recipe, Site
from pflfe.site.slices import Pooled, SliceFile, Slices, cache_site
from transforms.grid import Sample, as_sample

_FINETUNE_EPOCHS = 10


def read_settings(config: Config) -> tuple[Settings, Algorithm]:
    kind = find_algorithm(str(config.content.get("algorithm", Settings.algorithm)))
    config.check({*NETWORK_KEYS, *COMPONENTS, *PATHS, *keys_of(Settings, kind, *ALGORITHMS.values())})
    if str(config.content.get("algorithm")).endswith(FINE_TUNED):
        config.content.setdefault("finetune_epochs", _FINETUNE_EPOCHS)
    settings = config.section(Settings)
    if settings.finetune_epochs and not issubclass(kind, FedAvg):
        raise InputError(
            f"'finetune_epochs' is for global methods such as fedavg, not {settings.algorithm}. Remove it."
        )
    if settings.engine == "nvflare" and kind.pools_images:
        raise InputError(f"{settings.algorithm} pools the sites' images, so it runs in one process only.")
    find_device(settings.device)
    for other in ALGORITHMS.values():
        config.section(other)  # a wrong value is a slip, whichever algorithm reads it
    return settings, config.section(kind)


def choose_sites(data_dir: Path, settings: Settings) -> list[PreparedSite]:
    found = {site.name: site for site in load_sites(data_dir)}
    for name in settings.sites or ():
        if name not in found:
            raise unknown_name("site", name, found)
    chosen = [site for name, site in found.items() if name in (settings.sites or found)]
    for site in chosen:
        site.check_task(settings.task)
    for split in ("training", "test"):
        if not any(site.section(split, settings.fold) for site in chosen):
            raise InputError(
                f"{data_dir}: has no {split} case with a mask in fold {settings.fold}. "
                "Add masks, or choose another --fold."
            )
    return chosen


def build_recipe(config: Config, settings: Settings, algorithm: Algorithm, names: Sequence[str]) -> Recipe:
    torch.manual_seed(settings.seed)
    network = config.get("network_def")
    if not isinstance(network, nn.Module):
        raise InputError("'network_def' must build a torch.nn.Module. Mend its '_target_'.")
    use_fast_layers(network)
    encoder, decoder = (getattr(network, part, None) for part in ("encoder", "decoder"))
    if isinstance(encoder, nn.Module) and isinstance(decoder, nn.Module):
        if settings.encoder_weights:
            load_encoder(encoder, config.root / settings.encoder_weights)
        elif settings.pretrained:
            load_pretrained(encoder, settings.pretrained)
    elif algorithm.splits_network or settings.pretrained or settings.encoder_weights:
        raise InputError(
            "This run needs a 'network_def' with an `encoder` and a `decoder`. "
            "Wrap your two halves in pflfe.networks.SegmentationNetwork."
        )
    return Recipe(settings, network, config.get("augmentation"), config.get("loss"), config.get("optimizer"), names)


def build_sites(
    recipe: Recipe, algorithm: Algorithm, segmenter: Segmenter, data: Sequence[PreparedSite], cache: Path
) -> list[Site]:
    settings = recipe.settings
    device = find_device(settings.device)
    # A bare "cuda" spreads the sites over all GPUs.
    devices = (
        [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
        if str(device) == "cuda"
        else [device]
    )
    views = partial(_views, segmenter)
    caches = in_parallel(lambda site: cache_site(site, settings, views, cache / site.name), data, "Sites")
    sites = []
    for number, (prepared, slices) in enumerate(zip(data, caches, strict=True)):
        sites.append(Site(prepared.name, recipe, *slices, devices[number % len(devices)]))
        if not number:
            _check_network(sites[0])
        if algorithm.pools_images:
            sites[-1].pooled = Pooled([training for training, _ in caches])
        torch.manual_seed(settings.seed)  # what an algorithm adds starts alike at every site
        algorithm.setup(sites[-1])
        if not sites[-1].has_masks:
            _admit_without_masks(sites[-1], algorithm, prepared.folder)
    return sites


def blank_site(config: Config, names: Sequence[str], scratch: Path) -> Site:
    """A site with one made-up image and no pretraining: it shows which tensors a real one has."""
    settings, algorithm = read_settings(config)
    settings = replace(settings, pretrained=None, encoder_weights=None)
    picture = settings.task.kind == "picture"
    scan = Scan(np.arange(64 * 64 * 3).reshape(64, 64, 3) % 256, None if picture else np.eye(4))
    sample = as_sample(scan, settings.task.regions(np.zeros(scan.shape)))
    files = SliceFile(scratch / "images", np.float16), SliceFile(scratch / "labels", np.uint8)
    slices = Slices(*files, settings.neighbours).fill([[config.get("preprocessing")(sample)]])
    site = Site(names[0], build_recipe(config, settings, algorithm, names), slices, slices, torch.device("cpu"))
    algorithm.setup(site)
    return site


def _views(segmenter: Segmenter, case: PreparedCase) -> list[Sample]:
    scan, labels = case.read()
    sample = as_sample(scan, None if labels is None else segmenter.task.regions(labels))
    closer = (
        segmenter.closer_look and labels is not None and segmenter.closer_look(sample, torch.from_numpy(labels > 0))
    )
    return [segmenter.preprocessing(view) for view in (sample, closer) if view]


def _admit_without_masks(site: Site, algorithm: Algorithm, folder: Path) -> None:
    lack = f"has no masks to train on in fold {site.settings.fold}"
    if not algorithm.works_without_masks(site):
        raise InputError(
            f"{folder}: {lack}, and {site.settings.algorithm} fits a part of each site's model to that site's masks. "
            "Choose an algorithm that shares a whole model, such as pflfe_plus or fedavg, or leave out the site."
        )
    print(f"Site {site.name} {lack}. It gets its model from the others' masks.", flush=True)


def _check_network(site: Site) -> None:
    example = site.example()
    image, label = tuple(example.shape[1:]), (len(site.settings.task.classes), *example.shape[2:])
    try:
        with torch.no_grad():
            output = tuple(site.model.eval()(example).shape[1:])
    except (RuntimeError, ValueError) as error:
        raise InputError(
            f"'network_def' cannot take images of shape {image} ({last_line(error)}). Mend it, or 'image_size'."
        ) from error
    if output != label:
        raise InputError(f"'network_def' turns {image} into {output}, and the task needs {label}: a channel per class.")


def draws_random_numbers(site: Site) -> bool:
    """True for dropout and the like: they share PyTorch's one generator, so such sites must take turns."""
    before = torch.get_rng_state()
    with torch.no_grad():
        copy.deepcopy(site.model).cpu().train()(site.example().cpu().repeat(2, 1, 1, 1))
    return not torch.equal(before, torch.get_rng_state())
