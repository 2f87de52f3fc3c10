# The preset resnet18 for a laptop, at half the size.
encoder: resnet18
pretrained: timm/resnet18.a1_in1k
first_stride: 1
optimizer: {_target_: torch.optim.AdamW, _mode_: callable, weight_decay: 0.01, fused: true}
encoder_rate_factor: 0.15
image_size: 128
rounds: 28
steps_per_round: 15
batch_size: 8
enhance_steps: 2
validate_every: 4
checks: {_target_: pflfe.clinic.trust.Checks, min_confidence: 0.8, max_distance: 2.5}
