# For any task on pictures, which adds its `task`. See docs/your-own-task.md.
extends: base/configs/train.yaml

rounds: 50
steps_per_round: 10
batch_size: 4
learning_rate: 0.005
encoder_rate_factor: 0.3  # the encoder is pretrained, and the decoder has everything to learn
validate_every: 25
enhance_learning_rate: 0.00003
cpu_bfloat16: true
loss: {_target_: pflfe.networks.DiceCrossEntropy, per_image: true}

# Training chooses these keys from the data, unless a bundle, a preset or the command gives them. Their values below only stand in.
_open_: [flips, mirror, keep_largest, two_looks]
flips: none
keep_largest: []
two_looks: false

architecture: unet
encoder: dinov2_small
pretrained: $"facebook/dinov2-small" if @encoder == "dinov2_small" else None
widths: [16, 32, 64, 128]
first_stride: 2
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

image_size: 256
preprocessing:
  _target_: monai.transforms.Compose
  transforms:
    - {_target_: transforms.ToSlices}
    - {_target_: transforms.Resize, size: "@image_size"}
closer_look: {_target_: pflfe.looks.CropToRegion, _disabled_: $not @two_looks, margin: 2}

augmentation:
  _target_: monai.transforms.Compose
  transforms:
    - {_target_: transforms.RandomColourJitter, brightness: 0.3, contrast: 0.3, saturation: 0.2, hue: 0.03, prob: 0.8}
    - {_target_: transforms.RandomFlip, _disabled_: $@flips == "none", direction: horizontal}
    - {_target_: transforms.RandomBlur, max_sigma: $@image_size / 128, prob: 0.2}
    - {_target_: transforms.RandomFlip, _disabled_: $@flips != "both", direction: vertical}
    - {_target_: transforms.RandomAffine, degrees: $90 if @flips == "both" else 20, zoom: 1.4, shift: 0.1, prob: 0.8}

inferer: {_target_: pflfe.networks.NeighbourInferer, mirror: "@mirror"}
postprocessing:
  _target_: monai.transforms.Compose
  transforms:
    - {_target_: transforms.Threshold, level: 0.5}
    - {_target_: transforms.KeepLargest, _disabled_: $not @keep_largest, classes: "@keep_largest"}
checks: {_target_: pflfe.clinic.trust.Checks, min_confidence: null, max_distance: 2.5}
