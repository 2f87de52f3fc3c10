# For a laptop: the same recipe at 1.25 mm a pixel, with a smaller network.
image_size: 128
widths: [16, 32, 64, 128]
rounds: 140
steps_per_round: 10
