# The preset one_look for a laptop.
extends: polyp/configs/one_look.yaml
image_size: 224
rounds: 20
mirror: horizontal
enhance_steps: 2
validate_every: 4
