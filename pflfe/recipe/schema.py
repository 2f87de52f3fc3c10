"""Each key of a training config, once. Checks, parsing, a run's record, a job's keys and the manual derive from this.

An algorithm's own keys are the fields of its class. `make reference` writes all of them to docs/reference/keys.md.
"""

import dataclasses
from collections.abc import Mapping
from dataclasses import MISSING, dataclass
from enum import Flag, auto
from typing import Any, Literal

from data_prep.errors import InputError
from data_prep.schema import Amount, Count, Fraction, Whole, types_of
from data_prep.task import Task

FEWEST_IN_A_SUM = 3  # of two, each could subtract its own update
FINE_TUNED = "_ft"  # after a global method's name
GO_PLAIN = "Or send plain updates, if every hospital agrees: --secure_aggregation false, there and here."


class Role(Flag):
    """A key with neither of the first two changes the weights, and so is fixed once a run has begun."""

    INFERENCE = auto()  # a finished run is scored and exported again when it changes
    PLACEMENT = auto()  # where and how a run is carried out
    REMEMBERED = auto()  # of placement, and yet a run goes on with it
    JOB = auto()  # a job may set it at a hospital
    SHAPE = auto()  # a model to start from must have the same
    INPUT = auto()  # decides what the network is given, so the members of an ensemble must have the same
    THIS_RUN = auto()  # not handed on to a hospital that joins later
    PLANNED = auto()  # chosen from the data, where a bundle leaves it open


INFERENCE, PLACEMENT, REMEMBERED, JOB, SHAPE, INPUT, THIS_RUN, PLANNED = Role
_NO_ROLE, _LOCAL, _CHOSEN = Role(0), PLACEMENT | THIS_RUN, JOB | PLANNED


def key(meaning: str, default: Any = MISSING, role: Role = _NO_ROLE) -> Any:
    """Declare a key. The manual and `--help` show its `meaning`. Without a default, the bundle must give a value."""
    return dataclasses.field(default=default, metadata={"meaning": meaning, "role": role})


