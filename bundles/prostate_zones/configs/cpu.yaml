# For a laptop: the same recipe with views of 64 pixels, and fewer steps.
image_size: 256
rounds: 60
steps_per_round: 10
