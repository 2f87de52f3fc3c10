"""Train nnU-Net on the pooled training patients of fold 0 for a budget of processor time, and outline the test ones.

It reads its folders from the environment as it is imported, so this runs as a process of its own.
"""

import argparse
import time
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch
from nnunetv2.experiment_planning import plan_and_preprocess_api as planning
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
from nnunetv2.paths import nnUNet_preprocessed, nnUNet_raw
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from nnunetv2.training.nnUNetTrainer.variants.data_augmentation.nnUNetTrainerNoMirroring import nnUNetTrainerNoMirroring
from torch import Tensor, nn

from benchmarks.peer.dataset import keep_largest, write_dataset
from benchmarks.peer.tasks import CONTESTS, Contest
from data_prep.sites.datalist import PreparedSite, load_sites
from data_prep.storage import atomic, read_json, write_json
from pflfe.devices import has_bfloat16
from pflfe.memory import keep_memory
from pflfe.networks.precision import guard_convolutions

_DATASET, _CPU = "Dataset001_Pooled", torch.device("cpu")
_CONFIGURATIONS = {"volume": "3d_fullres", "picture": "2d"}
_SAVE_EVERY = 120  # seconds


def plan(sites: list[PreparedSite], contest: Contest) -> None:
    write_dataset(sites, Path(nnUNet_raw, _DATASET), contest.modality)
    planning.extract_fingerprints([1], num_processes=1, verbose=False)
    name = planning.plan_experiments(
        [1], gpu_memory_target_in_gb=contest.gigabytes, overwrite_target_spacing=contest.spacing
    )
    planning.preprocess([1], name, [_CONFIGURATIONS[sites[0].kind]], [1])


class _QuickInstanceNorm(nn.InstanceNorm3d):
    """An instance norm that keeps the channels-last layout. PyTorch's spends a third of a step on leaving it."""

    def forward(self, inputs: Tensor) -> Tensor:
        alone = partial(nn.functional.batch_norm, weight=self.weight, bias=self.bias, training=True, eps=self.eps)
        return torch.cat([alone(each, None, None) for each in inputs.split(1)])


class _Trainer(nnUNetTrainer):
    def configure_optimizers(self) -> tuple[torch.optim.SGD, None]:
        """Make nnU-Net's own optimiser, without its scheduler, which counts epochs."""
        own = {"weight_decay": self.weight_decay, "momentum": 0.99, "nesterov": True}
        return torch.optim.SGD(self.network.parameters(), self.initial_lr, **own), None


class _TrainerWithoutMirrors(_Trainer, nnUNetTrainerNoMirroring):
    pass


def _trainer(kind: str, *, mirrors: bool) -> nnUNetTrainer:
    folder, configuration = Path(nnUNet_preprocessed, _DATASET), _CONFIGURATIONS[kind]
    plans = read_json(folder / "nnUNetPlans.json")
    plans["configurations"][configuration]["batch_size"] = 2  # more steps in the time
    make = _Trainer if mirrors else _TrainerWithoutMirrors
    trainer = make(plans, configuration, "all", read_json(folder / "dataset.json"), device=_CPU)
    trainer.on_train_start()
    layout = torch.channels_last_3d if kind == "volume" else torch.channels_last
    network, quick = trainer.network.to(memory_format=layout), has_bfloat16(_CPU)
    for layer in guard_convolutions(network).modules():
        if type(layer) in (nn.InstanceNorm2d, nn.InstanceNorm3d):
            layer.__class__ = _QuickInstanceNorm
    forward = network.forward

    def as_on_a_gpu(batch: Tensor) -> Any:
        with torch.autocast("cpu", torch.bfloat16, quick):
            outputs = forward(batch.contiguous(memory_format=layout))
        return [each.float() for each in outputs] if isinstance(outputs, list) else outputs.float()

    network.forward = as_on_a_gpu
    return trainer