@dataclass(frozen=True)
class Settings:
    """The federation reads these plain values."""

    task: Task = key("The task lists the classes, and says how masks and DICOM series name them.")
    rounds: Count = key("Training takes this many federated rounds.", role=_CHOSEN)
    steps_per_round: Count = key("Every site takes this many optimiser steps in a round.", role=_CHOSEN)
    learning_rate: Amount = key("Training starts with this learning rate, which `schedule` then lowers.", role=JOB)
    algorithm: str = key(
        "This is the federated method, such as fedavg, or a class of your own, such as mine.Median in ./mine.py.",
        "pflfe_plus",
        JOB,
    )
    batch_size: Count = key("A step trains on this many images or patches.", 8, _CHOSEN)
    encoder_rate_factor: Amount = key(
        "The encoder's learning rate is multiplied by this factor, in every stage of a round.", 1.0, JOB
    )
    site_weights: Literal["images", "equal"] = key(
        "The server weights each site by its number of training `images`, or gives all sites an `equal` weight.",
        "images",
        JOB,
    )
    neighbours: Whole = key(
        "A 2D network sees this many slices on either side of a slice, as further channels. A 3D network takes none.",
        0,
        JOB | SHAPE | INPUT,
    )
    patch_size: list[Count] | None = key(
        "The network trains on patches of this size, given as `[slices, rows, columns]`. It is counted on the "
        "preprocessed grid, and a smaller scan is padded. A 2D network has patches of one slice. With two looks it is "
        "the size of a view.",
        None,
        _CHOSEN,
    )
    foreground_share: Fraction = key(
        "This share of the patches is centred on a class, and the others lie anywhere. With two looks it is the share "
        "of close views.",
        0.67,
        JOB,
    )
    pretrained: str | None = key(
        "The encoder starts from these weights, given as a name on the Hugging Face hub or as a local file.",
        None,
        THIS_RUN,
    )
    encoder_weights: str | None = key(
        "This file holds the shared encoder of a finished federation. `pflfe adapt` sets it.", None, THIS_RUN
    )
    start_from: str | None = key("Training starts from the weights of this finished run or model.", None, THIS_RUN)
    personal_layers: list[str] | None = key(
        "These layers, such as `[up*, head]`, count as the decoder when an algorithm splits the network. Give them "
        "for a network that pflfe cannot split by itself, or to split it elsewhere.",
        None,
        JOB,
    )
    finetune_epochs: Whole = key(
        "After the last round, each site fine-tunes all weights for this many epochs. It is 10 for an algorithm whose "
        "name ends in `_ft`. With patches, an epoch is one patch for each tile of each scan.",
        0,
        JOB | THIS_RUN,
    )
    finetune_learning_rate: Amount | None = key(
        "Fine-tuning starts with this learning rate, which decays over its epochs. With null it is a quarter of "
        "`learning_rate`.",
        None,
        JOB,
    )
    sites: list[str] | None = key("Only these sites train, such as `[north, south]`. With null all do.", None, THIS_RUN)
    labelled_patients: Whole | None = key(
        "Each site uses the masks of only this many training patients, and treats the other scans as unlabelled. With "
        "null it uses all.",
        None,
        JOB | THIS_RUN,
    )
    fold: Whole = key("This fold, counted from 0, is the test set.", 0, JOB | THIS_RUN)
    seed: Whole = key(
        "This random seed decides the initial weights, the batches and the choice of `labelled_patients`.", 0, JOB
    )
    validate_every: Count = key("The validation set is scored once in this many rounds.", 10, _CHOSEN)
    mixed_precision: bool = key("Train in bfloat16 on a GPU that supports it.", True, JOB)
    cpu_bfloat16: bool = key(
        "Train in bfloat16 on a CPU that supports AVX-512 BF16.", False, PLACEMENT | JOB | REMEMBERED
    )
    min_sites: Count | None = key(
        "A round across hospitals goes on when at least this many sites answer. By default it needs all of them, and "
        "SCAFFOLD, LC-Fed and FedSM always do.",
        None,
        _LOCAL | JOB,
    )
    secure_aggregation: bool | None = key(
        "Mask the sites' updates, so that the server learns only their sum. By default a job across three or more "
        "hospitals is masked if its algorithm allows that. To send plain updates, the coordinator and every hospital "
        "must give false. On one machine it is off by default, and in one process it only applies the rounding of "
        "masked sums.",
        None,
        _LOCAL | JOB | REMEMBERED,
    )
    device: str = key(
        "Compute on `cpu`, `cuda` (all GPUs), `cuda:N` or `mps`. The default, `auto`, takes a GPU if one works.",
        "auto",
        _LOCAL,
    )
    engine: Literal["local", "nvflare"] = key(
        "With `local` all sites train in one process. With `nvflare` they talk through NVFlare on this machine, as "
        "hospitals would.",
        "local",
        _LOCAL,
    )
    side_by_side: bool = key("Train several sites at the same time, if there are enough cores or GPUs.", True, _LOCAL)
    trust: bool = key(
        "Let the model of `start_from`, or the record of a run that resumes, run code that is neither pflfe's nor "
        "MONAI's. Give it only if you trust the author.",
        False,
        _LOCAL,
    )
    despite_withdrawal: bool = key(
        "Allow `start_from` to name a model that learned from a patient who has since withdrawn.", False, _LOCAL
    )
    overwrite: bool = key("Discard the run that the output folder holds, and start again.", False, _LOCAL)

    def __post_init__(self) -> None:
        if self.patch_size is not None and len(self.patch_size) != 3:
            raise InputError("'patch_size' is [slices, rows, columns]. A picture has one slice, as in [1, 128, 128].")
        if self.secure_aggregation and (self.min_sites or FEWEST_IN_A_SUM) < FEWEST_IN_A_SUM:
            raise InputError(f"With masking, 'min_sites' must be at least {FEWEST_IN_A_SUM}. Raise it. {GO_PLAIN}")

    @property
    def fine_tuning_rate(self) -> float:
        return self.learning_rate / 4 if self.finetune_learning_rate is None else self.finetune_learning_rate

    def check_count(self, sites: int) -> None:
        if sites < (self.min_sites or 0):
            raise InputError(f"'min_sites' is {self.min_sites}, and there are {sites} site(s). Lower it.")
        if self.secure_aggregation and sites < FEWEST_IN_A_SUM:
            raise InputError(f"'secure_aggregation' needs {FEWEST_IN_A_SUM} sites, and there are {sites}. Add sites.")


