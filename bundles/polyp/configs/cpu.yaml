# For a laptop: the same recipe and pretrained encoder at half the size.
image_size: 128
rounds: 28
steps_per_round: 15
enhance_steps: 2
validate_every: 4
