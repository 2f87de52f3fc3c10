# For a laptop: the same recipe at half the size, with a smaller network.
image_size: 128
widths: [16, 32, 64, 128]
rounds: 100
steps_per_round: 10
