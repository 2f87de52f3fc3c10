# The preset resnet18 for a laptop, at half the size.
encoder: resnet18
pretrained: timm/resnet18.a1_in1k
first_stride: 1
optimizer: {_target_: torch.optim.AdamW, _mode_: callable, weight_decay: 0.01, fused: true}
encoder_rate_factor: 0.15
image_size: 128
rounds: 28
steps_per_round: 15
enhance_steps: 2
batch_size: 8
validate_every: 4
checks: {_target_: pflfe.clinic.trust.Checks, min_confidence: 0.8, max_distance: 2.5}
closer_look: null
mirror: both
inferer: {_target_: pflfe.networks.NeighbourInferer, mirror: "@mirror"}
loss: {_target_: pflfe.networks.DiceCrossEntropy, per_image: true}
augmentation:
  _target_: monai.transforms.Compose
  transforms:
    - {_target_: transforms.RandomColourJitter, brightness: 0.3, contrast: 0.3, saturation: 0.2, hue: 0.03, prob: 0.8}
    - {_target_: transforms.RandomGrey, prob: 0.05}
    - {_target_: transforms.RandomFlip, direction: horizontal}
    - {_target_: transforms.RandomBlur, max_sigma: $@image_size / 128, prob: 0.2}
    - {_target_: transforms.RandomFlip, direction: vertical}
    - {_target_: transforms.RandomAffine, degrees: 90, zoom: 1.4, shift: 0.1, prob: 0.8}
