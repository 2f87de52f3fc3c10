# For any task on pictures, which adds its `task`. It flips nothing: a class may be known by its side.
extends: base/configs/train.yaml

rounds: 150
steps_per_round: 20
site_weights: equal
loss: {_target_: pflfe.networks.DiceCrossEntropy, per_image: true}

architecture: unet
encoder: plain
widths: [16, 32, 64, 128, 192]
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
    - {_target_: transforms.PadToSquare}
    - {_target_: transforms.Resize, size: "@image_size"}

augmentation:
  _target_: monai.transforms.Compose
  transforms:
    - {_target_: transforms.RandomColourJitter, brightness: 0.3, contrast: 0.3, saturation: 0.2, hue: 0.03, prob: 0.8}
    - {_target_: transforms.RandomBlur, max_sigma: $@image_size / 128, prob: 0.2}
    - {_target_: transforms.RandomAffine, degrees: 20, zoom: 1.4, shift: 0.1, prob: 0.8}

inferer: {_target_: pflfe.networks.NeighbourInferer, mirror: "@mirror"}
checks: {_target_: pflfe.clinic.trust.Checks, max_distance: 2.5}
