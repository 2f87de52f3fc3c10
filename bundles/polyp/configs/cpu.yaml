# For a laptop: the same recipe and pretrained encoder at half the size.
image_size: 128
rounds: 60
steps_per_round: 10
