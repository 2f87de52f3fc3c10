# For any task on volumes, which adds its `task`. See docs/your-own-task.md.
extends: base/configs/train.yaml

rounds: 50
steps_per_round: 20
step_gigamacs: 30
site_weights: equal
cpu_bfloat16: true
loss: {_target_: pflfe.networks.DiceCrossEntropy, per_image: "@two_looks"}

# Training chooses these keys from the data, unless a bundle, a preset or the command gives them. Their values below only stand in.
_open_: [plane, flips, mirror, keep_largest, plausible_ml, spatial_dims, two_looks, batch_size, field_mm, image_size, slice_mm,
         patch_size, search_mm, first_stride, widths, flat_levels, window_hu, coil_shading, shading_mm, usual_scans]
plane: axial
flips: none
keep_largest: []
plausible_ml: null
spatial_dims: 2
two_looks: false
batch_size: 8
field_mm: 0
image_size: 128
slice_mm: null
patch_size: null
search_mm: 160
first_stride: 2
widths: [16, 32, 48, 64, 96]
flat_levels: 0
window_hu: null
coil_shading: false
shading_mm: null
usual_scans: null

architecture: unet
encoder: plain
norm: batch
neighbours: 1  # for a 2D network
network_def:
  _target_: pflfe.networks.build_network
  architecture: "@architecture"
  encoder: "@encoder"
  in_channels: $(2 * @neighbours + 1 if @spatial_dims == 2 else 1) * len(@task.get("channels") or [1])
  classes: $len(@task::classes)
  widths: "@widths"
  first_stride: "@first_stride"
  norm: "@norm"
  spatial_dims: "@spatial_dims"
  flat_levels: "@flat_levels"

preprocessing:
  _target_: monai.transforms.Compose
  transforms:
    - {_target_: transforms.ToSlices, plane: "@plane"}
    # The window's foot becomes 0, as the padding is.
    - {_target_: monai.transforms.ScaleIntensityRanged, _disabled_: $not @window_hu, keys: image,
       a_min: "$(@window_hu or [0])[0]", a_max: "$(@window_hu or [1])[-1]", b_min: 0, b_max: 4, clip: true}
    - {_target_: transforms.DivideShading, _disabled_: $not @shading_mm, sigma_mm: "@shading_mm"}
    - {_target_: transforms.Standardise, _disabled_: $bool(@window_hu or @shading_mm), percentile: 99.5}
    - {_target_: transforms.PadToSquare, field_mm: "@field_mm"}
    - {_target_: transforms.Resize, size: "@image_size"}
    - {_target_: transforms.SpaceSlices, _disabled_: $not @slice_mm, slice_mm: "@slice_mm"}

closer_look:
  _target_: pflfe.looks.FindThenOutline
  _disabled_: $not @two_looks
  size: $(@patch_size or [@image_size])[-1]
  field_mm: "@search_mm"
  margin: 1.6
  enlarge: 1.5

augmentation:
  _target_: monai.transforms.Compose
  transforms:
    - {_target_: transforms.RandomFlip, _disabled_: $@flips == "none", direction: horizontal}
    - {_target_: transforms.RandomFlip, _disabled_: $@flips != "both", direction: vertical}
    # Two looks move and zoom their own views.
    - {_target_: transforms.RandomAffine, degrees: 15, zoom: $1 if @two_looks else 1.15, shift: $0 if @two_looks else 0.05, prob: 0.6}
    - {_target_: transforms.RandomBiasField, _disabled_: $not @coil_shading, strength: $1 if @shading_mm else 0.3, prob: 0.4}
    - {_target_: transforms.RandomGamma, _disabled_: $bool(@window_hu), gamma: 1.5, prob: 0.3}
    - {_target_: transforms.RandomIntensity, scale: $0.05 if @window_hu else 0.25, shift: $0.1 if @window_hu else 0.25}
    - {_target_: transforms.RandomBlur, max_sigma: 1, prob: 0.15}
    - {_target_: transforms.RandomNoise, std: $0.1 if @window_hu else 0.15, prob: 0.15}

inferer: {_target_: pflfe.networks.ViewInferer, patch_size: "@patch_size"}
postprocessing:
  _target_: monai.transforms.Compose
  transforms:
    - {_target_: transforms.Threshold, level: 0.5}
    - {_target_: transforms.KeepLargest, _disabled_: $not @keep_largest, classes: "@keep_largest"}

measurements: {_target_: pflfe.clinic.measures.Regions, plausible_ml: "@plausible_ml"}
checks: {_target_: pflfe.clinic.trust.Checks, min_confidence: null}