def train(sites: list[PreparedSite], out: Path, contest: Contest, minutes: list[float]) -> None:
    """Train nnU-Net, with a learning rate that falls with the time spent. Planning and outlining are not counted."""
    trainer, saved = _trainer(sites[0].kind, mirrors=contest.mirrors), out / "state.pt"
    torch.set_num_threads(1)
    state = torch.load(saved) if saved.is_file() else {"seconds": 0.0, "steps": 0}
    if "network" in state:
        trainer.network.load_state_dict(state["network"])
        trainer.optimizer.load_state_dict(state["optimizer"])
    for stop in minutes:
        while state["seconds"] < 60 * stop:
            trainer.network.train()
            until = min(60 * stop, state["seconds"] + _SAVE_EVERY)
            while state["seconds"] < until:
                started = time.process_time()
                left = 1 - state["seconds"] / (60 * minutes[-1])
                trainer.optimizer.param_groups[0]["lr"] = trainer.initial_lr * left**0.9
                loss = trainer.train_step(next(trainer.dataloader_train))["loss"]
                state["seconds"] += time.process_time() - started
                state["steps"] += 1
            state |= {"network": trainer.network.state_dict(), "optimizer": trainer.optimizer.state_dict()}
            with atomic(saved) as scratch:
                torch.save(state, scratch)
            print(f"{state['seconds'] / 60:.0f} of {minutes[-1]:g} minutes: step {state['steps']}, loss {loss:.3f}")
        if not (folder := out / f"after-{stop:g}").exists():
            with atomic(folder) as scratch:
                own = trainer.configuration_manager
                facts = {"steps": state["steps"], "patch": own.patch_size, "spacing": own.spacing}
                facts["seconds"] = _outline(trainer, sites, scratch / "masks", mirrored=False)
                if stop == minutes[-1]:
                    facts["mirrored_seconds"] = _outline(trainer, sites, scratch / "masks", mirrored=True)
                write_json(scratch / "facts.json", {"minutes": round(state["seconds"] / 60, 1), **facts})


def _outline(trainer: nnUNetTrainer, sites: list[PreparedSite], out: Path, *, mirrored: bool) -> float:
    """Write the masks of the test cases, and return the median processor time from a scan in memory to its mask."""
    predictor = nnUNetPredictor(use_mirroring=mirrored, device=_CPU, allow_tqdm=False)
    files, facts, seconds = trainer.plans_manager.image_reader_writer_class(), trainer.dataset_json, []
    trainer.set_deep_supervision_enabled(False)
    predictor.manual_initialization(
        trainer.network,
        trainer.plans_manager,
        trainer.configuration_manager,
        [trainer.network.state_dict()],
        trainer.dataset_json,
        type(trainer).__name__,
        trainer.inference_allowed_mirroring_axes,
    )
    for site in sites:
        (out / site.name).mkdir(parents=True, exist_ok=True)
        for case in site.section("test"):
            channels = sorted(map(str, Path(nnUNet_raw, _DATASET, "imagesTs").glob(f"{case.id}_*")))
            image, properties = files.read_images(channels)
            started = time.process_time()
            labels = keep_largest(predictor.predict_single_npy_array(image, properties), facts["in_one_piece"])
            seconds.append(time.process_time() - started)
            files.write_seg(labels, str(out / site.name / f"{case.id}{facts['file_ending']}"), properties)
    trainer.set_deep_supervision_enabled(True)
    return round(median(seconds), 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["plan", "train"])
    parser.add_argument("task", choices=CONTESTS)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--minutes", type=float, nargs="+", help="when it outlines; the last is the budget")
    options = parser.parse_args()
    keep_memory()
    sites, contest = load_sites(options.data), CONTESTS[options.task]
    if options.step == "plan":
        plan(sites, contest)
    else:
        train(sites, options.out, contest, options.minutes or list(contest.minutes))


if __name__ == "__main__":
    main()
