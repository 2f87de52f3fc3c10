# For a laptop: the same network, on fewer and smaller batches.
image_size: 224
rounds: 20
steps_per_round: 10
batch_size: 4
mirror: horizontal
enhance_steps: 2
validate_every: 4