@dataclass(frozen=True)
class Sizes:
    """A bundle's components refer to these keys. A component of your own that replaces one may leave them unread."""

    architecture: str = key(
        "The network is a `unet`, an `fcn` (FCN-8s), a `res_unet` or a `unetpp` (UNet++).", role=JOB | SHAPE
    )
    encoder: str = key(
        "The encoder is `plain`, or one of the pretrained 2D encoders `resnet18` and `dinov2_small`.",
        role=_CHOSEN | SHAPE,
    )
    widths: list[int] = key(
        "The network's levels have these numbers of channels, from the finest to the coarsest.", role=_CHOSEN | SHAPE
    )
    first_stride: int = key(
        "This is the stride of the first layer. With 2 it halves the rows and columns, which makes the network faster.",
        role=_CHOSEN | SHAPE,
    )
    norm: str = key("The network uses `batch`, `instance` or `group` normalisation.", role=JOB | SHAPE)
    spatial_dims: int = key(
        "The network has this many spatial dimensions, 2 or 3. Our 3D networks need the plain encoder and a "
        "`patch_size`.",
        role=_CHOSEN | SHAPE,
    )
    flat_levels: int = key(
        "In a 3D network, this many of the first levels convolve only within each slice, which suits thick slices. "
        "The slices are halved only after the next level.",
        role=_CHOSEN | SHAPE,
    )
    image_size: int = key("A preprocessed slice or picture has this many pixels a side.", role=_CHOSEN)
    decay_power: float = key(
        "The learning rate is multiplied by the share of the run that is left, raised to this power.", role=JOB
    )
    projector_width: int = key("The hidden layer of `projector` has this width.", role=JOB | THIS_RUN)


@dataclass(frozen=True)
class Choices:
    """Only a task that extends `volume` or `picture` has these keys. A value that you give replaces the plan's."""

    step_gigamacs: float = key(
        "This is the compute budget of a step, in billions of multiplications in its forward pass. The plan fits the "
        "patch and the network to it.",
        role=_CHOSEN,
    )
    total_steps: Count = key(
        "All sites together take at most this many steps, if the plan chooses `rounds`.", role=_CHOSEN
    )
    plane: Literal["axial", "coronal", "sagittal"] = key(
        "The network sees `axial`, `coronal` or `sagittal` slices.", role=_CHOSEN
    )
    crop_to_body: bool = key("Cut away the air around the body.", role=_CHOSEN)
    field_mm: float | None = key(
        "Scans are resampled so that `image_size` pixels span this length in mm. For pictures it is in the picture's "
        "own pixels, and null stands for its longer side.",
        role=_CHOSEN,
    )
    slice_mm: float | None = key(
        "Slices are resampled to lie this many mm apart. With null they stay as they are.", role=_CHOSEN
    )
    two_looks: bool = key(
        "Find the structure in the whole image first, and then outline it in a close view.", role=_CHOSEN
    )
    search_mm: float = key("With two looks, a view of the first look is this many mm wide.", role=_CHOSEN)
    window_hu: list[float] | None = key(
        "CT is shown in these windows, each given by its lower and upper bound in Hounsfield units, such as `[-100, "
        "200]` or `[-1000, 2000, -160, 240]`.",
        role=_CHOSEN,
    )
    ct_channels: list[int] = key(
        "These channels, counted from 1, are CT and are shown in the windows of `window_hu`.", role=_CHOSEN
    )
    shading_mm: float | None = key(
        "Correct the bias field by dividing each slice by a copy that is blurred with this sigma in mm. The plan "
        "never turns it on.",
        role=_CHOSEN,
    )
    coil_shading: bool = key("Augment the training images with a random bias field.", role=_CHOSEN)
    fat_suppression: bool = key("Training imitates fat suppression in one of the MR sequences.", role=_CHOSEN)
    flips: Literal["none", "horizontal", "both"] = key(
        "Training flips images at random along these axes: `none`, `horizontal` or `both`.", role=_CHOSEN
    )
    turn_degrees: float = key("Training rotates images within their slices by up to this many degrees.", role=_CHOSEN)
    pasted: list[int] = key(
        "Training copies the lesions of these classes, counted from 1, from one patch into another.", role=_CHOSEN
    )
    lesions: list[int] = key(
        "The connected components of these classes, counted from 1, are counted and measured as lesions.",
        role=_CHOSEN | INFERENCE,
    )
    keep_largest: list[int] = key(
        "Post-processing keeps only the largest connected component of these classes, counted from 1.",
        role=_CHOSEN | INFERENCE,
    )
    plausible_ml: list[float] | None = key(
        "A volume outside these bounds is flagged. Give the lowest and the highest volume in mL of each class in turn.",
        role=_CHOSEN | INFERENCE,
    )
    usual_scans: list[float] | None = key(
        "These are the usual ranges of the training scans' spacing along each axis, and then of their extent, in mm. "
        "A hospital that joins later is warned if its scans lie outside them.",
        role=_CHOSEN,
    )


