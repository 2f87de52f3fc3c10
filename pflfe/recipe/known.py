"""The components that a model's config may name without trust. None reads, writes, downloads or imports anything."""

import importlib
import re

_OURS = ("transforms", "pflfe.looks", "pflfe.networks", "pflfe.site", "pflfe.clinic.measures", "pflfe.clinic.trust")
# By name and not by module: beside these, MONAI keeps classes that save files or import what an argument names.
_TRANSFORMS = """
    Identity EnsureChannelFirst EnsureType CastToType ToTensor
    AdjustContrast ClipIntensityPercentiles GaussianSharpen GaussianSmooth GibbsNoise HistogramNormalize MedianSmooth
    NormalizeIntensity ScaleIntensity ScaleIntensityRange ScaleIntensityRangePercentiles
    ShiftIntensity StdShiftIntensity ThresholdIntensity
    RandAdjustContrast RandBiasField RandCoarseDropout RandCoarseShuffle RandGaussianNoise RandGaussianSharpen
    RandGaussianSmooth RandGibbsNoise RandHistogramShift RandKSpaceSpikeNoise RandRicianNoise RandScaleIntensity
    RandScaleIntensityFixedMean RandShiftIntensity RandStdShiftIntensity
    RandSmoothDeform RandSmoothFieldAdjustContrast RandSmoothFieldAdjustIntensity
    Flip Orientation Resize Rotate Rotate90 Spacing Zoom
    Rand2DElastic Rand3DElastic RandAffine RandAxisFlip RandFlip RandGridDistortion RandRotate RandRotate90
    RandSimulateLowResolution RandZoom
    BorderPad CenterScaleCrop CenterSpatialCrop CropForeground DivisiblePad RandScaleCrop RandSpatialCrop
    ResizeWithPadOrCrop SpatialCrop SpatialPad
    Activations AsDiscrete FillHoles Invert KeepLargestConnectedComponent LabelFilter RemoveSmallObjects
"""
_NETWORKS = """
    AttentionUnet BasicUNet BasicUNetPlusPlus DynUNet FlexibleUNet HighResNet MedNeXt SegResNet SegResNetDS SegResNetDS2
    SegResNetVAE SwinUNETR UNet UNETR VNet
    BasicUnet Basicunet BasicUnetPlusPlus BasicunetPlusPlus DynUnet Dynunet MedNext Unet
"""
_INFERERS = "SimpleInferer SliceInferer SlidingWindowInferer SlidingWindowInfererAdapt"
_LOSSES = """
    DeepSupervisionLoss DiceCELoss DiceFocalLoss DiceLoss FocalLoss GeneralizedDiceFocalLoss GeneralizedDiceLoss
    GeneralizedWassersteinDiceLoss HausdorffDTLoss LogHausdorffDTLoss MaskedDiceLoss SoftclDiceLoss SoftDiceclDiceLoss
    TverskyLoss
"""
_OPTIMIZERS = "Adadelta Adafactor Adagrad Adam Adamax AdamW ASGD NAdam RAdam RMSprop Rprop SGD"
_TORCH_LAYERS = "BCEWithLogitsLoss CrossEntropyLoss Identity L1Loss LazyLinear Linear MSELoss"
_OTHERS = {
    "monai.transforms": {"Compose", "OneOf", "RandomOrder", "SomeOf"}
    | {name + form for name in _TRANSFORMS.split() for form in ("", "d", "D", "Dict")},
    "monai.networks.nets": set(_NETWORKS.split()),
    "monai.inferers": set(_INFERERS.split()),
    "monai.losses": set(_LOSSES.split()),
    "torch.optim": set(_OPTIMIZERS.split()),
    "torch.nn": set(_TORCH_LAYERS.split()),
}
# These read and write files. Each may stand only at this id, where pflfe puts its own in its place.
_WORKFLOWS = {
    "dataset": r"monai\.data\.Dataset",
    "evaluator": r"pflfe\.workflow\.(Inference|Evaluation)",
    "federation": r"pflfe\.workflow\.FederatedTraining",
    "federation::config": r"pflfe\.bundle\.calling_config",
    "initialize": r"pflfe\.bundle\.check",
    "run": r"pflfe\.bundle\.(run|train|segment)",
}


def is_known(target: str) -> bool:
    """Tell whether `target` is a component of ours or a listed one. MONAI's may be named without their package."""
    package, _, name = target.rpartition(".")
    if package in _OURS:
        return name in importlib.import_module(package).__all__
    if package:
        return name in _OTHERS.get(package, ())
    return any(name in names for each, names in _OTHERS.items() if each.startswith("monai"))


def is_workflow(target: str, identifier: str) -> bool:
    return identifier in _WORKFLOWS and bool(re.fullmatch(_WORKFLOWS[identifier], target))
