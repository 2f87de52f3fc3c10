# For any task on volumes, which adds its `task`. It sees whole slices, and flips nothing: a class may be known by its side.
extends: base/configs/train.yaml

rounds: 50
steps_per_round: 20
site_weights: equal
cpu_bfloat16: true
loss: {_target_: pflfe.networks.DiceCrossEntropy}

architecture: unet
encoder: plain
widths: [16, 32, 48, 64, 96, 160]
first_stride: 2
norm: batch
neighbours: 1
network_def:
  _target_: pflfe.networks.build_network
  architecture: "@architecture"
  encoder: "@encoder"
  in_channels: $(2 * @neighbours + 1) * len(@task.get("channels") or [1])
  classes: $len(@task::classes)
  widths: "@widths"
  first_stride: "@first_stride"
  norm: "@norm"

image_size: 384
preprocessing:
  _target_: monai.transforms.Compose
  transforms:
    - {_target_: transforms.ToSlices, plane: axial}
    - {_target_: transforms.Standardise, percentile: 99.5}
    - {_target_: transforms.PadToSquare}
    - {_target_: transforms.Resize, size: "@image_size"}

augmentation:
  _target_: monai.transforms.Compose
  transforms:
    - {_target_: transforms.RandomAffine, degrees: 15, zoom: 1.3, shift: 0.08}
    - {_target_: transforms.RandomGamma, gamma: 1.5, prob: 0.3}
    - {_target_: transforms.RandomIntensity, scale: 0.25, shift: 0.25}
    - {_target_: transforms.RandomBlur, max_sigma: $@image_size / 128, prob: 0.2}
    - {_target_: transforms.RandomNoise, std: 0.15, prob: 0.2}

inferer: {_target_: pflfe.networks.NeighbourInferer, neighbours: "@neighbours", mirror: "@mirror"}
checks: {_target_: pflfe.clinic.trust.Checks, min_confidence: null}