@dataclass(frozen=True)
class Components:
    """MONAI builds most of these keys from a `_target_` and its arguments, and hands them to the federation."""

    network_def: Any = key(
        "This is the network, which may be ours, MONAI's or your own. It turns a batch of images into logits."
    )
    preprocessing: Any = key(
        "These transforms turn a scan into the network's input, in training and in inference alike.", role=INPUT
    )
    closer_look: Any = key(
        "This way of looking decides which views of a scan the network sees, in training and in inference alike. With "
        "null, a 2D network sees whole slices and a 3D network sees patches.",
        role=INPUT,
    )
    augmentation: Any = key("These random transforms change each training batch.")
    loss: Any = key("The training loss is called with the logits and the labels, and returns a scalar.")
    optimizer: Any = key(
        "The optimiser is called with the groups of parameters and `lr`, so it needs `_mode_: callable`."
    )
    schedule: Any = key(
        "The schedule is called with the share of the run that is done, and returns a factor on the learning rate."
    )
    pixel_projector: Any = key(
        "Under `pflfe_plus`, this projector turns the encoder's feature maps into a vector for each pixel.",
        role=THIS_RUN,
    )
    contrastive_loss: Any = key(
        "Under `pflfe_plus`, this loss compares the vectors of `pixel_projector` with the masks.", role=THIS_RUN
    )
    projector: Any = key(
        "Under `pflfe` and `fc_pflfe`, this projector turns the encoder's deepest feature map into a vector for each "
        "image.",
        role=THIS_RUN,
    )
    enhancement_loss: Any = key(
        "Under `pflfe` and `fc_pflfe`, this loss compares the projections of the online and the target network.",
        role=THIS_RUN,
    )
    aggregator: Any = key("The server combines the sites' updates with this function.", role=THIS_RUN)
    handlers: Any = key(
        "These MONAI handlers log each round's metrics, for example to TensorBoard or MLflow.", role=_LOCAL
    )
    mirror: Any = key(
        "Inference averages its predictions over flipped copies of the image. The choices are `none`, `horizontal` "
        "and `both`, which take 1, 2 and 4 passes.",
        role=INFERENCE | _CHOSEN,
    )
    inferer: Any = key(
        "The inferer runs the network over a scan, once for each pass of `mirror`. It is given slices with their "
        "`neighbours`, the whole volume for a 3D network, or with two looks each view in turn. MONAI's "
        "`SlidingWindowInferer` and `SimpleInferer` work too. `pflfe.networks.ViewInferer` is MONAI's sliding window "
        "for 2D and 3D alike.",
        role=INFERENCE,
    )
    postprocessing: Any = key(
        "These transforms turn the probabilities on the scan's own grid into a mask.", role=INFERENCE
    )
    measurements: Any = key("This component measures the outline for the report.", role=INFERENCE)
    checks: Any = key(
        "These checks decide when a result is flagged, and when its measurements are withheld.", role=INFERENCE
    )
    dataset_dir: Any = key("This is the folder that `pflfe prep` wrote. `pflfe train` takes it as DATA.", role=_LOCAL)
    output_dir: Any = key("This is the run's folder. `pflfe train` takes it as RUN.", role=_LOCAL)


KEYS = {each.name: each for kind in (Settings, Sizes, Choices, Components) for each in dataclasses.fields(kind)}
TYPES = types_of(Settings) | types_of(Sizes) | types_of(Choices)
# The components that run only where `federation` lists them. It lists `network_def` as its `network`.
LISTED = [name for name in types_of(Components) if name not in ("network_def", "mirror", "dataset_dir", "output_dir")]


def keys_with(role: Role) -> list[str]:
    """Name the keys that have any of these roles."""
    return [name for name, each in KEYS.items() if each.metadata["role"] & role]


def keys_of(*schemas: type) -> set[str]:
    """Name the plain fields of these dataclasses, without those that hold a component."""
    return {each.name for schema in schemas for each in dataclasses.fields(schema) if "component" not in each.metadata}


def algorithm_of(content: Mapping[str, Any]) -> type:
    from pflfe.algorithms import find_algorithm  # as a component is found by its name; no inference needs them

    return find_algorithm(str(content.get("algorithm", Settings.algorithm)))


def algorithm_keys() -> dict[str, Any]:
    """Give the types of all our algorithms' fields, their components included."""
    from pflfe.algorithms import ALGORITHMS

    return {name: hint for kind in ALGORITHMS.values() for name, hint in types_of(kind).items()}
