# For any task on pictures, which adds its `task`. See docs/your-own-task.md.
extends: base/configs/train.yaml

# A pretrained encoder sees each picture whole. Structures that are too fine for that are seen in patches, by a plain one.
learning_rate: $0.01 if @patch_size else 0.005
encoder_rate_factor: $1.0 if @patch_size else 0.3  # beside a pretrained encoder, the decoder has everything to learn
enhance_learning_rate: 0.00003
cpu_bfloat16: true
loss: {_target_: pflfe.networks.DiceCrossEntropy, per_image: $not @patch_size}

# Training chooses these keys from the data, unless a bundle, a preset or the command gives them. Their values below only stand in.
_open_: [step_gigamacs, total_steps, flips, mirror, turn_degrees, keep_largest, lesions, encoder, two_looks, batch_size,
         field_mm, image_size, patch_size, first_stride, widths, rounds, steps_per_round, validate_every]
step_gigamacs: 30
total_steps: 3600
rounds: 50
steps_per_round: 10
validate_every: 25
batch_size: 4
flips: none
turn_degrees: 15
keep_largest: []
lesions: []
two_looks: false
field_mm: null
image_size: 256
patch_size: null
encoder: dinov2_small
widths: [16, 32, 64, 128]
first_stride: 2

architecture: unet
pretrained: $"facebook/dinov2-small" if @encoder == "dinov2_small" else None
norm: batch
network_def:
  _target_: pflfe.networks.build_network
  architecture: "@architecture"
  encoder: "@encoder"
  in_channels: 3
  classes: $len(@task::classes)
  widths: "@widths"
  first_stride: "@first_stride"
  norm: "@norm"

preprocessing:
  _target_: monai.transforms.Compose
  transforms:
    - {_target_: transforms.ToSlices}
    - {_target_: transforms.Resize, _disabled_: $bool(@patch_size), size: "@image_size"}
    - {_target_: transforms.Rescale, _disabled_: $not @patch_size, size: "@image_size", field_mm: "@field_mm"}
    - {_target_: transforms.ScaleChannels, _disabled_: $not @patch_size}

closer_look: $@patches if @patch_size else @crop_to_region if @two_looks else None
patches: {_target_: pflfe.looks.Patches, size: "@patch_size", degrees: "@turn_degrees", zoom: 1.2, off_centre: 0.25}
crop_to_region: {_target_: pflfe.looks.CropToRegion, margin: 2}

augmentation:
  _target_: monai.transforms.Compose
  transforms:
    - {_target_: transforms.RandomColourJitter, _disabled_: $bool(@patch_size), brightness: 0.3, contrast: 0.3, saturation: 0.2, hue: 0.03, prob: 0.8}
    - {_target_: transforms.RandomFlip, _disabled_: $@flips == "none", direction: horizontal}
    - {_target_: transforms.RandomBlur, max_sigma: $1 if @patch_size else @image_size / 128, prob: 0.2}
    - {_target_: transforms.RandomFlip, _disabled_: $@flips != "both", direction: vertical}
    # Patches are cut at an angle, and are standardised.
    - {_target_: transforms.RandomAffine, _disabled_: $bool(@patch_size), degrees: "@turn_degrees", zoom: 1.4, shift: 0.1, prob: 0.8}
    - {_target_: transforms.RandomIntensity, _disabled_: $not @patch_size, scale: 0.25, shift: 0.25, each_channel: true}
    - {_target_: transforms.RandomNoise, _disabled_: $not @patch_size, std: 0.1, prob: 0.15}

inferer: {_target_: pflfe.networks.ViewInferer, patch_size: "@patch_size", repeat_ends: false}
postprocessing:
  _target_: monai.transforms.Compose
  transforms:
    - {_target_: transforms.Threshold, level: 0.5}
    - {_target_: transforms.KeepLargest, _disabled_: $not @keep_largest, classes: "@keep_largest"}
measurements: {_target_: pflfe.clinic.measures.Regions, lesions: "@lesions"}
checks: {_target_: pflfe.clinic.trust.Checks, min_confidence: null, max_distance: 2.5}
