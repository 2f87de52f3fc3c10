# For a laptop: the same recipe with views of 64 pixels, and fewer steps.
image_size: 256
rounds: 60
steps_per_round: 10
cpu_bfloat16: false  # so that every processor computes alike
