# The preset 3d for a laptop.
extends: volume/configs/3d.yaml
image_size: 96
widths: [16, 32, 48, 64, 96]
rounds: 80
steps_per_round: 10
cpu_bfloat16: false
flat_levels: 1
patch_size: [16, 64, 64]
