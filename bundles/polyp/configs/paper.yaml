# The RGB pipeline of the pFLFE paper and nothing else, on a U-Net without pretraining: resize to 256,
# colour changes in random order, grey, flip, blur. The strengths and widths are ours (docs/method.md).
algorithm: pflfe
image_size: 256
encoder: plain
pretrained: null
widths: [32, 64, 128, 256, 512]
first_stride: 1
rounds: 150
steps_per_round: 20
batch_size: 8
validate_every: 10
learning_rate: 0.001
optimizer: {_target_: torch.optim.AdamW, _mode_: callable, weight_decay: 0.01, fused: true}
encoder_rate_factor: 1
enhance_learning_rate: 0.0001
site_weights: images
mirror: none
inferer: {_target_: pflfe.networks.NeighbourInferer, mirror: "@mirror"}
closer_look: null
loss: {_target_: pflfe.networks.DiceCrossEntropy, per_image: true}
augmentation:
  _target_: monai.transforms.Compose
  transforms:
    - {_target_: transforms.RandomColourJitter, brightness: 0.4, contrast: 0.4, saturation: 0.2, hue: 0.1, prob: 0.8}
    - {_target_: transforms.RandomGrey, prob: 0.2}
    - {_target_: transforms.RandomFlip, direction: horizontal}
    - {_target_: transforms.RandomBlur, min_sigma: 0.1, max_sigma: 2.0, prob: 0.5}
checks: {_target_: pflfe.clinic.trust.Checks, min_confidence: 0.8, max_distance: 2.5}
