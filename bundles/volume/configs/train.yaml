# For any task on volumes, which adds its `task`. See docs/your-own-task.md.
extends: base/configs/train.yaml

site_weights: equal
cpu_bfloat16: true
loss: {_target_: pflfe.networks.DiceCrossEntropy, per_image: "@two_looks"}

# Training chooses these keys from the data, unless a bundle, a preset or the command gives them. Their values below only stand in.
_open_: [step_gigamacs, total_steps, plane, crop_to_body, field_mm, flips, mirror, turn_degrees, keep_largest, lesions,
         pasted, plausible_ml, window_hu, ct_channels, coil_shading, fat_suppression, spatial_dims, search_mm, two_looks,
         batch_size, image_size, patch_size, first_stride, widths, slice_mm, flat_levels, rounds, steps_per_round,
         validate_every, usual_scans]
step_gigamacs: 30
total_steps: 3600
rounds: 50
steps_per_round: 20
validate_every: 10
plane: axial
crop_to_body: false
flips: none
turn_degrees: 15
keep_largest: []
lesions: []
pasted: []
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
ct_channels: []
coil_shading: false
fat_suppression: false
usual_scans: null

architecture: unet
encoder: plain
norm: batch
neighbours: 1  # for a 2D network
sequences: $len(@task.get("channels") or [1])
further_windows: $len(@ct_channels) * (len(@window_hu) // 2 - 1) if @window_hu else 0
network_def:
  _target_: pflfe.networks.build_network
  architecture: "@architecture"
  encoder: "@encoder"
  in_channels: $(2 * @neighbours + 1 if @spatial_dims == 2 else 1) * (@sequences + @further_windows)
  classes: $len(@task::classes)
  widths: "@widths"
  first_stride: "@first_stride"
  norm: "@norm"
  spatial_dims: "@spatial_dims"
  flat_levels: "@flat_levels"

in_patches: $bool(@patch_size) and not @two_looks
shading_mm: null
preprocessing:
  _target_: monai.transforms.Compose
  transforms:
    - {_target_: transforms.ToSlices, plane: "@plane"}
    - {_target_: transforms.CropToBody, _disabled_: $not @crop_to_body}
    - {_target_: transforms.Rescale, size: "@image_size", field_mm: "@field_mm"}
    - {_target_: transforms.SpaceSlices, _disabled_: $not @slice_mm, slice_mm: "@slice_mm"}
    - {_target_: transforms.DivideShading, _disabled_: $not @shading_mm, sigma_mm: "@shading_mm"}
    - {_target_: transforms.ScaleChannels, _disabled_: $bool(@shading_mm), window_hu: "@window_hu", ct_channels: "@ct_channels"}
    # Whole slices all need one size.
    - {_target_: transforms.PadToSquare, _disabled_: "@in_patches", field_mm: "@field_mm"}
    - {_target_: transforms.Resize, _disabled_: "@in_patches", size: "@image_size"}

closer_look: $@find_then_outline if @two_looks else @patches if @in_patches else None
patches: {_target_: pflfe.looks.Patches, size: "@patch_size", degrees: "@turn_degrees", zoom: 1.2, off_centre: 0.25}
find_then_outline:
  _target_: pflfe.looks.FindThenOutline
  size: $(@patch_size or [@image_size])[-1]
  field_mm: "@search_mm"
  margin: 1.6
  enlarge: 1.5

augmentation:
  _target_: monai.transforms.Compose
  transforms:
    - {_target_: transforms.RandomFlip, _disabled_: $@flips == "none", direction: horizontal}
    - {_target_: transforms.RandomFlip, _disabled_: $@flips != "both", direction: vertical}
    # Patches are cut at an angle, and two looks move and zoom their own views.
    - {_target_: transforms.RandomAffine, _disabled_: "@in_patches", degrees: "@turn_degrees",
       zoom: $1 if @two_looks else 1.15, shift: $0 if @two_looks else 0.05, prob: 0.6}
    - {_target_: transforms.RandomPaste, _disabled_: $not @pasted, classes: "@pasted"}
    - {_target_: transforms.RandomSuppression, _disabled_: $not @fat_suppression, sequences: "@sequences"}
    - {_target_: transforms.RandomBiasField, _disabled_: $not @coil_shading, strength: $1 if @shading_mm else 0.3, prob: 0.4}
    - {_target_: transforms.RandomGamma, _disabled_: $bool(@window_hu), gamma: 1.5, prob: 0.3}
    - {_target_: transforms.RandomIntensity, scale: $0.05 if @window_hu else 0.25, shift: $0.1 if @window_hu else 0.25,
       each_channel: $@spatial_dims == 3 and not @window_hu}
    - {_target_: transforms.RandomBlur, max_sigma: 1, prob: 0.15}
    - {_target_: transforms.RandomNoise, std: $0.1 if @window_hu else 0.15, prob: 0.15}

inferer: {_target_: pflfe.networks.ViewInferer, patch_size: "@patch_size", repeat_ends: "@two_looks", bfloat16: true}
postprocessing:
  _target_: monai.transforms.Compose
  transforms:
    - {_target_: transforms.Threshold, level: 0.5}
    - {_target_: transforms.KeepLargest, _disabled_: $not @keep_largest, classes: "@keep_largest"}

measurements: {_target_: pflfe.clinic.measures.Regions, plausible_ml: "@plausible_ml", lesions: "@lesions"}
checks: {_target_: pflfe.clinic.trust.Checks, min_confidence: null}
