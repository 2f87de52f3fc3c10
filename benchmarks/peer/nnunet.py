"""Train nnU-Net on the pooled training patients of fold 0 for a budget of processor time, and outline the test ones.

It reads its folders from the environment as it is imported, so this runs as a process of its own.
"""

import argparse
import time
from functools import partial
from pathlib import Path
from typing import Any

import torch
from monai.transforms import get_largest_connected_component_mask
from nnunetv2.experiment_planning import plan_and_preprocess_api as planning
from nnunetv2.imageio.simpleitk_reader_writer import SimpleITKIO
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
from nnunetv2.paths import nnUNet_preprocessed, nnUNet_raw
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from torch import Tensor, nn

from data_prep.sites.datalist import PreparedSite, load_sites
from data_prep.storage import atomic, read_json, write_json
from data_prep.writers import write_image
from pflfe.devices import has_bfloat16
from pflfe.memory import keep_memory
from pflfe.networks.precision import guard_convolutions

_DATASET, _CONFIGURATION, _CPU = "Dataset001_Pooled", "3d_fullres", torch.device("cpu")
_SAVE_EVERY = 120  # seconds


def plan(sites: list[PreparedSite], spacing: list[float] | None, gigabytes: float | None) -> None:
    raw = Path(nnUNet_raw, _DATASET)
    cases = [case for site in sites for case in site.section("training")]
    for case in cases:
        scan, labels = case.read()
        assert labels is not None
        write_image(scan.voxels, scan.affine, raw / "imagesTr", f"{case.id}_0000")
        write_image(labels, scan.affine, raw / "labelsTr", case.id)
    labels_by_name = {name: value for value, name in enumerate(["background", *sites[0].classes])}
    facts = {
        "channel_names": {"0": "MR"},
        "labels": labels_by_name,
        "numTraining": len(cases),
        "file_ending": ".nii.gz",
    }
    write_json(raw / "dataset.json", facts)
    planning.extract_fingerprints([1], num_processes=1, verbose=False)
    name = planning.plan_experiments([1], gpu_memory_target_in_gb=gigabytes, overwrite_target_spacing=spacing)
    planning.preprocess([1], name, [_CONFIGURATION], [1])


class _QuickInstanceNorm(nn.InstanceNorm3d):
    """The same function. PyTorch's own spends a third of a step on leaving the channels-last layout."""

    def forward(self, inputs: Tensor) -> Tensor:
        alone = partial(nn.functional.batch_norm, weight=self.weight, bias=self.bias, training=True, eps=self.eps)
        return torch.cat([alone(each, None, None) for each in inputs.split(1)])


class _Trainer(nnUNetTrainer):
    def configure_optimizers(self) -> tuple[torch.optim.SGD, None]:
        """Its own, without the scheduler, which counts epochs."""
        own = {"weight_decay": self.weight_decay, "momentum": 0.99, "nesterov": True}
        return torch.optim.SGD(self.network.parameters(), self.initial_lr, **own), None


def _trainer() -> nnUNetTrainer:
    folder = Path(nnUNet_preprocessed, _DATASET)
    plans = read_json(folder / "nnUNetPlans.json")
    plans["configurations"][_CONFIGURATION]["batch_size"] = 2  # more steps in the time
    trainer = _Trainer(plans, _CONFIGURATION, "all", read_json(folder / "dataset.json"), device=_CPU)
    trainer.on_train_start()
    network, quick = trainer.network.to(memory_format=torch.channels_last_3d), has_bfloat16(_CPU)
    for layer in guard_convolutions(network).modules():
        if type(layer) is nn.InstanceNorm3d:
            layer.__class__ = _QuickInstanceNorm
    forward = network.forward

    def as_on_a_gpu(batch: Tensor) -> Any:
        with torch.autocast("cpu", torch.bfloat16, quick):
            outputs = forward(batch.contiguous(memory_format=torch.channels_last_3d))
        return [each.float() for each in outputs] if isinstance(outputs, list) else outputs.float()

    network.forward = as_on_a_gpu
    return trainer


def train(sites: list[PreparedSite], out: Path, minutes: list[float]) -> None:
    """Its learning rate falls with the share of the budget that is spent. Planning and outlining are not counted."""
    trainer, saved = _trainer(), out / "state.pt"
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
                _outline(trainer, sites, scratch / "masks", mirrored=stop == minutes[-1])
                own = trainer.configuration_manager
                facts = {"steps": state["steps"], "patch": own.patch_size, "spacing": own.spacing}
                write_json(scratch / "facts.json", {"minutes": round(state["seconds"] / 60, 1), **facts})


def _outline(trainer: nnUNetTrainer, sites: list[PreparedSite], out: Path, *, mirrored: bool) -> None:
    """The largest part is kept, as its cross-validation would choose for one organ."""
    predictor, files = nnUNetPredictor(use_mirroring=mirrored, device=_CPU, allow_tqdm=False), SimpleITKIO()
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
        (out / site.name).mkdir(parents=True)
        for case in site.section("test"):
            image, properties = files.read_images([str(case.image)])
            labels = predictor.predict_single_npy_array(image, properties)
            labels = labels * get_largest_connected_component_mask(labels > 0)
            files.write_seg(labels, str(out / site.name / f"{case.id}.nii.gz"), properties)
    trainer.set_deep_supervision_enabled(True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["plan", "train"])
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--minutes", type=float, nargs="+", help="when it outlines; the last is the budget")
    parser.add_argument("--spacing", type=float, nargs=3, help="in place of the data's median")
    parser.add_argument("--gigabytes", type=float, help="the memory that its planner fits the patch to")
    options = parser.parse_args()
    keep_memory()
    if options.step == "plan":
        plan(load_sites(options.data), options.spacing, options.gigabytes)
    else:
        train(load_sites(options.data), options.out, options.minutes)


if __name__ == "__main__":
    main()
