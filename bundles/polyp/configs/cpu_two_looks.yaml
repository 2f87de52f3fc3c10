# The preset two_looks for a laptop.
extends: polyp/configs/two_looks.yaml
image_size: 224
rounds: 25
mirror: horizontal
enhance_steps: 2
validate_every: 13
