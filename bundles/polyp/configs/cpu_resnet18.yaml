# The preset resnet18 for a laptop, at half the size.
extends: polyp/configs/resnet18.yaml
image_size: 128
rounds: 28
steps_per_round: 15
enhance_steps: 2
validate_every: 4
