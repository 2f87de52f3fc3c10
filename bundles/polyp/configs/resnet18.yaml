# A ResNet-18 encoder that trains whole. It is quicker on a new frame, and sends far more.
encoder: resnet18
pretrained: timm/resnet18.a1_in1k
first_stride: 1
optimizer: {_target_: torch.optim.AdamW, _mode_: callable, weight_decay: 0.01, fused: true}
encoder_rate_factor: 0.15
rounds: 150
steps_per_round: 20
batch_size: 8
validate_every: 10
checks: {_target_: pflfe.clinic.trust.Checks, min_confidence: 0.8, max_distance: 2.5}
